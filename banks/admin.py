from typing import Any

from django.contrib import admin
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from banks.models import Bank, Key, Member
from banks.services import revoke_key


class MemberInline(admin.TabularInline[Member, Bank]):
    model = Member
    extra = 0


class SuperuserAdmin[Row: Model](admin.ModelAdmin[Row]):
    """Restricts a model that spans banks to superusers, regardless of other staff users' permissions."""

    def has_module_permission(self, request: HttpRequest, obj: Row | None = None) -> bool:
        return request.user.is_active and request.user.is_superuser

    has_view_permission = has_add_permission = has_change_permission = has_delete_permission = has_module_permission


@admin.register(Bank)
class BankAdmin(SuperuserAdmin[Bank]):
    list_display = ("name", "created")
    search_fields = ("name",)
    inlines = (MemberInline,)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> tuple[Any, dict[str, int], set[str], list[str]]:
        """Lists only counts, as a bank may have millions of rows, and requires no permissions on the related models.

        Memories and audit log entries can be deleted only with their bank.
        """
        relations = {"runs": "trajectories", "memories": "memories", "recalls": "recalls", "keys": "keys"}
        counts = {label: sum(getattr(bank, name).count() for bank in objs) for label, name in relations.items()}
        return [f"The bank {bank}, with all its data" for bank in objs], counts, set(), []


@admin.register(Key)
class KeyAdmin(SuperuserAdmin[Key]):
    list_display = ("prefix", "name", "bank", "role", "created", "last_used", "revoked")
    list_filter = ("bank", "role")
    readonly_fields = ("prefix", "bank", "role", "created", "last_used", "revoked")
    actions = ("revoke",)

    def has_add_permission(self, request: HttpRequest, obj: Key | None = None) -> bool:
        # This form cannot display the secret. Use the `key` command.
        return False

    @admin.action(description="Revoke selected keys", permissions=["change"])
    def revoke(self, request: HttpRequest, keys: QuerySet[Key]) -> None:
        for key in keys:
            revoke_key(key=key)
        self.message_user(request, "The selected keys were revoked.")

from collections.abc import Sequence
from typing import Any

from django.contrib import admin, messages
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.html import format_html

from banks.models import Bank, Member
from banks.services import get_user_banks
from curation.audit import reverting
from curation.models import Change


def get_curated_banks(request: HttpRequest) -> QuerySet[Bank]:
    if not request.user.is_authenticated:
        return Bank.objects.none()
    return get_user_banks(user=request.user, role=Member.Role.CURATOR)


def get_author(request: HttpRequest) -> str:
    return request.user.get_username()


def get_change_url(change: Change) -> str:
    return reverse("admin:curation_change_change", args=[change.pk])


def flash_changes(request: HttpRequest, changes: Sequence[Change]) -> None:
    for change in changes:
        link_text = "Review or undo" if reverting.is_revertible(change) else "See the log"
        messages.success(
            request, format_html('{}. <a href="{}">{}</a>', change.summary, get_change_url(change), link_text)
        )
    if not changes:
        messages.warning(request, "That changed nothing.")


class BankFilter(admin.RelatedFieldListFilter):
    def field_choices(self, field: Any, request: HttpRequest, model_admin: Any) -> list[tuple[Any, Any]]:
        return list(get_curated_banks(request).values_list("pk", "name"))


class CuratorAdmin[Row: Model](admin.ModelAdmin[Row]):
    """Restricts staff to the banks in which they are curators. Rows are read-only by default."""

    show_facets = admin.ShowFacets.NEVER
    list_select_related = ("bank",)

    class Media:
        css = {"all": ["admin/trodden.css"]}

    def get_queryset(self, request: HttpRequest) -> QuerySet[Row]:
        return super().get_queryset(request).filter(bank__in=get_curated_banks(request))

    def has_module_permission(self, request: HttpRequest) -> bool:
        return request.user.is_superuser or get_curated_banks(request).exists()

    def has_view_permission(self, request: HttpRequest, obj: Row | None = None) -> bool:
        return self.has_module_permission(request)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Row | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Row | None = None) -> bool:
        return False

    def render_page(self, request: HttpRequest, template: str, title: str, **context: Any) -> TemplateResponse:
        base_context = {**self.admin_site.each_context(request), "opts": self.opts, "media": self.media, "title": title}
        return TemplateResponse(request, f"admin/curation/{template}.html", base_context | context)

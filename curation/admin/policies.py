from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html

from banks.errors import RequestRefusedError
from curation.admin.base import BankFilter, CuratorAdmin, flash_changes, get_author, get_curated_banks
from curation.admin.filters import REASON_CHOICES
from curation.models import Policy
from curation.retention import retention_policies


class RetentionPolicyAdminForm(forms.ModelForm[Policy]):
    reason = forms.ChoiceField(label="Why stale", choices=[("", "Stale or not"), *REASON_CHOICES], required=False)

    def clean(self) -> dict[str, Any] | None:
        if not self.errors:
            try:
                retention_policies.get_criteria(Policy(**self.cleaned_data))
            except RequestRefusedError as error:
                raise forms.ValidationError(str(error)) from error
        return super().clean()


@admin.register(Policy)
class RetentionPolicyAdmin(CuratorAdmin[Policy]):
    form = RetentionPolicyAdminForm
    list_display = ("name", "bank", "conditions", "enabled", "last_run", "last_archived", "dry_run_link")
    list_filter = (("bank", BankFilter), "enabled")
    ordering = ("bank", "name")
    fieldsets = (
        (None, {"fields": ("bank", "name", "enabled")}),
        ("Once a day, archive the memories that meet all of these", {"fields": retention_policies.CONDITION_FIELDS}),
    )

    def has_add_permission(self, request: HttpRequest, obj: Policy | None = None) -> bool:
        return self.has_module_permission(request)

    has_change_permission = has_delete_permission = has_add_permission

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        return super().formfield_for_foreignkey(db_field, request, queryset=get_curated_banks(request), **kwargs)

    def get_form(self, request: HttpRequest, obj: Policy | None = None, change: bool = False, **kwargs: Any) -> Any:
        form = super().get_form(request, obj, change, **kwargs)
        # Unlike a read-only field, a disabled field is still included in the unique-name validation.
        form.base_fields["bank"].disabled = obj is not None
        return form

    def save_model(self, request: HttpRequest, obj: Policy, form: Any, change: bool) -> None:
        retention_policies.save_policy(policy=obj, author=get_author(request))

    def delete_model(self, request: HttpRequest, obj: Policy) -> None:
        retention_policies.delete_policy(policy=obj, author=get_author(request))

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Policy]) -> None:
        for policy in queryset:
            self.delete_model(request, policy)

    def log_addition(self, *args: Any, **kwargs: Any) -> Any:
        """Disabled: the audit log records the change, and erasure does not scan the admin's log."""

    log_change = log_deletions = log_addition

    def response_post_save_add(self, request: HttpRequest, obj: Policy) -> HttpResponseRedirect:
        return HttpResponseRedirect(_get_dry_run_url(obj))

    response_post_save_change = response_post_save_add

    @admin.display(description="Conditions")
    def conditions(self, policy: Policy) -> str:
        return str(retention_policies.get_criteria(policy))

    @admin.display(description="Try it")
    def dry_run_link(self, policy: Policy) -> str:
        return format_html('<a href="{}">Dry run</a>', _get_dry_run_url(policy))

    def get_urls(self) -> list[URLPattern]:
        dry_run = path(
            "<int:pk>/dry-run/", self.admin_site.admin_view(self.dry_run_view), name="curation_policy_dry_run"
        )
        return [dry_run, *super().get_urls()]

    def dry_run_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        policy = get_object_or_404(self.get_queryset(request), pk=pk)
        if token := request.POST.get("token"):
            try:
                flash_changes(request, retention_policies.run_policy(policy=policy, token=token))
            except RequestRefusedError as error:
                messages.error(request, str(error))
            return HttpResponseRedirect(request.path)
        context = {
            "policy": policy,
            "conditions": self.conditions(policy),
            "plan": retention_policies.plan_policy(policy=policy),
        }
        return self.render_page(request, "dry_run", f"Dry run of “{policy}”", **context)


def _get_dry_run_url(policy: Policy) -> str:
    return reverse("admin:curation_policy_dry_run", args=[policy.pk])

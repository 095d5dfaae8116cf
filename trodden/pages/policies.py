"""A bank's serving settings and retention policies."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import path

from banks.errors import RequestRefusedError
from curation import staleness
from curation.models import OutcomeCategory, Policy
from curation.retention import retention_policies
from curation.retention.memory_filters import ANY_REASON
from memory.consolidation import approval
from reuse.experiments import group_assignment
from trodden.pages.base import (
    CURATOR,
    VIEWER,
    PageRequest,
    build_bank_url,
    flash_errors,
    redirect_page,
    require_bank_role,
)
from trodden.pages.filters import build_choice_field
from trodden.pages.paging import paginate_rows
from trodden.pages.undo_offers import offer_revert


class ServingForm(forms.Form):
    hold = forms.BooleanField(
        label="Hold new procedures that change something",
        required=False,
        help_text="They wait in Review until a curator releases them. Those already learned are served as before.",
    )
    shadow = forms.BooleanField(
        label="Shadow mode",
        required=False,
        help_text="Notes are written and logged, and no agent gets them. Use it to see what would be served.",
    )
    control = forms.FloatField(
        label="Control group, in percent",
        min_value=0,
        max_value=100 * group_assignment.MAX_CONTROL_SHARE,
        help_text="This share of notes is withheld at random, so that Overview can measure what the others gain.",
    )


class RetentionForm(forms.ModelForm[Policy]):
    reason = build_choice_field(
        "Why stale",
        [("", "Stale or not"), (ANY_REASON, "Any reason")]
        + [(reason, reason.replace("_", " ").capitalize()) for reason in staleness.STALE_REASONS],
    )
    record = build_choice_field("Record", [("", "Any record"), *OutcomeCategory.choices])

    class Meta:
        model = Policy
        fields = ["name", *retention_policies.CONDITION_FIELDS, "enabled"]
        labels = {"enabled": "Run it every day"}

    def clean_name(self) -> str:
        name: str = self.cleaned_data["name"]
        if Policy.objects.filter(bank=self.instance.bank, name=name).exclude(pk=self.instance.pk).exists():
            raise ValidationError("Another policy has this name.")
        return name


@require_bank_role(get=VIEWER, post=CURATOR)
def edit_serving_settings(request: PageRequest) -> HttpResponse:
    bank, trial_policy = request.bank, group_assignment.get_policy(bank_id=request.bank.pk)
    initial = {
        "hold": approval.holds_new_changes(bank=bank),
        "shadow": trial_policy.shadow,
        "control": f"{100 * trial_policy.control_share:g}",
    }
    form = ServingForm(request.POST or None, initial=initial)
    if form.is_valid():
        approval.set_review_policy(bank=bank, hold_new_changes=form.cleaned_data["hold"])
        group_assignment.set_policy(
            bank=bank, control_share=form.cleaned_data["control"] / 100, shadow=form.cleaned_data["shadow"]
        )
        messages.success(request, "Saved.")
        return redirect_page(request, build_bank_url(request, "settings"))
    return render(request, "settings/serving.html", {"form": form})


@require_bank_role(get=VIEWER)
def list_policies(request: PageRequest) -> HttpResponse:
    page = paginate_rows(request, request.bank.retention_policies.order_by("name"))
    rows = [(policy, retention_policies.get_criteria(policy)) for policy in page.rows]
    return render(request, "settings/retention.html", {"page": page, "rows": rows})


@require_bank_role(get=CURATOR, post=CURATOR)
def edit_policy(request: PageRequest, pk: int | None = None) -> HttpResponse:
    """Create or edit a policy. The page of a saved policy includes its dry run."""
    policy = Policy(bank=request.bank) if pk is None else get_object_or_404(request.bank.retention_policies, pk=pk)
    form = RetentionForm(request.POST or None, instance=policy)
    if form.is_valid():
        try:
            messages.success(
                request, f"{retention_policies.save_policy(policy=policy, author=request.user.username).summary}."
            )
            return redirect_page(request, build_bank_url(request, "retention-policy", policy.pk))
        except RequestRefusedError as error:
            form.add_error(None, str(error))
    context: dict[str, Any] = {"form": form, "policy": policy}
    if policy.pk and not form.is_bound:
        plan = retention_policies.plan_policy(policy=policy)
        context |= {"plan": plan, "page": paginate_rows(request, plan.memories)}
    return render(request, "settings/policy.html", context)


@require_bank_role(post=CURATOR)
def run_policy(request: PageRequest, pk: int) -> HttpResponse:
    policy = get_object_or_404(request.bank.retention_policies, pk=pk)
    with flash_errors(request):
        if not (token := request.POST.get("token")):
            raise RequestRefusedError("Look at the dry run first.")
        offer_revert(request, retention_policies.run_policy(policy=policy, token=token))
    return redirect_page(request, build_bank_url(request, "retention-policy", pk))


@require_bank_role(post=CURATOR)
def delete_policy(request: PageRequest, pk: int) -> HttpResponse:
    policy = get_object_or_404(request.bank.retention_policies, pk=pk)
    messages.success(
        request, f"{retention_policies.delete_policy(policy=policy, author=request.user.username).summary}."
    )
    return redirect_page(request, build_bank_url(request, "retention"))


urlpatterns = [
    path("settings", edit_serving_settings, name="settings"),
    path("settings/retention", list_policies, name="retention"),
    path("settings/retention/new", edit_policy, name="new-retention-policy"),
    path("settings/retention/<int:pk>", edit_policy, name="retention-policy"),
    path("settings/retention/<int:pk>/run", run_policy, name="run-retention-policy"),
    path("settings/retention/<int:pk>/delete", delete_policy, name="delete-retention-policy"),
]

"""A bank's verification rules. Saving requires the fingerprint of the rules' last dry run."""

import msgspec
from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import path

from curation.audit.change_log import compute_fingerprint, format_count
from trajectories import services
from trajectories.verdicts import rule_sets
from trajectories.verification.rules import Rule, Rules
from trodden.pages.base import (
    CURATOR,
    VIEWER,
    PageRequest,
    build_bank_url,
    flash_errors,
    redirect_page,
    require_bank_role,
)
from trodden.pages.paging import get_positive_int, paginate_rows


class RulesForm(forms.Form):
    rules = forms.CharField(
        label="Rules, as a JSON list", widget=forms.Textarea({"rows": 14, "class": "mono", "spellcheck": "false"})
    )
    seen = forms.IntegerField(widget=forms.HiddenInput)

    def clean_rules(self) -> list[Rule]:
        try:
            rules: list[Rule] = msgspec.json.decode(self.cleaned_data["rules"], type=Rules)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValidationError(str(error)) from error
        return rules


@require_bank_role(get=VIEWER, post=CURATOR)
def edit_rules(request: PageRequest) -> HttpResponse:
    versions = rule_sets.list_versions(bank=request.bank)
    latest, version_number = versions.first(), get_positive_int(request, "version", 0)
    rule_set = get_object_or_404(versions, version=version_number) if version_number else latest
    rules_json = msgspec.json.format(msgspec.json.encode(rule_set.rules if rule_set else [])).decode()
    form = RulesForm(request.POST or None, initial={"rules": rules_json, "seen": latest.version if latest else 0})
    context: dict[str, object] = {
        "form": form,
        "latest": latest,
        "rule_set": rule_set,
        "page": paginate_rows(request, versions, 10),
    }
    if form.is_valid():
        fingerprint = compute_fingerprint(form.cleaned_data["rules"])
        if request.POST.get("save") == fingerprint:
            with flash_errors(request):
                new_rule_set = rule_sets.save_rules(
                    bank=request.bank,
                    author=request.user.username,
                    rules=form.cleaned_data["rules"],
                    expected_version=form.cleaned_data["seen"],
                )
                messages.success(
                    request, f"Saved version {new_rule_set.version}. It applies to runs judged from now on."
                )
                return redirect_page(request, build_bank_url(request, "rules"))
        elif "save" in request.POST:
            messages.warning(request, "Not saved yet: the rules changed after their trial. Here is the new one.")
        context |= {
            "tried": fingerprint,
            "trial": rule_sets.dry_run_rules(bank=request.bank, rules=form.cleaned_data["rules"]),
        }
    return render(request, "settings/rules.html", context)


@require_bank_role(post=CURATOR)
def recheck_runs(request: PageRequest) -> HttpResponse:
    messages.success(request, f"Judging {format_count(services.recheck_runs(bank=request.bank), 'run')} again.")
    return redirect_page(request, build_bank_url(request, "rules"))


urlpatterns = [
    path("settings/rules", edit_rules, name="rules"),
    path("settings/rules/recheck", recheck_runs, name="recheck"),
]

"""The playbook pages: rules, versions and searches. An evaluator command cannot be set from the web UI."""

from typing import NamedTuple

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import path
from django.utils.http import content_disposition_header
from django_htmx.http import HttpResponseClientRefresh

from banks.errors import RequestRefusedError
from curation.playbooks import enforcement, services, versions
from curation.playbooks.export import PlaybookExporter
from curation.playbooks.report import SearchReport, diff_rules
from reuse.models import Improvement, Playbook
from reuse.notes.playbook_rules import BASE_FAMILY, MAX_PLAYBOOK_TOKENS, PlaybookRule, get_family_rules, list_families
from reuse.notes.token_budget import estimate_tokens
from trodden.pages.base import (
    CURATOR,
    VIEWER,
    PageRequest,
    build_bank_url,
    flash_errors,
    get_posted_values,
    redirect_page,
    require_bank_role,
)
from trodden.pages.paging import get_positive_int, paginate_rows

_MAX_LISTED_RESULTS = 8
# The plot's edges within the learning curve's viewBox.
_LEFT, _RIGHT, _TOP, _BOTTOM = 42, 330, 10, 140


class RuleRow(NamedTuple):
    number: int
    rule: PlaybookRule
    is_enforceable: bool
    is_enforced: bool


class RuleFamily(NamedTuple):
    name: str
    rows: list[RuleRow]
    tokens: int


@require_bank_role(get=VIEWER)
def show_playbook(request: PageRequest) -> HttpResponse:
    bank, scope = request.bank, request.GET.get("scope", "")
    active_playbook = versions.get_active_version(bank=bank, scope=scope)
    try:
        version = get_positive_int(request, "version", 0)
        playbook = versions.get_version(bank=bank, scope=scope, version=version) if version else active_playbook
    except RequestRefusedError as error:
        raise Http404(error) from error
    results = list(bank.improvements.filter(scope=scope)[:_MAX_LISTED_RESULTS])
    context = {
        "scope": scope,
        "scopes": sorted({"", scope, *services.list_scopes(bank=bank)}),
        "playbook": playbook,
        "active_playbook": active_playbook,
        "families": _group_by_family(playbook),
        "max_tokens": MAX_PLAYBOOK_TOKENS,
        "inherited": versions.get_inherited_rules(bank=bank, scope=scope),
        "results": [(improvement, _get_display_state(improvement)) for improvement in results],
        "page": paginate_rows(request, versions.list_versions(bank=bank, scope=scope).defer("source"), 10),
    }
    return render(request, "playbooks/playbook.html", context)


@require_bank_role(post=CURATOR)
def improve_playbook(request: PageRequest) -> HttpResponse:
    scope = request.POST.get("scope", "")
    with flash_errors(request):
        improvement = services.enqueue_search(bank=request.bank, scope=scope, author=request.user.username)
        return redirect_page(request, build_bank_url(request, "playbook-result", improvement.pk))
    return redirect_page(request, build_bank_url(request, "playbooks"))


@require_bank_role(post=CURATOR)
def change_playbook(request: PageRequest) -> HttpResponse:
    """The form field `version` is the version that the page displayed."""
    bank, scope, author = request.bank, request.POST.get("scope", ""), request.user.username
    with flash_errors(request):
        playbook = versions.get_version(bank=bank, scope=scope, version=_get_posted_int(request, "version"))
        if "remove" in request.POST:
            _flash_active_version(
                request,
                versions.remove_rule(playbook=playbook, number=_get_posted_int(request, "remove"), author=author),
            )
        elif "enforce" in request.POST:
            versions.enforce_rule(playbook=playbook, number=_get_posted_int(request, "enforce"), author=author)
            messages.success(request, "From now on, a run that breaks this rule waits for review.")
        else:
            _flash_active_version(
                request, versions.restore_version(bank=bank, scope=scope, version=playbook.version, author=author)
            )
    return redirect_page(request, _build_playbook_url(request, scope))


@require_bank_role(get=VIEWER, post=CURATOR)
def show_result(request: PageRequest, number: int) -> HttpResponse:
    improvement = get_object_or_404(request.bank.improvements, pk=number)
    if request.method == "POST":
        return _apply_decision(request, improvement)
    is_in_progress, report = services.is_in_progress(improvement), versions.decode_report(improvement)
    if request.htmx and not is_in_progress:
        return HttpResponseClientRefresh()
    context = {
        "improvement": improvement,
        "display_state": _get_display_state(improvement),
        "is_in_progress": is_in_progress,
        "report": report,
        "diff": diff_rules(report.before, report.after),
        "curve": _build_learning_curve(report),
        "playbook_url": _build_playbook_url(request, improvement.scope),
    }
    return render(request, "playbooks/findings.html" if request.htmx else "playbooks/result.html", context)


@require_bank_role(get=VIEWER)
def download_playbook(request: PageRequest, as_skill: bool) -> HttpResponse:
    playbook = versions.get_active_version(bank=request.bank, scope=request.GET.get("scope", ""))
    exporter = PlaybookExporter(playbook, request.GET.get("family", BASE_FAMILY))
    if as_skill:
        response, filename = (
            HttpResponse(exporter.build_skill_zip(), content_type="application/zip"),
            f"{exporter.name}.zip",
        )
    else:
        response, filename = (
            HttpResponse(exporter.render_agents_section(), "text/markdown; charset=utf-8"),
            f"{exporter.name}.md",
        )
    response["Content-Disposition"] = content_disposition_header(True, filename) or ""
    return response


def _apply_decision(request: PageRequest, improvement: Improvement) -> HttpResponse:
    author = request.user.username
    with flash_errors(request):
        if "adopt" in request.POST:
            _flash_active_version(request, versions.adopt_result(improvement=improvement, author=author))
            return redirect_page(request, _build_playbook_url(request, improvement.scope))
        if "discard" in request.POST:
            versions.discard_result(improvement=improvement)
        else:
            _flash_active_version(
                request,
                versions.approve_suggestion(
                    improvement=improvement, number=_get_posted_int(request, "approve"), author=author
                ),
            )
    return redirect_page(request, request.path)


def _get_posted_int(request: PageRequest, name: str) -> int:
    for number in get_posted_values(request, name, int):
        return number
    raise BadRequest(f"The form has no `{name}`. Reload the page and try again.")


def _flash_active_version(request: PageRequest, playbook: Playbook) -> None:
    messages.success(request, f"Version {playbook.version} is in force.")


def _build_playbook_url(request: PageRequest, scope: str) -> str:
    return build_bank_url(request, "playbooks", scope=scope) if scope else build_bank_url(request, "playbooks")


def _get_display_state(improvement: Improvement) -> str:
    is_unfinished = improvement.state in (Improvement.State.QUEUED, Improvement.State.RUNNING)
    return "interrupted" if is_unfinished and not services.is_in_progress(improvement) else improvement.state


def _group_by_family(playbook: Playbook) -> list[RuleFamily]:
    rules, scope = playbook.rules, playbook.scope
    enforced_rules = enforcement.filter_enforced_rules(bank=playbook.bank, scope=scope, rules=rules)
    rows = [
        RuleRow(number, rule, bool(enforcement.convert_to_check(rule, scope)), rule in enforced_rules)
        for number, rule in enumerate(rules, 1)
    ]
    return [
        RuleFamily(name, family_rows, sum(estimate_tokens(rule.text) for rule in get_family_rules(rules, name)))
        for name in [BASE_FAMILY, *list_families(rules)]
        if (family_rows := [row for row in rows if row.rule.family == name])
    ]


def _build_learning_curve(report: SearchReport) -> dict[str, object] | None:
    if len(report.curve) < 2:
        return None
    series = {
        "training": [point.training for point in report.curve],
        "validation": [point.validation for point in report.curve],
    }
    min_score = -1 if min(min(scores) for scores in series.values()) < -0.005 else 0

    def compute_y(score: float) -> int:
        return round(_BOTTOM - (score - min_score) / (1 - min_score) * (_BOTTOM - _TOP))

    x_step = (_RIGHT - _LEFT) / (len(report.curve) - 1)
    lines = {
        name: " ".join(f"{_LEFT + x_step * index:.0f},{compute_y(score)}" for index, score in enumerate(scores))
        for name, scores in series.items()
    }
    ticks = [(score, compute_y(score)) for score in (min_score, (min_score + 1) / 2, 1)]
    return {"lines": lines, "ticks": ticks, "first": report.curve[0], "last": report.curve[-1]}


urlpatterns = [
    path("playbooks", show_playbook, name="playbooks"),
    path("playbooks/improve", improve_playbook, name="playbook-improve"),
    path("playbooks/change", change_playbook, name="playbook-change"),
    path("playbooks/results/<int:number>", show_result, name="playbook-result"),
    path("playbooks/skill.zip", download_playbook, {"as_skill": True}, name="playbook-skill"),
    path("playbooks/agents.md", download_playbook, {"as_skill": False}, name="playbook-agents"),
]

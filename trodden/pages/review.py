"""The review queue pages, by run and by procedure."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import path
from django_htmx.http import HttpResponseClientRefresh
from msgspec.structs import replace

from curation.audit.change_log import format_count
from curation.reports.backlog_stats import MAX_COUNT
from memory.consolidation import approval
from reuse.notes.preview import build_run_previews
from trajectories.models import Assessment, Status, Trajectory
from trajectories.verdicts import review_queue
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
from trodden.pages.runs import find_run, get_requested_steps

_RULING_LABELS = {"approve": "Approved", "reject": "Rejected"}
_MAX_UNDOABLE_RULINGS = 20
_MAX_PREVIEW_NOTES = 4
_MAX_LISTED_PROCEDURES = 50
# Compiling the note of a longer run is slow, so it is done only on request.
_MAX_AUTO_PREVIEW_STEPS = 400


def _get_procedure_filter(request: PageRequest) -> str | None:
    """Return the `procedure` query parameter, which filters the queue and is preserved between runs."""
    return request.GET.get("procedure") or None


def _build_review_url(request: PageRequest, pk: int | None) -> str:
    query = {"procedure": _get_procedure_filter(request)} if _get_procedure_filter(request) else {}
    return build_bank_url(request, "review-run", pk, **query) if pk else build_bank_url(request, "review", **query)


def _load_rulings(request: PageRequest) -> list[dict[str, Any]]:
    """Return the session's recent rulings in this bank, which can be undone in reverse order."""
    return list(request.session.get(f"rulings-{request.bank.pk}", []))


def _save_rulings(request: PageRequest, rulings: list[dict[str, Any]]) -> None:
    request.session[f"rulings-{request.bank.pk}"] = rulings[-_MAX_UNDOABLE_RULINGS:]


def _build_base_context(request: PageRequest) -> dict[str, Any]:
    return {
        "backlog": review_queue.get_backlog(bank=request.bank, max_count=MAX_COUNT),
        "last_ruling": _load_rulings(request)[-1:],
    }


@require_bank_role(get=VIEWER)
def open_first_run(request: PageRequest) -> HttpResponse:
    procedure = _get_procedure_filter(request)
    queue = review_queue.get_review_queue(bank=request.bank, procedure=procedure)
    if pk := queue.values_list("pk", flat=True).first():
        return redirect_page(request, _build_review_url(request, pk))
    if procedure:
        return redirect_page(request, build_bank_url(request, "review-procedures"))
    context = {"has_held_memories": approval.get_held_memories(bank=request.bank).exists()}
    return render(request, "review/done.html", _build_base_context(request) | context)


@require_bank_role(get=VIEWER)
def show_run(request: PageRequest, pk: int) -> HttpResponse:
    # Read first, so that a verdict stored while this page renders causes a version conflict.
    last_verdict_id = review_queue.get_last_verdict_id()
    trajectory = find_run(request, pk)
    assessment = Assessment.objects.filter(trajectory=trajectory, priority__isnull=False).defer("packed").first()
    context = {
        "trajectory": trajectory,
        "steps": get_requested_steps(request, trajectory),
        "verdict": trajectory.verdicts.filter(pk__lte=last_verdict_id).last(),
        "assessment": assessment,
        "is_waiting": assessment and trajectory.status != Status.PENDING and not trajectory.superseded,
        "last_verdict_id": last_verdict_id,
        "next": _build_review_url(request, None),
        "is_long": trajectory.step_count > _MAX_AUTO_PREVIEW_STEPS,
    }
    if assessment and assessment.priority is not None:
        context |= _build_navigation_context(request, assessment, assessment.priority)
    return render(request, "review/run.html", _build_base_context(request) | context)


def _build_navigation_context(request: PageRequest, assessment: Assessment, priority: float) -> dict[str, Any]:
    queue = review_queue.get_review_queue(bank=request.bank, procedure=_get_procedure_filter(request))
    next_id, previous_id = (
        review_queue.find_adjacent_run_id(queue=queue, pk=assessment.pk, priority=priority, reverse=reverse)
        for reverse in (False, True)
    )
    procedure = assessment.procedure
    return {
        "next": _build_review_url(request, next_id),
        "is_last": not next_id,
        "previous": previous_id and _build_review_url(request, previous_id),
        "group": procedure and review_queue.get_backlog(bank=request.bank, max_count=MAX_COUNT, procedure=procedure),
    }


@require_bank_role(get=VIEWER)
def preview_notes(request: PageRequest, pk: int) -> HttpResponse:
    trajectory = find_run(request, pk)
    notes, procedure_count = build_run_previews(replace(trajectory.run, id=trajectory.external_id), _MAX_PREVIEW_NOTES)
    return render(request, "review/note.html", {"notes": notes, "omitted_count": procedure_count - len(notes)})


@require_bank_role(get=VIEWER)
def poll_verdict(request: PageRequest, pk: int) -> HttpResponse:
    """Polled while the run is in the verification pipeline, for example after an undo."""
    status = get_object_or_404(Trajectory.objects.only("status"), bank=request.bank, pk=pk).status
    return HttpResponse(status=204) if status == Status.PENDING else HttpResponseClientRefresh()


@require_bank_role(post=CURATOR)
def submit_ruling(request: PageRequest, pk: int) -> HttpResponse:
    """The form field `ruling` is "approve" or "reject", with the suffix "-all" for every run of the procedure."""
    trajectory = get_object_or_404(Trajectory, bank=request.bank, pk=pk)
    decision, _, suffix = request.POST.get("ruling", "").partition("-")
    if decision not in _RULING_LABELS or suffix not in ("", "all"):
        raise BadRequest("Choose to approve or to reject.")
    priority = Assessment.objects.filter(trajectory=trajectory).values_list("priority", flat=True).first()
    with flash_errors(request):
        ruling = _apply_ruling(request, trajectory, is_approval=decision == "approve", is_group=suffix == "all")
        skipped_message = (
            f" Still waiting, for a look of their own: {format_count(ruling.left, 'run')}." if ruling.left else ""
        )
        summary = f"{_RULING_LABELS[decision]} {format_count(ruling.runs, 'run')}.{skipped_message}"
        _save_rulings(request, [*_load_rulings(request), {"id": str(ruling.id), "run": pk, "summary": summary}])
        queue = review_queue.get_review_queue(bank=request.bank, procedure=_get_procedure_filter(request))
        return redirect_page(
            request,
            _build_review_url(request, review_queue.find_adjacent_run_id(queue=queue, pk=pk, priority=priority or 0)),
        )
    return redirect_page(request, _build_review_url(request, pk))


def _apply_ruling(
    request: PageRequest, trajectory: Trajectory, *, is_approval: bool, is_group: bool
) -> review_queue.Ruling:
    author, reason = request.user.username, request.POST.get("reason", "")
    expected_version = next(iter(get_posted_values(request, "seen" if is_group else "verdict", int)), 0)
    if is_group:
        rule_on_group = review_queue.approve_group if is_approval else review_queue.reject_group
        procedure = request.POST.get("procedure", "")
        return rule_on_group(
            bank=request.bank, procedure=procedure, author=author, expected_version=expected_version, reason=reason
        )
    rule_on_run = review_queue.approve_run if is_approval else review_queue.reject_run
    return rule_on_run(trajectory=trajectory, author=author, expected_version=expected_version, reason=reason)


@require_bank_role(post=CURATOR)
def undo_ruling(request: PageRequest) -> HttpResponse:
    """Undo a ruling, and redirect to the run on whose page it was submitted."""
    rulings, ruling_id = _load_rulings(request), request.POST.get("ruling")
    ruling = next((entry for entry in rulings if entry["id"] == ruling_id), None)
    if ruling is None:
        raise BadRequest("That ruling has been undone already, or is not one of your latest.")
    _save_rulings(request, [entry for entry in rulings if entry is not ruling])
    with flash_errors(request):
        run_count = review_queue.undo_ruling(
            bank=request.bank, ruling_id=UUID(ruling["id"]), author=request.user.username
        )
        messages.success(request, f"Undid the ruling on {format_count(run_count, 'run')}.")
    return redirect_page(request, _build_review_url(request, ruling["run"]))


@require_bank_role(get=VIEWER)
def list_procedures(request: PageRequest) -> HttpResponse:
    context = {
        "groups": review_queue.list_procedure_groups(
            bank=request.bank, limit=_MAX_LISTED_PROCEDURES, max_scanned_runs=MAX_COUNT
        ),
        "held_memories": approval.get_held_memories(bank=request.bank).only("title", "scope", "runs", "bank")[
            :_MAX_LISTED_PROCEDURES
        ],
    }
    return render(request, "review/procedures.html", _build_base_context(request) | context)


urlpatterns = [
    path("review", open_first_run, name="review"),
    path("review/procedures", list_procedures, name="review-procedures"),
    path("review/undo", undo_ruling, name="review-undo"),
    path("review/<int:pk>", show_run, name="review-run"),
    path("review/<int:pk>/note", preview_notes, name="review-note"),
    path("review/<int:pk>/judged", poll_verdict, name="review-judged"),
    path("review/<int:pk>/rule", submit_ruling, name="review-rule"),
]

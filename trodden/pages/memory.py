"""The pages of one memory: its workflow, runs, recalls and history, and the curator's actions."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.db.models import F
from django.db.models.functions import Left
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import path

from banks.errors import RequestRefusedError
from curation import staleness
from curation.audit import change_log, reverting
from curation.editing import editor, merge_candidates, merge_split
from curation.models import Change
from curation.reports import backlog_stats, provenance
from curation.reports.unapplied_edits import describe_unapplied_edits
from curation.retention import archive_purge
from memory.models import Memory
from memory.origin_labels import ORIGIN_LABELS
from memory.procedure import Origin
from memory.services import SAMPLE_SIZE
from reuse import queries
from reuse.notes.preview import build_preview_note
from trajectories.formats import FormatError
from trajectories.models import Trajectory
from trodden.pages import flow, memory_editing
from trodden.pages.base import (
    CURATOR,
    VIEWER,
    PageRequest,
    PageView,
    build_bank_url,
    flash_errors,
    get_posted_values,
    redirect_back,
    redirect_page,
    require_bank_role,
)
from trodden.pages.paging import get_positive_int, paginate_rows
from trodden.pages.undo_offers import offer_revert

_MAX_DIFF_LENGTH = 4_000
_ACTIONS: dict[str, Callable[..., list[Change]]] = {
    "pin": lambda **arguments: [editor.set_pinned(pinned=True, **arguments)],
    "unpin": lambda **arguments: [editor.set_pinned(pinned=False, **arguments)],
    "review": lambda **arguments: [editor.mark_reviewed(**arguments)],
    "discard": lambda **arguments: [editor.discard_unapplied_edits(**arguments)],
    "archive": lambda **arguments: [archive_purge.archive_memory(**arguments)],
    "restore": lambda memory, **arguments: archive_purge.restore_memories(
        memories=change_log.as_queryset(memory), **arguments
    ),
}


def resolve_memory(view: PageView) -> PageView:
    """Pass the memory with id `pk` to the view. The URL of a merged memory redirects to the merge target."""

    @wraps(view)
    def wrapper(request: PageRequest, /, pk: UUID) -> HttpResponse:
        try:
            memory = editor.resolve_memory(bank=request.bank, memory_id=pk)
        except Memory.DoesNotExist:
            raise Http404("This bank has no such memory. It may have been purged.") from None
        if memory.pk != pk:
            messages.info(request, "That memory has been merged into this one.")
            return redirect_page(request, build_bank_url(request, "memory", memory.pk))
        return view(request, memory=memory)

    return wrapper


def render_tab(request: PageRequest, memory: Memory, tab: str, **context: Any) -> HttpResponse:
    header_context = {
        "memory": memory,
        "tab": tab,
        "seen": change_log.compute_version(memory),
        "stale_reason": staleness.explain_staleness(memory),
        "unapplied_edits": describe_unapplied_edits(memory),
        "reviewed": backlog_stats.is_reviewed(memory),
    }
    return render(request, f"memory/{tab}.html", header_context | context)


@require_bank_role(get=VIEWER)
@resolve_memory
def show_workflow(request: PageRequest, memory: Memory) -> HttpResponse:
    sample = list(memory.contributions.order_by("rank", "trajectory_id")[:SAMPLE_SIZE])
    if not (memory.runs and sample):
        return render_tab(request, memory, "workflow")
    compiled = memory.compiled
    contribution = provenance.select_most_typical(sample, compiled.procedure)
    if run_id := get_positive_int(request, "run", 0):
        contribution = get_object_or_404(memory.contributions, trajectory=run_id)
    run = get_object_or_404(Trajectory.objects.with_payload(), pk=contribution.trajectory_id)
    note = build_preview_note(compiled, memory.runs)
    step_numbers = {step.id: number for number, step in enumerate(compiled.procedure.steps, 1)}
    return render_tab(
        request,
        memory,
        "workflow",
        note=note,
        sections={"Applies when": note.conditions, "Verify": note.verification, "Pitfalls": note.pitfalls},
        bindings=[
            (slot, _describe_origin(slot.origin, step_numbers)) for slot in flow.list_bindings(compiled.procedure)
        ],
        diagram=flow.build_diagram(compiled.procedure),
        run=run,
        excerpts=provenance.build_excerpts(run.run, contribution.run_procedure),
        step_sequences=provenance.count_step_sequences(sample),
        sample_size=len(sample),
        stats=queries.get_memory_stats(memory=memory),
        divergences=queries.count_divergences_by_step(memory=memory).most_common(1),
    )


def _describe_origin(origin: Origin, step_numbers: dict[str, int]) -> str:
    if origin.step in step_numbers:
        return f"step {step_numbers[origin.step]}"
    # As in a note, the user supplies a value whose source step is absent.
    return ORIGIN_LABELS["user" if origin.kind == "step" else origin.kind].name


@require_bank_role(get=VIEWER)
@resolve_memory
def list_runs(request: PageRequest, memory: Memory) -> HttpResponse:
    rows = memory.contributions.order_by("rank", "trajectory_id").values(
        run=F("trajectory"),
        name=F("trajectory__external_id"),
        task=Left("trajectory__task", 200),
        steps=F("trajectory__step_count"),
        created=F("trajectory__created"),
    )
    return render_tab(request, memory, "runs", page=paginate_rows(request, rows))


@require_bank_role(get=VIEWER)
@resolve_memory
def list_recalls(request: PageRequest, memory: Memory) -> HttpResponse:
    page = paginate_rows(request, queries.list_served_recalls(memory=memory))
    reports = queries.get_reports_by_recall(recalls=page.rows)
    return render_tab(request, memory, "recalls", page=page, rows=[(row, reports.get(row.pk)) for row in page.rows])


@require_bank_role(get=VIEWER)
@resolve_memory
def show_history(request: PageRequest, memory: Memory) -> HttpResponse:
    changes = change_log.get_history(memory=memory).defer("diff", "details")
    page = paginate_rows(
        request, changes.annotate(shown=Left("diff", _MAX_DIFF_LENGTH), undone_by=F("reverted_by__author")), 20
    )
    return render_tab(
        request, memory, "history", page=page, rows=[(change, reverting.is_revertible(change)) for change in page.rows]
    )


@require_bank_role(post=CURATOR)
@resolve_memory
def apply_action(request: PageRequest, memory: Memory) -> HttpResponse:
    if request.POST.get("act") not in _ACTIONS:
        raise BadRequest(f"Choose one of: {', '.join(_ACTIONS)}.")
    with flash_errors(request):
        offer_revert(request, _ACTIONS[request.POST["act"]](memory=memory, **_get_change_arguments(request)))
    return redirect_back(request, build_bank_url(request, "memory", memory.pk))


def _get_change_arguments(request: PageRequest) -> dict[str, str]:
    return {"author": request.user.username, "expected_version": request.POST.get("seen", "")}


@require_bank_role(post=CURATOR)
@resolve_memory
def split_memory(request: PageRequest, memory: Memory) -> HttpResponse:
    external_ids = request.bank.trajectories.filter(pk__in=get_posted_values(request, "id", int)).values_list(
        "external_id", flat=True
    )
    with flash_errors(request):
        change = merge_split.split_memory(
            memory=memory, external_ids=list(external_ids), **_get_change_arguments(request)
        )
        offer_revert(request, [change])
        return redirect_page(request, build_bank_url(request, "memory", change.details["target"]))
    return redirect_page(request, build_bank_url(request, "memory-runs", memory.pk))


@require_bank_role(get=CURATOR, post=CURATOR)
@resolve_memory
def merge_memory(request: PageRequest, memory: Memory) -> HttpResponse:
    if request.method != "POST":
        return render_tab(
            request,
            memory,
            "merge",
            candidates=merge_candidates.find_merge_candidates(memory=memory, search_text=request.GET.get("q", "")),
        )
    target = get_object_or_404(request.bank.memories, pk__in=get_posted_values(request, "into", UUID)[:1])
    with flash_errors(request):
        change = merge_split.merge_memories(
            memory=memory,
            into=target,
            expected_target_version=request.POST.get("seen_into", ""),
            **_get_change_arguments(request),
        )
        offer_revert(request, [change])
        return redirect_page(request, build_bank_url(request, "memory", target.pk))
    return redirect_page(request, build_bank_url(request, "memory-merge", memory.pk))


@require_bank_role(get=CURATOR, post=CURATOR)
@resolve_memory
def edit_memory(request: PageRequest, memory: Memory) -> HttpResponse:
    """A POST without `save` renders a preview. With `save`, it stores the edits."""
    if not memory.runs:
        return redirect_page(request, build_bank_url(request, "memory", memory.pk))
    page = paginate_rows(request, list(enumerate(memory.compiled.procedure.steps, 1)), memory_editing.STEPS_PER_PAGE)
    form = memory_editing.EditForm(memory.compiled, page.rows, request.POST or None)
    context: dict[str, Any] = {
        "form": form,
        "page": page,
        "seen": request.POST.get("seen", change_log.compute_version(memory)),
    }
    context |= _build_preview_context(memory, form)
    if "save" in request.POST and (preview := context.get("preview")):
        # The confirmation applies only to the values that were displayed with the checkbox.
        confirm = request.POST.get("confirm") == " ".join(preview.doubtful)
        with flash_errors(request):
            change = editor.edit_memory(
                memory=memory, edits=form.get_edits(), confirm=confirm, **_get_change_arguments(request)
            )
            offer_revert(request, [change])
            return redirect_page(request, build_bank_url(request, "memory", memory.pk))
        # The page now reports any version conflict and previews against the current version, so use that version.
        del context["seen"]
    if request.htmx:
        return render(request, "memory/preview.html", context)
    return render_tab(request, memory, "edit", **context)


def _build_preview_context(memory: Memory, form: memory_editing.EditForm) -> dict[str, Any]:
    if not form.is_valid():
        return {}
    try:
        return {"preview": editor.preview_edits(memory=memory, edits=form.get_edits(), task=form.cleaned_data["task"])}
    except (RequestRefusedError, FormatError) as error:
        return {"preview_error": str(error)}


urlpatterns = [
    path("memories/<uuid:pk>", show_workflow, name="memory"),
    path("memories/<uuid:pk>/runs", list_runs, name="memory-runs"),
    path("memories/<uuid:pk>/recalls", list_recalls, name="memory-recalls"),
    path("memories/<uuid:pk>/history", show_history, name="memory-history"),
    path("memories/<uuid:pk>/edit", edit_memory, name="memory-edit"),
    path("memories/<uuid:pk>/act", apply_action, name="memory-act"),
    path("memories/<uuid:pk>/merge", merge_memory, name="memory-merge"),
    path("memories/<uuid:pk>/split", split_memory, name="memory-split"),
]

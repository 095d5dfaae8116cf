"""The run list, the page of one run, and its steps."""

from contextlib import suppress

from django.conf import settings
from django.core.exceptions import BadRequest
from django.db.models import Max, Q, QuerySet
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import path

from curation.audit.change_log import format_count
from memory.models import Memory
from memory.refusals import get_refusal_reasons
from trajectories.models import Status, Trajectory, Verdict
from trajectories.run_references import find_cited_run
from trajectories.verdicts import review_queue
from trodden.pages.base import (
    CURATOR,
    VIEWER,
    PageRequest,
    build_bank_url,
    flash_errors,
    get_posted_values,
    redirect_back,
    require_bank_role,
)
from trodden.pages.filters import FilterForm, build_choice_field, build_text_field
from trodden.pages.paging import get_positive_int, paginate_rows
from trodden.pages.steps import StepPage, build_step_page, get_step_sections
from trodden.pages.undo_offers import offer_undo

_RULINGS = {"approve": (review_queue.approve_run, "Approved"), "reject": (review_queue.reject_run, "Rejected")}


class RunFilterForm(FilterForm):
    orderings = {"": ("-pk",), "oldest": ("pk",), "longest": ("-step_count", "-pk"), "shortest": ("step_count", "pk")}

    status = build_choice_field("Status", [("", "Any status"), *Status.choices])
    scope = build_text_field("Scope")
    sort = build_choice_field(
        "Order", [("", "Newest"), ("oldest", "Oldest"), ("longest", "Longest"), ("shortest", "Shortest")]
    )

    def get_rows(self) -> QuerySet[Trajectory]:
        runs = Trajectory.objects.current().filter(self.match_exactly("status", "scope"), bank=self.bank)
        if matches := self.find_nearest():
            return self.sort_rows(runs, matches.run_ids)
        if "q" in self.active_filters:
            condition = self.match_words("task")
            with suppress(Trajectory.DoesNotExist):
                condition |= Q(
                    pk=find_cited_run(Trajectory.objects.current(), self.bank.pk, self.active_filters["q"]).pk
                )
            runs = runs.filter(condition)
        return self.sort_rows(runs)


@require_bank_role(get=VIEWER)
def list_runs(request: PageRequest) -> HttpResponse:
    filters = RunFilterForm(request)
    page = paginate_rows(request, filters.get_rows().defer("metadata"))
    last_verdict_ids = dict(
        Verdict.objects.filter(trajectory__in=page.rows).values_list("trajectory").annotate(Max("pk")).order_by()
    )
    rows = [(row, last_verdict_ids.get(row.pk, 0)) for row in page.rows]
    return render(
        request,
        "lists/runs.html",
        {
            "filters": filters,
            "page": page,
            "rows": rows,
            "has_pending_runs": any(row.status == Status.PENDING for row in page.rows),
            "max_upload_bytes": settings.MAX_RUN_BYTES,
        },
    )


@require_bank_role(post=CURATOR)
def submit_rulings(request: PageRequest) -> HttpResponse:
    """Each selected run is posted with the id of its displayed verdict, so that a newer verdict is not overwritten."""
    if request.POST.get("ruling") not in _RULINGS:
        raise BadRequest("Choose to approve or to reject.")
    rule_on_run, label = _RULINGS[request.POST["ruling"]]
    ruling_ids = []
    selected_runs = Trajectory.objects.filter(bank=request.bank, pk__in=get_posted_values(request, "id", int))
    for trajectory in selected_runs.order_by("pk"):
        expected_version = next(iter(get_posted_values(request, f"seen-{trajectory.pk}", int)), 0)
        with flash_errors(request):
            ruling_ids.append(
                rule_on_run(trajectory=trajectory, author=request.user.username, expected_version=expected_version).id
            )
    if ruling_ids:
        offer_undo(request, f"{label} {format_count(len(ruling_ids), 'run')}.", "ruling", ruling_ids)
    return redirect_back(request, build_bank_url(request, "runs"))


def find_run(request: PageRequest, pk: int) -> Trajectory:
    return get_object_or_404(Trajectory.objects.with_payload(), bank=request.bank, pk=pk)


def get_requested_steps(request: PageRequest, trajectory: Trajectory) -> StepPage:
    """Return the page that contains step `?step=`, which is expanded, or step `?from=`, which is not."""
    step = get_positive_int(request, "step", 0)
    return build_step_page(trajectory, step or get_positive_int(request, "from", 1), expanded_steps=[step])


@require_bank_role(get=VIEWER)
def show_run(request: PageRequest, pk: int) -> HttpResponse:
    trajectory = find_run(request, pk)
    context = {
        "trajectory": trajectory,
        "steps": get_requested_steps(request, trajectory),
        "verdicts": list(trajectory.verdicts.order_by("-pk")[:20]),
        "refusal_reasons": get_refusal_reasons(trajectory=trajectory),
        "outcomes": trajectory.outcomes.order_by("-pk")[:20],
        "memories": Memory.objects.filter(contributions__trajectory=trajectory).only("title", "state").distinct()[:50],
        "metadata": list(trajectory.metadata.items())[:50],
    }
    return render(request, "runs/run.html", context)


@require_bank_role(get=VIEWER)
def list_steps(request: PageRequest, pk: int) -> HttpResponse:
    return render(request, "parts/steps.html", {"steps": get_requested_steps(request, find_run(request, pk))})


@require_bank_role(get=VIEWER)
def show_full_step(request: PageRequest, pk: int, number: int) -> HttpResponse:
    steps = find_run(request, pk).run.steps[number - 1 : number]
    if not steps:
        raise Http404("The run has no such step.")
    text = "\n\n".join(f"{heading}\n{text}".strip() for heading, text in get_step_sections(steps[0]))
    return HttpResponse(text, content_type="text/plain; charset=utf-8")


@require_bank_role(get=VIEWER)
def open_cited_run(request: PageRequest) -> HttpResponse:
    """Redirect to a run by its reference or its id. An id may contain any character, so it is a query parameter."""
    try:
        trajectory = find_cited_run(Trajectory.objects.current(), request.bank.pk, request.GET.get("id", ""))
    except Trajectory.DoesNotExist:
        raise Http404("This bank no longer holds that run.") from None
    step = get_positive_int(request, "step", 0)
    return redirect(
        f"{build_bank_url(request, 'run', trajectory.pk, step=step)}#step-{step}"
        if step
        else build_bank_url(request, "run", trajectory.pk)
    )


urlpatterns = [
    path("runs", list_runs, name="runs"),
    path("runs/rule", submit_rulings, name="rule-on-runs"),
    path("runs/cited", open_cited_run, name="cited-run"),
    path("runs/<int:pk>", show_run, name="run"),
    path("runs/<int:pk>/steps", list_steps, name="run-steps"),
    path("runs/<int:pk>/steps/<int:number>", show_full_step, name="run-step"),
]

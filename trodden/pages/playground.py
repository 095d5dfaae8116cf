"""The playground computes the answer for a task without logging a recall."""

from typing import Any
from uuid import UUID

from django import forms
from django.db.models import OuterRef, Subquery
from django.db.models.functions import Left
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import path
from django_htmx.http import replace_url

from curation.editing import corrections
from memory.embeddings.vector_search import AccessScope
from memory.models import Contribution, Memory
from reuse.notes.note_pipeline import RecallContext
from reuse.notes.token_budget import estimate_tokens
from reuse.query_parsing import parse_query
from reuse.schemas import Answer, Query
from reuse.selection import explanation
from reuse.services import compute_answer
from trajectories.formats import FormatError
from trajectories.models import MAX_NAME_LENGTH, Trajectory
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
from trodden.pages.paging import paginate_rows
from trodden.pages.steps import STEPS_PER_PAGE, build_step_page, get_step_sections
from trodden.pages.undo_offers import offer_revert

# Servers and proxies reject URLs longer than a few thousand bytes.
_MAX_URL_LENGTH = 3_500
_MAX_SEARCHED_CHARS = 200_000
_MAX_EXAMPLES = 4


class TaskForm(forms.Form):
    task = forms.CharField(
        required=False,
        widget=forms.Textarea(
            {
                "rows": 2,
                "autofocus": True,
                "placeholder": "Type a task as your agent would get it",
                "data-key": "/",
                "data-key-label": "Type a task",
            }
        ),
    )
    observation = forms.CharField(label="First observation", required=False, widget=forms.Textarea({"rows": 3}))
    scope = forms.CharField(required=False, max_length=MAX_NAME_LENGTH)
    tools = forms.CharField(
        label="Only these tools", required=False, widget=forms.TextInput({"placeholder": "name, name"})
    )
    max_tokens = forms.IntegerField(
        label="Token budget",
        required=False,
        min_value=1,
        max_value=100_000,
        widget=forms.NumberInput({"placeholder": Query().max_tokens}),
    )

    def build_query(self) -> Query:
        fields = {name: value for name, value in self.cleaned_data.items() if value}
        # Browsers submit a textarea's newlines as CRLF.
        fields |= {name: fields[name].replace("\r\n", "\n") for name in ("task", "observation") if name in fields}
        if "tools" in fields:
            fields["tools"] = [name.strip() for name in fields["tools"].split(",")]
        return Query(**fields)


@require_bank_role(get=VIEWER, post=VIEWER)
def show_playground(request: PageRequest) -> HttpResponse:
    """Input is sent by POST, as an observation can exceed the URL limit. The URL is then set to the redacted query."""
    form = TaskForm(request.POST or _get_recall_form_data(request) or request.GET)
    context: dict[str, Any] = {"form": form}
    if form.is_valid() and form.cleaned_data["task"]:
        try:
            context |= _build_answer_context(request, form.build_query())
        except FormatError as error:
            form.add_error(None, str(error))
    elif not form.errors:
        context["examples"] = _list_examples(request)
    if not request.htmx:
        return render(request, "playground/playground.html", context)
    return replace_url(render(request, "playground/answer.html", context), context.get("page_url", request.path))


def _get_recall_form_data(request: PageRequest) -> dict[str, Any] | None:
    if "recall" not in request.GET:
        return None
    recall = get_object_or_404(request.bank.recalls, pk=request.GET["recall"])
    query = recall.query_and_answer[0]
    tools = ", ".join(sorted(query.tools or ()))
    return {
        "task": query.task,
        "observation": query.observation,
        "scope": recall.scope,
        "tools": tools,
        "max_tokens": query.max_tokens,
    }


def _build_answer_context(request: PageRequest, query: Query) -> dict[str, Any]:
    parsed_query = parse_query(query)
    recall_context, answer = compute_answer(
        access_scope=AccessScope(request.bank.pk, query.scope), parsed_query=parsed_query
    )
    candidates = explanation.explain_candidates(recall_context, answer)
    titles = dict(
        request.bank.memories.filter(pk__in=[candidate.hit.memory for candidate in candidates]).values_list(
            "pk", "title"
        )
    )
    parameters = {name: request.POST.get(name) for name in ("scope", "tools", "max_tokens")}
    parameters |= {"task": parsed_query.task, "observation": parsed_query.observation}
    page_url = build_bank_url(request, "playground", **{name: value for name, value in parameters.items() if value})
    return {
        "query": query,
        "answer": answer,
        "note_tokens": estimate_tokens(answer.note.text) if answer.note else 0,
        "candidates": [(candidate, titles.get(UUID(candidate.hit.memory))) for candidate in candidates],
        "page_url": page_url if len(page_url) < _MAX_URL_LENGTH else request.path,
    } | _build_source_run_context(request, recall_context, answer)


def _build_source_run_context(request: PageRequest, recall_context: RecallContext, answer: Answer) -> dict[str, Any]:
    runs = Trajectory.objects.current().with_payload().filter(bank=request.bank)
    source_run = runs.filter(external_id=answer.sources[0].trajectory).first() if answer.sources else None
    if not (source_run and answer.note):
        return {}
    texts = ["\n".join(text for _, text in get_step_sections(step)) for step in source_run.run.steps]
    stale_values = explanation.find_stale_values(
        recall_context, "\n".join(texts[:STEPS_PER_PAGE])[:_MAX_SEARCHED_CHARS], source_run.run.steps[:STEPS_PER_PAGE]
    )
    note_tokens, run_tokens = (
        estimate_tokens(answer.note.text),
        estimate_tokens("\n".join([source_run.run.observation, *texts])),
    )
    cited_steps = [
        evidence.step
        for step in answer.note.workflow
        for evidence in step.evidence
        if step.changes and evidence.trajectory == source_run.external_id
    ]
    return {
        "steps": build_step_page(source_run, expanded_steps=[1, *cited_steps], highlighted_values=stale_values),
        "stale_count": len(stale_values),
        "run_tokens": run_tokens,
        "saved": max(run_tokens - note_tokens, 0),
        "saved_share": 1 - note_tokens / run_tokens if run_tokens > note_tokens else 0,
    }


def _list_examples(request: PageRequest) -> list[tuple[str, str]]:
    """Return the task and scope of one run from each of the memories with the most runs."""
    first_task = Contribution.objects.filter(memory=OuterRef("pk")).order_by("rank").values("trajectory__task")[:1]
    top_memories = (
        Memory.objects.served().filter(bank=request.bank, private_to=None).order_by("-runs", "pk")[:_MAX_EXAMPLES]
    )
    return list(dict.fromkeys(top_memories.annotate(task=Left(Subquery(first_task), 400)).values_list("task", "scope")))


@require_bank_role(get=VIEWER, post=CURATOR)
def manage_corrections(request: PageRequest) -> HttpResponse:
    if request.method != "POST":
        page = paginate_rows(request, corrections.list_active_corrections(bank=request.bank))
        return render(request, "playground/corrections.html", {"page": page})
    task, scope = request.POST.get("task", "").replace("\r\n", "\n"), request.POST.get("scope", "")
    with flash_errors(request):
        memory_ids, author = get_posted_values(request, "memory", UUID), request.user.username
        offer_revert(
            request,
            corrections.add_corrections(
                bank=request.bank, memory_ids=memory_ids, task=task, scope=scope, author=author
            ),
        )
    return redirect_back(request, build_bank_url(request, "corrections"))


urlpatterns = [
    path("playground", show_playground, name="playground"),
    path("playground/corrections", manage_corrections, name="corrections"),
]

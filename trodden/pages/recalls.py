"""The recall log and the page of one recall."""

from django.db import transaction
from django.db.models import Q, QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import path

from curation.editing import corrections
from reuse import queries
from reuse.models import CONTROL, SERVED, SHADOW, Recall
from reuse.selection.selector import REASONS
from trajectories.serialization import sanitize_for_storage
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
from trodden.pages.filters import FilterForm, build_choice_field, build_text_field, order_by_ids
from trodden.pages.paging import paginate_rows
from trodden.pages.undo_offers import offer_revert

_DECLINED = "declined"
_MAX_SEARCHED_MEMORIES = 5


class RecallFilterForm(FilterForm):
    orderings = {"": ("-created",), "oldest": ("created",), "surest": ("-score", "pk"), "unsure": ("score", "pk")}

    reason = build_choice_field(
        "Answer",
        [("", "Any answer")]
        + [
            (reason, reason.replace("_", " ").capitalize()) for reason in (SERVED, _DECLINED, CONTROL, SHADOW, *REASONS)
        ],
    )
    scope = build_text_field("Scope")
    sort = build_choice_field(
        "Order", [("", "Newest"), ("oldest", "Oldest"), ("surest", "Highest score"), ("unsure", "Lowest score")]
    )

    def get_rows(self) -> QuerySet[Recall]:
        recalls = Recall.objects.filter(self.match_exactly("scope"), bank=self.bank)
        only_declined = self.active_filters.get("reason") == _DECLINED
        recalls = recalls.filter(reason__in=REASONS) if only_declined else recalls.filter(self.match_exactly("reason"))
        if matches := self.find_nearest():
            recalls = recalls.filter(memories__overlap=matches.memory_ids[:_MAX_SEARCHED_MEMORIES])
        elif "q" in self.active_filters:
            recalls = recalls.filter(self.match_words("task") | Q(pk=self.active_filters["q"]))
        return self.sort_rows(recalls)


@require_bank_role(get=VIEWER)
def list_recalls(request: PageRequest) -> HttpResponse:
    filters = RecallFilterForm(request)
    page = paginate_rows(request, filters.get_rows().defer("payload", "reported"))
    reports = queries.get_reports_by_recall(recalls=page.rows)
    rows = [(row, reports.get(row.pk), REASONS.get(row.reason, "")) for row in page.rows]
    return render(request, "lists/recalls.html", {"filters": filters, "page": page, "rows": rows})


@require_bank_role(get=VIEWER)
def show_recall(request: PageRequest, pk: str) -> HttpResponse:
    recall = get_object_or_404(Recall.objects.select_related("key"), bank=request.bank, pk=sanitize_for_storage(pk))
    query, answer = recall.query_and_answer
    context = {
        "recall": recall,
        "query": query,
        "answer": answer,
        "memories": order_by_ids(request.bank.memories.only("title", "state", "bank"), recall.memories),
        "report": queries.get_reports_by_recall(recalls=[recall]).get(recall.pk),
        "violations": recall.objections.all()[:50],
    }
    return render(request, "recall.html", context)


@require_bank_role(post=CURATOR)
def correct_recalls(request: PageRequest) -> HttpResponse:
    selected_recalls = request.bank.recalls.filter(pk__in=get_posted_values(request, "id", str)).exclude(memories=[])
    with flash_errors(request), transaction.atomic():
        changes = []
        for recall in selected_recalls:
            task, author = recall.query_and_answer[0].task, request.user.username
            changes += corrections.add_corrections(
                bank=request.bank, memory_ids=recall.memories, task=task, scope=recall.scope, author=author
            )
        offer_revert(request, changes)
    return redirect_back(request, build_bank_url(request, "recalls"))


urlpatterns = [
    path("recalls", list_recalls, name="recalls"),
    path("recalls/wrong", correct_recalls, name="wrong-recalls"),
    path("recalls/<str:pk>", show_recall, name="recall"),
]

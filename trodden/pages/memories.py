"""The memory list, with bulk archive and restore."""

from uuid import UUID

from django.db.models import F, QuerySet
from django.db.models.functions import Coalesce
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import path

from curation import staleness
from curation.retention import archive_purge, memory_filters
from memory.models import Memory, MemoryState
from reuse import queries
from trodden.pages.base import (
    CURATOR,
    VIEWER,
    PageRequest,
    build_bank_url,
    flash_errors,
    get_posted_values,
    redirect_back,
    redirect_page,
    require_bank_role,
)
from trodden.pages.filters import FilterForm, build_choice_field, build_text_field
from trodden.pages.paging import paginate_rows
from trodden.pages.undo_offers import offer_revert


class MemoryFilterForm(FilterForm):
    orderings = {
        "": ("-runs", "pk"),
        "served": ("-served", "pk"),
        "newest": ("-created", "pk"),
        "title": ("title", "pk"),
    }

    state = build_choice_field("State", [("", "Any state"), *MemoryState.choices])
    record = build_choice_field(
        "Record", [("", "Any record"), ("working", "Working"), ("failing", "Failing"), ("untried", "Untried")]
    )
    tool = build_text_field("Tool")
    scope = build_text_field("Scope")
    sort = build_choice_field(
        "Order", [("", "Most runs"), ("served", "Most served"), ("newest", "Newest"), ("title", "Title")]
    )

    def get_rows(self) -> QuerySet[Memory]:
        criteria = memory_filters.parse_criteria(
            {name: self.active_filters.get(name, "") for name in ("record", "tool", "scope")}
        )
        memories = memory_filters.get_matching_memories(bank=self.bank, criteria=criteria).filter(
            self.match_exactly("state")
        )
        memories = memories.alias(served=Coalesce(F("record__served"), 0))
        if matches := self.find_nearest():
            return self.sort_rows(memories, matches.memory_ids)
        return self.sort_rows(memories.filter(self.match_words("title", "use_for", "tools")))


def build_table_context(request: PageRequest, rows: QuerySet[Memory]) -> dict[str, object]:
    """Return the context of lists/memory_table.html."""
    page = paginate_rows(request, rows.defer("packed", "edits", "lessons"))
    stats_by_id = queries.get_stats_by_memory(memories=page.rows)
    return {
        "page": page,
        "rows": [(memory, stats_by_id[memory.pk], staleness.explain_staleness(memory)) for memory in page.rows],
    }


@require_bank_role(get=VIEWER)
def list_memories(request: PageRequest) -> HttpResponse:
    filters = MemoryFilterForm(request)
    return render(
        request, "lists/memories.html", {"filters": filters, **build_table_context(request, filters.get_rows())}
    )


def _get_selected_memories(request: PageRequest) -> QuerySet[Memory]:
    return Memory.objects.with_runs().filter(bank=request.bank, pk__in=get_posted_values(request, "id", UUID))


@require_bank_role(post=CURATOR)
def prune_memories(request: PageRequest) -> HttpResponse:
    """Without `token`, show a preview. With the preview's `token`, archive exactly the previewed memories."""
    selected_memories = _get_selected_memories(request)
    if token := request.POST.get("token"):
        with flash_errors(request):
            offer_revert(
                request,
                archive_purge.prune_memories(memories=selected_memories, author=request.user.username, token=token),
            )
            return redirect_page(request, build_bank_url(request, "memories"))
    return render(request, "lists/prune.html", {"plan": archive_purge.plan_prune(memories=selected_memories)})


@require_bank_role(post=CURATOR)
def restore_memories(request: PageRequest) -> HttpResponse:
    offer_revert(
        request, archive_purge.restore_memories(memories=_get_selected_memories(request), author=request.user.username)
    )
    return redirect_back(request, build_bank_url(request, "memories"))


urlpatterns = [
    path("memories", list_memories, name="memories"),
    path("memories/prune", prune_memories, name="prune-memories"),
    path("memories/restore", restore_memories, name="restore-memories"),
]

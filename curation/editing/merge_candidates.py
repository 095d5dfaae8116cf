"""Finds the memories that a given memory can be merged into."""

from typing import NamedTuple

from curation.audit import change_log
from curation.reports.outline import diff_outlines
from memory import queries
from memory.models import Memory

_MAX_CANDIDATES = 10
_MAX_SEARCH_LENGTH = 500


class MergeCandidate(NamedTuple):
    memory: Memory
    version: str
    # The diff from the source memory to this candidate.
    diff: str


def find_merge_candidates(*, memory: Memory, search_text: str = "") -> list[MergeCandidate]:
    """Memories with the access scope and side-effect tools of `memory` that match `search_text`.

    A memory matches by request similarity or by title. `search_text` defaults to the request and title of `memory`.
    """
    if not memory.runs:
        return []
    text = search_text.strip() or memory.compiled.procedure.request_text or memory.title
    similar_ids = queries.search_similar(bank=memory.bank, text=text[:_MAX_SEARCH_LENGTH]).memory_ids
    same_scope = Memory.objects.with_runs().filter(
        bank=memory.bank_id, scope=memory.scope, private_to=memory.private_to_id
    )
    candidates = sorted(
        same_scope.filter(pk__in=similar_ids).exclude(pk=memory.pk), key=lambda other: similar_ids.index(other.pk)
    )
    title_matches = (
        same_scope.filter(title__icontains=search_text.strip())
        if search_text.strip()
        else same_scope.filter(title=memory.title)
    )
    candidates += title_matches.exclude(pk__in=[memory.pk, *similar_ids]).order_by("-runs", "pk")[:_MAX_CANDIDATES]
    mergeable = [other for other in candidates if _get_effect_tools(other) == _get_effect_tools(memory)]
    return [
        MergeCandidate(other, change_log.compute_version(other), diff_outlines(memory.compiled, other.compiled))
        for other in mergeable[:_MAX_CANDIDATES]
    ]


def _get_effect_tools(memory: Memory) -> set[str | None]:
    return {step.tool for step in memory.compiled.procedure.effects}

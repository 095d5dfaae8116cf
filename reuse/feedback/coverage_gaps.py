"""Clusters the tasks of recalls that matched no memory."""

from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from typing import NamedTuple
from uuid import UUID

from django.db.models.functions import Left
from msgspec import Struct

from banks.models import Bank
from reuse.models import Recall
from trajectories.analysis.language.values import find_values
from trajectories.analysis.language.words import get_content_stems, split_words

MAX_RECENT_RECALLS = 2_000
MAX_GROUPED_RECALLS = 300
_TASK_PREFIX_LENGTH = 240
_MIN_SIMILARITY = 0.45
# With any other reason, a memory matched but was unusable for that request.
_NO_MEMORY_REASONS = ("empty", "unlike", "opposite", "negated", "read_only", "corrected")


class RecallSummary(NamedTuple):
    id: str
    created: datetime
    task: str
    scope: str
    reason: str
    memories: list[UUID]


class CoverageGap(Struct):
    """A cluster of `recalls`, newest first. `terms` are the word stems of the first recall's task."""

    terms: frozenset[str]
    recalls: list[RecallSummary]

    @property
    def distinct_tasks(self) -> list[RecallSummary]:
        return list({recall.task: recall for recall in self.recalls}.values())


def list_recent_recalls(*, bank: Bank, since: datetime) -> list[RecallSummary]:
    """Return the recalls from `since` onward, newest first, with each task truncated."""
    recalls = Recall.objects.filter(bank=bank, created__gte=since).order_by("-created")
    rows = recalls.values_list("pk", "created", Left("task", _TASK_PREFIX_LENGTH), "scope", "reason", "memories")
    return [RecallSummary(*row) for row in rows[:MAX_RECENT_RECALLS]]


def find_gaps(recalls: Iterable[RecallSummary]) -> list[CoverageGap]:
    """Cluster `recalls` by scope and word overlap, ignoring values. Return the largest cluster first."""
    gaps: list[CoverageGap] = []
    for recall in islice((entry for entry in recalls if entry.reason in _NO_MEMORY_REASONS), MAX_GROUPED_RECALLS):
        terms = _extract_terms(recall.task)
        scored_gaps = [
            (_compute_jaccard_similarity(terms, gap.terms), gap) for gap in gaps if gap.recalls[0].scope == recall.scope
        ]
        similarity, nearest = max(scored_gaps, key=lambda pair: pair[0], default=(0.0, None))
        if nearest and similarity >= _MIN_SIMILARITY:
            nearest.recalls.append(recall)
        else:
            gaps.append(CoverageGap(terms, [recall]))
    return sorted(gaps, key=lambda gap: -len(gap.recalls))


def _extract_terms(task: str) -> frozenset[str]:
    without_values, position = "", 0
    for value in find_values(task):
        without_values, position = f"{without_values}{task[position : value.start]} ", value.end
    return get_content_stems(split_words(without_values + task[position:])) or frozenset([task])


def _compute_jaccard_similarity(first: frozenset[str], second: frozenset[str]) -> float:
    shared_count = len(first & second)
    return shared_count / (len(first) + len(second) - shared_count)

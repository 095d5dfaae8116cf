"""A bank's queue lengths, and the fraction of served notes whose memories a curator has reviewed."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from uuid import UUID

from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Subquery
from django.utils import timezone
from msgspec import Struct

from banks.models import Bank
from memory.models import Memory, MemoryState, Vector
from reuse.feedback.coverage_gaps import RecallSummary
from reuse.models import SERVED
from trajectories import services
from trajectories.models import Trajectory, Verdict
from trajectories.verdicts import review_queue

# Counts are capped, which bounds the query cost for a large bank.
MAX_COUNT = 10_000
_MAX_MEMORIES = 200
_MAX_SUGGESTIONS = 5


class QueueStats(Struct, kw_only=True):
    review: review_queue.ReviewBacklog
    waiting_since: datetime | None
    pending: int
    retrying: int
    # The earliest `due_at` among overdue runs.
    due_since: datetime | None
    dead_letter: int
    held: int
    stale: int


class ReviewCoverage(Struct):
    """`reviewed` of `notes` served notes. `unreviewed_memories` has (memory, note count), most served first."""

    notes: int
    reviewed: int
    unreviewed_memories: list[tuple[Memory, int]]

    @property
    def share(self) -> float:
        return self.reviewed / max(self.notes, 1)


def get_queue_stats(*, bank: Bank) -> QueueStats:
    backlog = review_queue.get_backlog(bank=bank, max_count=MAX_COUNT)
    due_runs = Trajectory.objects.filter(bank=bank, due_at__isnull=False).order_by("due_at")
    due_counts = due_runs[:MAX_COUNT].aggregate(pending=Count("pk"), retrying=Count("pk", filter=Q(attempts__gt=0)))
    # They are first in the review queue, whose index avoids a scan of all runs.
    dead_letter_runs = services.get_dead_letter_runs(bank=bank).filter(
        assessment__bank=bank, assessment__priority__gte=1
    )
    memories = Memory.objects.with_runs().filter(bank=bank)
    return QueueStats(
        review=backlog,
        waiting_since=Trajectory.objects.filter(pk=backlog.first_id or 0).values_list("created", flat=True).first(),
        due_since=due_runs.filter(due_at__lte=timezone.now()).values_list("due_at", flat=True).first(),
        dead_letter=dead_letter_runs[:MAX_COUNT].count(),
        held=memories.filter(state=MemoryState.HELD)[:MAX_COUNT].count(),
        stale=memories.filter(state=MemoryState.STALE)[:MAX_COUNT].count(),
        **due_counts,
    )


def is_reviewed(memory: Memory) -> bool:
    return _filter_reviewed([memory.pk]).exists()


def _filter_reviewed(memory_ids: Collection[UUID]) -> QuerySet[Memory]:
    """Memories that a curator marked, edited or pinned, or whose sample includes a curator-approved run."""
    latest_author = (
        Verdict.objects.filter(trajectory=OuterRef("contribution__trajectory")).order_by("-pk").values("author")
    )
    # Only sampled runs have vectors, so this subquery is bounded by the sample size.
    approved_vectors = (
        Vector.objects.filter(memory=OuterRef("pk")).alias(author=Subquery(latest_author[:1])).filter(author__gt="")
    )
    return Memory.objects.filter(Q(reviewed__isnull=False) | Exists(approved_vectors), pk__in=memory_ids)


def compute_review_coverage(*, bank: Bank, recalls: Sequence[RecallSummary]) -> ReviewCoverage:
    """A note is reviewed if all of its memories are. Reads `recalls` up to `_MAX_MEMORIES` memories."""
    serve_counts: Counter[UUID] = Counter()
    notes = []
    for recall in recalls:
        if recall.reason == SERVED and len(serve_counts) < _MAX_MEMORIES:
            serve_counts.update(recall.memories)
            notes.append(recall.memories)
    reviewed_ids = set(_filter_reviewed(serve_counts).values_list("pk", flat=True))
    unreviewed = (
        Memory.objects.served()
        .filter(bank=bank, pk__in=serve_counts)
        .exclude(pk__in=reviewed_ids)
        .only("title", "bank")
    )
    suggestions = sorted(
        ((memory, serve_counts[memory.pk]) for memory in unreviewed), key=lambda pair: (-pair[1], pair[0].title)
    )
    return ReviewCoverage(len(notes), sum(map(reviewed_ids.issuperset, notes)), suggestions[:_MAX_SUGGESTIONS])

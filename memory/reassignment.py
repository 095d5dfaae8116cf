"""Moves contributions to the memories that they resolve to, after a move or an alias was added or removed."""

import uuid
from collections import defaultdict
from itertools import batched

from django.db.models import QuerySet

from memory.compilation import recompile_memories
from memory.consolidation.id_resolution import MemoryIdResolver
from memory.models import Contribution, Memory, Vector

_BATCH_SIZE = 500


def reassign_contributions(contributions: QuerySet[Contribution]) -> None:
    """Distils nothing again. The caller holds the bank's `MOVES` lock exclusively."""
    rows = contributions.values_list("pk", "memory", "origin", "trajectory__bank", "trajectory__external_id")
    changed_ids: set[uuid.UUID] = set()
    for batch in batched(list(rows), _BATCH_SIZE, strict=False):
        id_resolver = MemoryIdResolver((bank_id, external_id) for *_, bank_id, external_id in batch)
        groups: dict[tuple[uuid.UUID, uuid.UUID], list[int]] = defaultdict(list)
        for pk, memory_id, stored_origin_id, _, external_id in batch:
            origin_id = id_resolver.resolve_alias(stored_origin_id or memory_id)
            if (target_id := id_resolver.follow_moves(origin_id, external_id)) != memory_id:
                groups[origin_id, target_id].append(pk)
                changed_ids |= {memory_id, target_id}
        for (origin_id, target_id), moved_ids in groups.items():
            moved = Contribution.objects.filter(pk__in=moved_ids)
            Vector.objects.filter(contribution__in=moved_ids).delete()
            # A run contributes to a memory once.
            moved.filter(trajectory__contributions__memory=target_id).delete()
            moved.update(memory=target_id, origin=None if origin_id == target_id else origin_id)
    for memory in Memory.objects.select_for_update(no_key=True).filter(pk__in=changed_ids).order_by("pk"):
        memory.runs = memory.contributions.count()
        recompile_memories(memory)

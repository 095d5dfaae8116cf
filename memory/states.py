"""Changes the states of memories."""

from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from memory.models import Memory, MemoryState, Vector


@transaction.atomic
def set_state(
    *, memories: QuerySet[Memory], state: MemoryState, reason: str = "", evidence: dict[str, Any] | None = None
) -> int:
    """Changes the state of `memories` and their vectors, for all servers at once. Returns how many changed.

    Every state transition must use this function.
    """
    outdated_memories = Memory.objects.filter(pk__in=memories.values("pk")).exclude(state=state)
    memory_ids = list(outdated_memories.select_for_update(no_key=True).order_by("pk").values_list("pk", flat=True))
    Vector.objects.filter(memory__in=memory_ids).update(served=state == MemoryState.ACTIVE)
    return Memory.objects.filter(pk__in=memory_ids).update(
        state=state, state_reason=reason, state_evidence=evidence or {}
    )


def release_memories(*, memories: QuerySet[Memory]) -> int:
    """Activates the held `memories` and returns their count."""
    return set_state(memories=memories.filter(state=MemoryState.HELD), state=MemoryState.ACTIVE)

"""Matches the memories in an export of format 1 with those that its runs yield now. No Django."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

# A memory is created in the transaction that verifies its first run.
_MAX_CREATION_DELAY = timedelta(minutes=1)
_MIN_TOOL_SIMILARITY = 0.5
# A group with more pairs is left to the other passes, which bounds the cost.
_MAX_GROUP_PAIRS = 250_000


class MemoryProfile(NamedTuple):
    """What is known of a memory on both sides. `title` and `tools` are those before any edit."""

    id: UUID
    access_scope: tuple[str, int | None]
    title: str
    tools: frozenset[str]
    # For an exported memory, the steps that its edits name and the runs that were split off it. Otherwise, all.
    step_ids: frozenset[str]
    run_ids: frozenset[str]
    created: datetime


def match_memories(exported: Sequence[MemoryProfile], derived: Sequence[MemoryProfile]) -> list[tuple[UUID, UUID]]:
    """Returns (exported id, derived id) for each memory whose id changed. An ambiguous one is left out."""
    unchanged_ids = {profile.id for profile in exported} & {profile.id for profile in derived}
    pairs, matched_ids = [], set(unchanged_ids)

    def group_profiles(
        get_key: Callable[[MemoryProfile], Hashable], excluded_ids: set[UUID]
    ) -> list[tuple[list[MemoryProfile], list[MemoryProfile]]]:
        groups: dict[Hashable, tuple[list[MemoryProfile], list[MemoryProfile]]] = defaultdict(lambda: ([], []))
        for side, profiles in enumerate((exported, derived)):
            for profile in profiles:
                if profile.id not in excluded_ids:
                    groups[profile.access_scope, get_key(profile)][side].append(profile)
        return list(groups.values())

    for get_key in _GROUP_KEYS:
        for old_group, new_group in group_profiles(get_key, matched_ids):
            for pair in _find_mutual_best(old_group, new_group):
                pairs.append(pair)
                matched_ids.update(pair)
    # The compiler has divided one memory into several, or joined several into one.
    for old_group, new_group in group_profiles(_GROUP_KEYS[0], set()):
        if len(old_group) == 1:
            pairs += [(old_group[0].id, new.id) for new in new_group if new.id not in matched_ids]
        elif len(new_group) == 1:
            pairs += [(old.id, new_group[0].id) for old in old_group if old.id not in matched_ids]
    return pairs


_GROUP_KEYS: list[Callable[[MemoryProfile], Hashable]] = [
    lambda profile: (profile.tools, profile.title),
    lambda profile: profile.tools,
    lambda profile: profile.title,
    lambda profile: None,
]


def _find_mutual_best(exported: Sequence[MemoryProfile], derived: Sequence[MemoryProfile]) -> list[tuple[UUID, UUID]]:
    """The pairs in which each memory is the other's only best match."""
    if len(exported) * len(derived) > _MAX_GROUP_PAIRS:
        return []
    best: dict[UUID, tuple[tuple[float, ...], UUID | None]] = {}
    for old in exported:
        for new in derived:
            if (score := _score_pair(old, new)) is not None:
                for own_id, other_id in ((old.id, new.id), (new.id, old.id)):
                    if own_id not in best or score > best[own_id][0]:
                        best[own_id] = score, other_id
                    elif score == best[own_id][0]:
                        best[own_id] = score, None
    return [
        (old.id, new_id)
        for old in exported
        if old.id in best and (new_id := best[old.id][1]) and best[new_id][1] == old.id
    ]


def _score_pair(old: MemoryProfile, new: MemoryProfile) -> tuple[float, ...] | None:
    similarity = len(old.tools & new.tools) / (len(old.tools | new.tools) or 1)
    has_split_run = not old.run_ids.isdisjoint(new.run_ids)
    is_contemporary = abs(old.created - new.created) <= _MAX_CREATION_DELAY
    is_plausible = old.tools == new.tools or old.title == new.title
    if not (has_split_run or is_plausible or (similarity >= _MIN_TOOL_SIMILARITY and is_contemporary)):
        return None
    return has_split_run, similarity, old.title == new.title, len(old.step_ids & new.step_ids), is_contemporary

"""Makes curation follow a memory's runs when re-derivation gives them another memory id.

A memory that a merge or split names keeps its id, and the new id becomes its alias. Any other memory passes its edits,
state, record and history to a successor.
"""

import uuid
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from django.db.models import Q, QuerySet

from banks.locks import BankLock, acquire_bank_lock
from banks.models import Move
from memory.compilation import recompile_memories
from memory.consolidation import approval, edits
from memory.consolidation.edit_anchors import merge_anchors
from memory.consolidation.id_resolution import MemoryIdResolver
from memory.consolidation.merge import RunProcedure
from memory.models import Contribution, Memory, MemoryAlias, MemoryState
from memory.reassignment import reassign_contributions
from memory.signals import memory_inherited, memory_replaced
from memory.states import release_memories, set_state


class Membership(NamedTuple):
    """One procedure of a run: its memory, that memory before merges and splits, and its step numbers in the run."""

    memory_id: uuid.UUID
    origin_id: uuid.UUID
    steps: frozenset[int]


class Transition(NamedTuple):
    """A run's procedure that had one origin, and now has another."""

    bank_id: int
    external_id: str
    old_memory_id: uuid.UUID
    old_origin_id: uuid.UUID
    new_origin_id: uuid.UUID


# By the run's bank id and `external_id`.
type Memberships = dict[tuple[int, str], list[Membership]]


def iter_memberships(contributions: QuerySet[Contribution]) -> Iterator[tuple[tuple[int, str], Membership]]:
    rows = contributions.values_list("trajectory__bank", "trajectory__external_id", "memory", "origin", "packed")
    for bank_id, external_id, memory_id, origin_id, packed in rows.order_by("pk").iterator(100):
        steps = msgspec.msgpack.decode(packed, type=RunProcedure).procedure.steps
        step_numbers = frozenset(entry.step for step in steps for entry in step.evidence)
        yield (bank_id, external_id), Membership(memory_id, origin_id or memory_id, step_numbers)


def load_memberships(contributions: QuerySet[Contribution]) -> Memberships:
    memberships: Memberships = defaultdict(list)
    for run_key, membership in iter_memberships(contributions):
        memberships[run_key].append(membership)
    return memberships


def find_transitions(old_memberships: Memberships, new_memberships: Memberships) -> list[Transition]:
    return [
        Transition(*run_key, old.memory_id, old.origin_id, new.origin_id)
        for run_key, memberships in old_memberships.items()
        for old, new in _pair_memberships(memberships, new_memberships.get(run_key, []))
    ]


def _pair_memberships(old: Sequence[Membership], new: Sequence[Membership]) -> list[tuple[Membership, Membership]]:
    """Pairs one run's changed procedures by the calls that they share, each at most once."""
    unchanged_ids = {item.origin_id for item in old} & {item.origin_id for item in new}
    removed, added = ([item for item in items if item.origin_id not in unchanged_ids] for items in (old, new))
    candidates = [
        (source, target)
        for source in removed
        for target in added
        if source.steps & target.steps or len(old) == len(new) == 1
    ]
    candidates.sort(key=lambda pair: len(pair[0].steps ^ pair[1].steps) / (len(pair[0].steps | pair[1].steps) or 1))
    pairs, paired = [], set[Membership]()
    for pair in candidates:
        if paired.isdisjoint(pair):
            pairs.append(pair)
            paired.update(pair)
    return pairs


def lock_moves(bank_ids: Iterable[int], contributions: QuerySet[Contribution]) -> None:
    """Call it before re-deriving `contributions`: adding an alias needs the exclusive lock, as a merge does."""
    memory_ids = contributions.values("memory")
    moves = Move.objects.filter(Q(source__in=memory_ids) | Q(target__in=memory_ids))
    exclusive_ids = set(moves.values_list("bank", flat=True))
    for bank_id in sorted(set(bank_ids)):
        acquire_bank_lock(BankLock.MOVES, bank_id, exclusive=bank_id in exclusive_ids)


def apply_transitions(transitions: Sequence[Transition]) -> None:
    """The runs have been re-derived, and the caller holds the locks of `lock_moves`."""
    if not transitions:
        return
    _preserve_moved_memories(transitions)
    id_resolver = MemoryIdResolver((item.bank_id, item.external_id) for item in transitions)
    runs_by_move: dict[tuple[uuid.UUID, uuid.UUID], set[str]] = defaultdict(set)
    for item in transitions:
        new_id = id_resolver.follow_moves(id_resolver.resolve_alias(item.new_origin_id), item.external_id)
        if new_id == item.old_memory_id:
            continue
        if item.old_memory_id != item.old_origin_id and _repeat_split(item, new_id):
            continue
        runs_by_move[item.old_memory_id, new_id].add(item.external_id)
    _transfer_curation(runs_by_move)


def _preserve_moved_memories(transitions: Sequence[Transition]) -> None:
    """Makes each new id an alias of the old one, if a move names the old one and none names the new one."""
    moves = Move.objects.filter(bank__in={item.bank_id for item in transitions})
    moved_ids = {memory_id for pair in moves.values_list("source", "target").distinct() for memory_id in pair}
    counts = Counter((item.bank_id, item.new_origin_id, item.old_origin_id) for item in transitions)
    for (bank_id, new_id, old_id), _ in counts.most_common():
        if old_id not in moved_ids or new_id in moved_ids:
            continue
        alias, is_created = MemoryAlias.objects.get_or_create(
            id=new_id, defaults={"bank_id": bank_id, "memory_id": old_id}
        )
        if is_created:
            MemoryAlias.objects.filter(memory=new_id).update(memory=old_id)
            # This includes runs that arrived after the upgrade, before any old run was re-derived.
            reassign_contributions(Contribution.objects.filter(memory=new_id))
            target_id = MemoryIdResolver([(bank_id, "")]).follow_moves(alias.memory_id, "")
            _retire_aliased_memory(Memory.objects.get(pk=new_id), Memory.objects.get(pk=target_id))


def _retire_aliased_memory(memory: Memory, target: Memory) -> None:
    """`memory` has existed only since the upgrade, so `target` keeps its state unless a curator archived `memory`."""
    _transfer_edits(memory, target)
    if memory.state == MemoryState.ARCHIVED:
        set_state(memories=Memory.objects.filter(pk=target.pk), state=MemoryState.ARCHIVED)
    _replace_memory(memory, target)


def _replace_memory(memory: Memory, successor: Memory) -> None:
    Memory.objects.filter(pk=memory.pk).update(merged_into=successor)
    memory_replaced.send(Memory, memory=memory, successor=successor)


def _repeat_split(item: Transition, new_id: uuid.UUID) -> bool:
    """Splits the run off the memory `new_id` too, if it was split off before. Returns whether it was."""
    fields = {"bank_id": item.bank_id, "run": item.external_id, "target": item.old_memory_id}
    if not Move.objects.filter(**fields).exists():
        return False
    Move.objects.create(source=new_id, **fields)
    reassign_contributions(Contribution.objects.filter(memory=new_id, trajectory__external_id=item.external_id))
    return True


def _transfer_curation(runs_by_move: Mapping[tuple[uuid.UUID, uuid.UUID], Collection[str]]) -> None:
    """`runs_by_move` maps (old memory id, new memory id) to the runs that moved between them."""
    memories = Memory.objects.in_bulk([memory_id for pair in runs_by_move for memory_id in pair])
    added_runs: dict[uuid.UUID, set[str]] = defaultdict(set)
    for (_, new_id), external_ids in runs_by_move.items():
        added_runs[new_id].update(external_ids)
    successors: dict[uuid.UUID, Memory] = {}
    # Largest first, so the edits of the memory with most runs take precedence, and a record goes where most runs went.
    for old_id, new_id in sorted(runs_by_move, key=lambda pair: (-len(runs_by_move[pair]), pair)):
        memory, successor = memories[old_id], memories[new_id]
        is_new = successor.runs <= len(added_runs[new_id])
        # Edits are not transferred when only some of a memory's runs move to an existing memory.
        if is_new or not memory.runs:
            _transfer_edits(memory, successor)
            _transfer_dates(memory, new_id)
        # A run that arrived after the upgrade may have created the successor.
        is_continuation = not memory.runs and successor.created > memory.created and not successor.reviewed
        _transfer_state(memory, new_id, is_continuation=is_new or is_continuation)
        if not memory.runs:
            successors.setdefault(old_id, successor)
    for old_id, successor in successors.items():
        _replace_memory(memories[old_id], successor)


def _transfer_state(memory: Memory, successor_id: uuid.UUID, *, is_continuation: bool) -> None:
    successor = Memory.objects.filter(pk=successor_id)
    if memory.state == MemoryState.ARCHIVED:
        set_state(memories=successor, state=MemoryState.ARCHIVED)
    elif memory.state == MemoryState.ACTIVE:
        release_memories(memories=successor.filter(state_reason=approval.NEW_CHANGE_REASON))
    elif is_continuation:
        # Stale or held: a change of id must not reactivate the memory.
        set_state(
            memories=successor.exclude(state=MemoryState.ARCHIVED),
            state=MemoryState(memory.state),
            reason=memory.state_reason,
            evidence=memory.state_evidence,
        )


def _transfer_dates(memory: Memory, successor_id: uuid.UUID) -> None:
    successor = Memory.objects.filter(pk=successor_id)
    successor.filter(created__gt=memory.created).update(created=memory.created)
    if memory.reviewed:
        successor.filter(reviewed=None).update(reviewed=memory.reviewed)


def _transfer_edits(memory: Memory, successor: Memory) -> None:
    """If both memories have an edit with the same key, that of `successor` applies and the other is listed."""
    if memory.edits or memory.pinned or memory.edit_anchors:
        successor = Memory.objects.select_for_update(no_key=True).get(pk=successor.pk)
        inherited_edits = edits.parse_edits(memory.edits)
        combined_edits = edits.deduplicate_edits([*inherited_edits, *edits.parse_edits(successor.edits)])
        overridden = msgspec.to_builtins([edit for edit in inherited_edits if edit not in combined_edits])
        successor.overridden_edits += [
            edit for edit in overridden + memory.overridden_edits if edit not in successor.overridden_edits
        ]
        successor.edits = msgspec.to_builtins(combined_edits)
        successor.edit_anchors = msgspec.to_builtins(merge_anchors(successor.get_anchors(), memory.get_anchors()))
        successor.pinned |= memory.pinned
        recompile_memories(successor)
    memory_inherited.send(Memory, memory=memory, successor=successor)

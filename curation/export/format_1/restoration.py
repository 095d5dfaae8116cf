"""Assigns the curation in an export of format 1 to the memories that its runs yield now."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from uuid import UUID

import msgspec
from django.db.models import Min, Q

from banks.models import Bank
from curation.audit import change_log
from curation.export.format_1.legacy_ids import build_legacy_anchors, map_legacy_step_ids
from curation.export.format_1.matching import MemoryProfile, match_memories
from memory import succession
from memory.compilation import compile_unedited, list_past_edits, recompile_memories
from memory.consolidation import approval
from memory.consolidation.edit_anchors import merge_anchors
from memory.consolidation.edits import RemoveStep, parse_edits
from memory.consolidation.id_resolution import MemoryIdResolver
from memory.consolidation.merge import CompiledMemory
from memory.models import Contribution, Memory, MemoryState
from memory.states import set_state
from trajectories.models import Status

_EMPTY_REVISION = hashlib.sha256(b"").hexdigest()[:16]
_TITLE_PREFIX = "- Title: "


class ExportedMemory(NamedTuple):
    profile: MemoryProfile
    # The tools of these steps are missing from `profile.tools`.
    removed_step_ids: frozenset[str]


def describe_exported_memories(bank: Bank) -> list[ExportedMemory]:
    """Call it before the runs are derived. Omits the targets of splits, whose runs the moves name."""
    split_runs: dict[UUID, set[str]] = defaultdict(set)
    for source_id, external_id in bank.moves.exclude(run="").values_list("source", "run"):
        split_runs[source_id].add(external_id)
    had_runs = ~Q(revision=_EMPTY_REVISION) | Q(pk__in=bank.moves.values("source"))
    memories = bank.memories.filter(had_runs).exclude(pk__in=bank.moves.exclude(run="").values("target"))
    return [_describe_exported_memory(memory, split_runs[memory.pk]) for memory in memories.iterator()]


def _describe_exported_memory(memory: Memory, split_run_ids: set[str]) -> ExportedMemory:
    edits = parse_edits(memory.edits)
    diff_lines = (line for diff in (_list_diffs(memory) if edits else []) for line in diff.splitlines())
    title = next(
        (line.removeprefix(_TITLE_PREFIX) for line in diff_lines if line.startswith(_TITLE_PREFIX)), memory.title
    )
    profile = MemoryProfile(
        memory.pk,
        (memory.scope, memory.private_to_id),
        title,
        frozenset(memory.tools),
        frozenset(getattr(edit, "step", "") for edit in edits),
        frozenset(split_run_ids),
        memory.created,
    )
    return ExportedMemory(profile, frozenset(edit.step for edit in edits if isinstance(edit, RemoveStep)))


def _list_diffs(memory: Memory) -> list[str]:
    """Oldest first."""
    changes = change_log.get_history(memory=memory).filter(act__in=["edit", "revert"])
    return list(changes.order_by("pk").values_list("diff", flat=True))


def restore_curation(bank: Bank, exported_memories: Sequence[ExportedMemory]) -> list[str]:
    """Call it after the runs are derived. Returns a line for each curated memory that matches none."""
    derived = []
    tools_by_step_id: dict[str, str] = {}
    for profile, step_tools in _iter_derived_profiles(bank):
        derived.append(profile)
        tools_by_step_id |= step_tools
    exported = [
        profile._replace(tools=profile.tools | {tools_by_step_id[key] for key in removed_ids & tools_by_step_id.keys()})
        for profile, removed_ids in exported_memories
    ]
    pairs = match_memories(exported, derived)
    succession.apply_transitions([item for pair in pairs for item in _build_transitions(bank, *pair)])
    _anchor_edits(bank)
    matched_ids = {memory_id for pair in pairs for memory_id in pair}
    matched_ids |= {profile.id for profile in exported} & {profile.id for profile in derived}
    unmatched_exported, unmatched_derived = (
        [profile for profile in profiles if profile.id not in matched_ids] for profiles in (exported, derived)
    )
    return _handle_unmatched(bank, unmatched_exported, unmatched_derived)


def _iter_derived_profiles(bank: Bank) -> Iterator[tuple[MemoryProfile, dict[str, str]]]:
    """Yields a profile for each origin, with its tools by legacy step id."""
    contributions = Contribution.objects.filter(memory__bank=bank)
    verified_at = Min("trajectory__verdicts__created", filter=Q(trajectory__verdicts__status=Status.VERIFIED))
    rows = contributions.annotate(verified_at=verified_at).order_by("verified_at", "pk")
    rows_by_origin = defaultdict(list)
    for pk, memory_id, origin_id, external_id, created in rows.values_list(
        "pk", "memory", "origin", "trajectory__external_id", "verified_at"
    ):
        rows_by_origin[origin_id or memory_id].append((pk, external_id, created))
    for origin_id, origin_rows in rows_by_origin.items():
        first_pk, _, created = origin_rows[0]
        contribution = contributions.select_related("memory").get(pk=first_pk)
        memory = contribution.memory
        is_unchanged = memory.pk == origin_id and not memory.edits and memory.runs == len(origin_rows)
        compiled = memory.compiled if is_unchanged else CompiledMemory(procedure=contribution.run_procedure.procedure)
        steps_by_id = map_legacy_step_ids(compiled)
        profile = MemoryProfile(
            origin_id,
            (memory.scope, memory.private_to_id),
            compiled.procedure.title,
            frozenset(step.tool for step in compiled.procedure.steps + compiled.variants if step.tool),
            frozenset(steps_by_id),
            frozenset(external_id for _, external_id, _ in origin_rows),
            created or memory.created,
        )
        yield profile, {key: step.tool for key, step in steps_by_id.items() if step.tool}


def _build_transitions(bank: Bank, old_id: UUID, new_id: UUID) -> list[succession.Transition]:
    contributions = Contribution.objects.filter(Q(memory=new_id, origin=None) | Q(origin=new_id), memory__bank=bank)
    run_keys = list(contributions.values_list("trajectory__bank", "trajectory__external_id"))
    id_resolver = MemoryIdResolver(run_keys)
    return [
        succession.Transition(bank_id, external_id, id_resolver.follow_moves(old_id, external_id), old_id, new_id)
        for bank_id, external_id in run_keys
    ]


def _anchor_edits(bank: Bank) -> None:
    for memory in bank.memories.with_runs().filter(~Q(edits=[]) | Q(reviewed__isnull=False)).iterator():
        anchors = build_legacy_anchors(compile_unedited(memory), list_past_edits(memory), _list_diffs(memory))
        memory.edit_anchors = msgspec.to_builtins(merge_anchors(memory.get_anchors(), anchors))
        recompile_memories(memory)


def _handle_unmatched(bank: Bank, exported: Sequence[MemoryProfile], derived: Sequence[MemoryProfile]) -> list[str]:
    """Holds the memories that may be an unmatched inactive one, because they must not be served unreviewed."""
    profiles = {profile.id: profile for profile in exported}
    is_curated = ~Q(edits=[]) | Q(pinned=True) | ~Q(state=MemoryState.ACTIVE) | Q(pk__in=bank.moves.values("source"))
    warnings = []
    for memory in bank.memories.filter(is_curated, pk__in=profiles).order_by("title", "pk"):
        warning = f"“{memory.title}” ({memory.pk}, {memory.state}) matches no single memory of the restored runs."
        if memory.state != MemoryState.ACTIVE:
            old = profiles[memory.pk]
            candidate_ids = [
                new.id for new in derived if (new.access_scope, new.tools) == (old.access_scope, old.tools)
            ]
            candidates = bank.memories.served().filter(pk__in=candidate_ids)
            if held_count := set_state(memories=candidates, state=MemoryState.HELD, reason=approval.NEW_CHANGE_REASON):
                warning += f" Held for review: {change_log.format_count(held_count, 'memory')} with the same tools."
        warnings.append(warning)
    return warnings

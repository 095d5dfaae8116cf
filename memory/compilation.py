"""Compiles a memory from a sample of its runs and its curators' edits."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import msgspec
from django.db.models import QuerySet
from msgspec.structs import replace

from memory import compiler_version
from memory.consolidation import edits, failure_pitfalls
from memory.consolidation.edit_anchors import EditAnchors, merge_anchors
from memory.consolidation.edit_placement import place_edits
from memory.consolidation.merge import CompiledMemory, merge_procedures
from memory.consolidation.use_for import describe_procedure, get_display_title
from memory.embeddings.indexing import sync_vectors
from memory.models import Contribution, Derivation, Memory
from memory.procedure import StepAssertion
from memory.signals import past_edits_requested
from memory.tool_names import get_tool_names
from trajectories.serialization import sanitize_for_storage

# The maximum number of runs that a memory is compiled from, which bounds the cost of adding a run.
SAMPLE_SIZE = 24
_SAMPLE_ORDER = ("rank", "trajectory_id")
_MUTABLE_FIELDS = [field.name for field in Memory._meta.fields if field.name not in ("id", "created")]


def _get_sample(memory: Memory) -> QuerySet[Contribution]:
    return memory.contributions.order_by(*_SAMPLE_ORDER)[:SAMPLE_SIZE]


def has_sample_changed(memory: Memory, new_contribution_ids: set[int]) -> bool:
    """Skips the query if `memory` has at most `SAMPLE_SIZE` runs, since its sample then includes all of them."""
    if memory.runs <= SAMPLE_SIZE:
        return True
    return not new_contribution_ids.isdisjoint(_get_sample(memory).values_list("pk", flat=True))


def recompile_memories(*memories: Memory) -> None:
    """Recompiles each of `memories` from its sample of runs and saves it. The caller holds their locks."""
    samples = {memory: list(_get_sample(memory)) if memory.runs > SAMPLE_SIZE else [] for memory in memories}
    unloaded_samples = {memory.pk: sample for memory, sample in samples.items() if not sample}
    for contribution in Contribution.objects.filter(memory__in=unloaded_samples).order_by(*_SAMPLE_ORDER):
        unloaded_samples[contribution.memory_id].append(contribution)
    contrasts = failure_pitfalls.load_contrasts(chain(*samples.values()))
    for memory, sample in samples.items():
        _compile_memory(memory, sample, contrasts)
    # A bulk update expressed as an upsert; every row already exists.
    Memory.objects.bulk_create(memories, update_conflicts=True, unique_fields=["id"], update_fields=_MUTABLE_FIELDS)
    sync_vectors(samples)


def _merge_sample(sample: Iterable[Contribution]) -> CompiledMemory:
    run_procedures = [contribution.run_procedure for contribution in sample]
    merged = merge_procedures(run_procedures)
    return replace(merged, procedure=describe_procedure(merged.procedure, run_procedures))


def _compile_memory(memory: Memory, sample: list[Contribution], contrasts: failure_pitfalls.FailureContrasts) -> None:
    anchor_legacy_edits(memory)
    memory.packed, memory.lessons, memory.unplaced_edits = b"", [], []
    if sample:
        merged = _merge_sample(sample)
        pitfalls = failure_pitfalls.derive_pitfalls(merged.procedure, sample, contrasts)
        memory.lessons = sanitize_for_storage(msgspec.to_builtins(pitfalls))
        memory.compiled = _apply_edits(memory, failure_pitfalls.add_pitfalls(merged, pitfalls), sample)
        procedure = memory.compiled.procedure
        memory.packed = msgspec.msgpack.encode(memory.compiled)
        memory.title = sanitize_for_storage(get_display_title(procedure))
        memory.use_for = sanitize_for_storage(procedure.use_for)
        memory.tools = sanitize_for_storage(
            sorted({name for step in procedure.steps + memory.compiled.variants for name in get_tool_names(step)})
        )
        memory.changes = bool(procedure.effects)
        memory.merged_into = None
    memory.revision = hashlib.sha256(memory.packed).hexdigest()[:16]


def _apply_edits(memory: Memory, compiled: CompiledMemory, sample: list[Contribution]) -> CompiledMemory:
    if not memory.edits:
        return compiled
    is_mixed = Derivation.objects.outdated().filter(pk__in=[item.trajectory_id for item in sample]).exists()
    version = 0 if is_mixed else compiler_version.COMPILER_VERSION
    placement = place_edits(compiled, edits.parse_edits(memory.edits), memory.get_anchors(), version)
    memory.edit_anchors = sanitize_for_storage(msgspec.to_builtins(placement.anchors))
    memory.unplaced_edits = msgspec.to_builtins(placement.unplaced_edits)
    return placement.compiled


def compile_unedited(memory: Memory) -> CompiledMemory:
    """The procedure that the edits of `memory` apply to. It must have runs."""
    merged = _merge_sample(_get_sample(memory))
    return failure_pitfalls.add_pitfalls(merged, msgspec.convert(memory.lessons, list[StepAssertion]))


def list_past_edits(memory: Memory) -> list[edits.Edit]:
    """The current edits of `memory`, and those that a revert could restore."""
    responses: Sequence[tuple[object, Any]] = past_edits_requested.send(Memory, memory=memory)
    stored_edits = chain(memory.edits, *(version for _, versions in responses for version in versions))
    return edits.parse_edits(list({msgspec.json.encode(edit, order="sorted"): edit for edit in stored_edits}.values()))


def anchor_legacy_edits(memory: Memory) -> None:
    """Anchors the edits that release 0.1.0 stored, while the contributions that they name exist. Does not save."""
    if memory.edit_anchors is not None or not (memory.edits or memory.reviewed):
        return
    anchors, past_edits = EditAnchors(), list_past_edits(memory)
    if past_edits and (sample := list(_get_sample(memory))):
        # The merge may have become stricter, so a line may be found only in a single run's procedure.
        runs = (CompiledMemory(procedure=contribution.run_procedure.procedure) for contribution in sample)
        for compiled in (compile_unedited(memory), *runs):
            for edit in past_edits:
                anchors = merge_anchors(anchors, place_edits(compiled, [edit], EditAnchors(), 0).anchors)
    memory.edit_anchors = sanitize_for_storage(msgspec.to_builtins(anchors))

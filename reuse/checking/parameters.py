"""Pairs the parameters of a call with what its note and the note's memories pass for them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from memory.consolidation.merge import CompiledMemory
from memory.procedure import PLACEHOLDER, Action, Slot
from reuse.feedback.step_matching import matches_call, unwrap_arguments, unwrap_step_arguments
from reuse.schemas import Note
from trajectories.analysis.json_values import iter_leaf_strings
from trajectories.analysis.language.words import normalize_text
from trajectories.analysis.operations import decode_arguments
from trajectories.run import Call

_MAX_DEPTH = 8


class SourceSlot(NamedTuple):
    slot: Slot
    memory: CompiledMemory

    @property
    def origin_step(self) -> Action | None:
        return next((step for step in self.memory.procedure.steps if step.id == self.slot.origin.step), None)


class Parameter(NamedTuple):
    """All values are normalized."""

    name: str
    values: list[str]
    # The values of the current task that the note binds to it.
    task_values: list[str]
    slots: list[SourceSlot]

    @property
    def origins(self) -> set[str]:
        return {source.slot.origin.kind for source in self.slots}


def flatten_arguments(args: dict[str, Any]) -> dict[str, list[str]]:
    """Return the normalized scalars of `args` by innermost key, including those of JSON objects in strings."""
    values: dict[str, list[str]] = defaultdict(list)

    def visit(name: str, value: Any, depth: int) -> None:
        if depth < _MAX_DEPTH and (mapping := decode_arguments(value)) is not None:
            for key, item in mapping.items():
                visit(str(key), item, depth + 1)
        elif depth < _MAX_DEPTH and isinstance(value, list):
            for item in value:
                visit(name, item, depth + 1)
        else:
            values[name] += (normalize_text(text).strip() for text in iter_leaf_strings(value))

    visit("", args, 0)
    return dict(values)


def flatten_call(call: Call) -> dict[str, list[str]]:
    return flatten_arguments(unwrap_arguments(call))


def list_parameters(call: Call, note: Note | None, sources: Sequence[CompiledMemory]) -> list[Parameter]:
    task_values: dict[str, list[str]] = defaultdict(list)
    bindings = note.bindings if note else []
    bound_values = {
        normalize_text(text).strip()
        for binding in bindings
        if binding.origin.kind == "task"
        for text in iter_leaf_strings(binding.value)
    }
    for note_step in note.workflow if note else []:
        if matches_call(note_step, call):
            for name, values in flatten_arguments(unwrap_step_arguments(note_step)).items():
                task_values[name] += (value for value in values if value in bound_values)
    slots: dict[str, list[SourceSlot]] = defaultdict(list)
    for memory in sources:
        by_name = {slot.name.lower(): slot for slot in memory.procedure.slots}
        for step in memory.procedure.steps:
            if matches_call(step, call):
                for name, templates in flatten_arguments(unwrap_step_arguments(step)).items():
                    matches = filter(None, map(PLACEHOLDER.fullmatch, templates))
                    slots[name] += (SourceSlot(by_name[match[1]], memory) for match in matches if match[1] in by_name)
    return [Parameter(name, values, task_values[name], slots[name]) for name, values in flatten_call(call).items()]

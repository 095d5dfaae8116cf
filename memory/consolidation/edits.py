"""Curators' edits, and their effects on a compiled memory. No Django."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from memory.consolidation.merge import CompiledMemory
from memory.procedure import Action, Origin, Slot, StepAssertion, format_placeholder
from trajectories.analysis.language.words import split_identifier

Section = Literal["conditions", "verification", "pitfalls"]
SECTIONS: tuple[Section, ...] = get_args(Section)


class _Edit(Struct, tag_field="op", forbid_unknown_fields=True):
    pass


class SetTitle(_Edit, tag="title"):
    text: str


class SetRemark(_Edit, tag="remark"):
    """Sets the text that follows a step's call. Empty `text` removes the remark."""

    step: str
    text: str


class RemoveStep(_Edit, tag="remove_step"):
    step: str


class AddLine(_Edit, tag="add_line"):
    """Adds a condition, verification or pitfall. `{step}` in `text` is replaced by the step's number."""

    section: Section
    step: str
    text: str


class RemoveLine(_Edit, tag="remove_line"):
    section: Section
    line: str


class MakeBinding(_Edit, tag="binding"):
    """Turns a constant into a binding. `name` is a constant of the step, or a parameter with a fixed value."""

    step: str
    name: str


class MakeConstant(_Edit, tag="constant"):
    """Turns a binding into a constant. A value that the task supplies still overrides it."""

    step: str
    name: str
    value: str | int | float | bool


class NotFor(_Edit, tag="not_for"):
    """Excludes the memory from recall for `task` and similar tasks."""

    task: str


Edit = SetTitle | SetRemark | RemoveStep | AddLine | RemoveLine | MakeBinding | MakeConstant | NotFor


def parse_edits(stored: list[Any]) -> list[Edit]:
    return msgspec.convert(stored, list[Edit])


def compute_line_id(assertion: StepAssertion) -> str:
    content = [assertion.step, assertion.path, assertion.value, assertion.text, assertion.guards]
    return hashlib.sha256(msgspec.json.encode(content)).hexdigest()[:10]


def get_edit_key(edit: Edit) -> tuple[str, ...]:
    """Of two edits with the same key, only the later applies."""
    match edit:
        case SetTitle():
            return ("title",)
        case SetRemark():
            return "remark", edit.step
        case RemoveStep():
            return "step", edit.step
        case AddLine():
            return edit.section, compute_line_id(StepAssertion(step=edit.step, text=edit.text))
        case RemoveLine():
            return edit.section, edit.line
        case MakeBinding() | MakeConstant():
            return "value", edit.step, edit.name
        case NotFor():
            return "not_for", edit.task


def deduplicate_edits(edits: Iterable[Edit]) -> list[Edit]:
    edits_by_key: dict[tuple[str, ...], Edit] = {}
    for edit in edits:
        edits_by_key.pop(get_edit_key(edit), None)
        edits_by_key[get_edit_key(edit)] = edit
    return list(edits_by_key.values())


def get_authored_text(edit: Edit) -> str:
    if isinstance(edit, MakeConstant):
        return str(edit.value)
    return edit.text if isinstance(edit, SetTitle | SetRemark | AddLine) else ""


def find_step(compiled: CompiledMemory, step_id: str) -> Action | None:
    return next((step for step in compiled.procedure.steps + compiled.variants if step.id == step_id), None)


def apply_edit(compiled: CompiledMemory, edit: Edit) -> CompiledMemory:
    """`edit` must use the current ids of `compiled`. `edit_placement` converts a stored edit to those."""
    if authored_text := get_authored_text(edit):
        compiled = replace(compiled, vocabulary=[*compiled.vocabulary, authored_text])
    match edit:
        case SetTitle():
            return _replace_procedure_fields(compiled, title=edit.text, request_title="")
        case SetRemark():
            return _update_step(compiled, edit.step, lambda step: replace(step, remark=edit.text))
        case RemoveStep():
            return _remove_step(compiled, edit.step)
        case AddLine() | RemoveLine():
            lines = [
                line
                for line in getattr(compiled.procedure, edit.section)
                if compute_line_id(line) != get_edit_key(edit)[1]
            ]
            # Prepended, because the token budget truncates lines from the end.
            new_lines = [StepAssertion(step=edit.step, text=edit.text)] if isinstance(edit, AddLine) else []
            return _replace_procedure_fields(compiled, **{edit.section: new_lines + lines})
        case MakeBinding() | MakeConstant():
            return _apply_value_edit(compiled, edit)
        case NotFor():
            return replace(compiled, not_for=[*compiled.not_for, edit.task])


def _replace_procedure_fields(compiled: CompiledMemory, **changes: Any) -> CompiledMemory:
    return replace(compiled, procedure=replace(compiled.procedure, **changes))


def _update_step(compiled: CompiledMemory, step_id: str, transform: Callable[[Action], Action]) -> CompiledMemory:
    steps, variants = (
        [transform(step) if step.id == step_id else step for step in group]
        for group in (compiled.procedure.steps, compiled.variants)
    )
    return _replace_procedure_fields(replace(compiled, variants=variants), steps=steps)


def _remove_step(compiled: CompiledMemory, step_id: str) -> CompiledMemory:
    procedure = compiled.procedure
    steps = [
        replace(step, dependencies=[dependency for dependency in step.dependencies if dependency != step_id])
        for step in procedure.steps
        if step.id != step_id
    ]
    if not steps:
        return compiled
    lines = {
        name: [line for line in getattr(procedure, name) if step_id not in (line.step, line.guards)]
        for name in SECTIONS
    }
    slots = [
        replace(slot, origin=Origin("agent", hint="look it up")) if slot.origin.step == step_id else slot
        for slot in procedure.slots
    ]
    variants = [step for step in compiled.variants if step.id != step_id]
    return _replace_procedure_fields(replace(compiled, variants=variants), steps=steps, slots=slots, **lines)


def _apply_value_edit(compiled: CompiledMemory, edit: MakeBinding | MakeConstant) -> CompiledMemory:
    step, slots = find_step(compiled, edit.step), compiled.procedure.slots
    constant = edit.value if isinstance(edit, MakeConstant) else None
    if step and edit.name in step.slots:
        slots = [replace(slot, constant=constant) if slot.name == edit.name else slot for slot in slots]
        return _replace_procedure_fields(compiled, slots=slots)
    if not step or edit.name not in step.args:
        return compiled
    value: object = constant
    if constant is None:
        name = base_name = "_".join(split_identifier(edit.name)) or "value"
        while any(slot.name == name for slot in slots):
            name += "_"
        slots, value = (
            [*slots, Slot(name=name, origin=Origin("agent"), description=base_name)],
            format_placeholder(name),
        )
    updated = _update_step(compiled, edit.step, lambda step: replace(step, args={**step.args, edit.name: value}))
    return _replace_procedure_fields(updated, slots=slots)

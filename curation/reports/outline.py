"""The curator's view of a memory, with the step and line ids that edits refer to. It contains no source values."""

import difflib
from typing import Any

from msgspec import Struct

from memory.consolidation.edits import SECTIONS, compute_line_id
from memory.consolidation.merge import CompiledMemory
from memory.consolidation.use_for import get_display_title
from memory.procedure import Action, StepAssertion
from reuse.notes.call_formatting import format_call, quote_value
from reuse.notes.plan import substitute_placeholders


class OutlineStep(Struct):
    id: str
    text: str
    remark: str
    constants: dict[str, Any]
    bindings: list[str]


class OutlineLine(Struct):
    id: str
    step: str
    text: str


class Outline(Struct):
    title: str
    steps: list[OutlineStep]
    conditions: list[OutlineLine]
    verification: list[OutlineLine]
    pitfalls: list[OutlineLine]
    not_for: list[str] = []

    def format_lines(self) -> list[str]:
        steps = [f"Step: {', '.join(filter(None, [step.text, step.remark]))}" for step in self.steps]
        section_lines = [f"{name.capitalize()}: {line.text}" for name in SECTIONS for line in getattr(self, name)]
        return [f"Title: {self.title}", *steps, *section_lines, *(f"Not for: {task}" for task in self.not_for)]


def build_outline(compiled: CompiledMemory) -> Outline:
    procedure = compiled.procedure
    constants = {slot.name: slot.constant for slot in procedure.slots if slot.constant is not None}
    step_names = {step.id: step.name or "the step with the user" for step in procedure.steps}
    conditions, verification, pitfalls = (
        [_build_outline_line(assertion, step_names) for assertion in getattr(procedure, section)]
        for section in SECTIONS
    )
    steps = [_build_outline_step(step, constants) for step in procedure.steps]
    return Outline(get_display_title(procedure), steps, conditions, verification, pitfalls, compiled.not_for)


def diff_outlines(before: CompiledMemory, after: CompiledMemory) -> str:
    lines = difflib.unified_diff(
        build_outline(before).format_lines(), build_outline(after).format_lines(), n=0, lineterm=""
    )
    return "\n".join(f"{line[0]} {line[1:]}" for line in list(lines)[2:] if not line.startswith("@@"))


def _build_outline_step(step: Action, constants: dict[str, Any]) -> OutlineStep:
    control_suffix = (
        f" on the {step.control.role} {quote_value(step.name) if step.name else ''}".rstrip() if step.control else ""
    )
    text = (
        format_call(step.tool, substitute_placeholders(step.args, constants)) + control_suffix
        if step.tool
        else "talk to the user"
    )
    step_constants = {name: value for name, value in step.args.items() if "{{" not in str(value)}
    step_constants |= {name: constants[name] for name in step.slots if name in constants}
    return OutlineStep(
        step.id, text, step.remark, step_constants, [name for name in step.slots if name not in constants]
    )


def _build_outline_line(assertion: StepAssertion, step_names: dict[str, str]) -> OutlineLine:
    step_name = step_names.get(assertion.step, "a step")
    if assertion.path:
        text = f"{step_name} shows {assertion.path} {quote_value(assertion.value)}"
    else:
        text = assertion.text.replace("{step}", step_name)
    return OutlineLine(compute_line_id(assertion), assertion.step, text)

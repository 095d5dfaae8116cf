"""The form for editing a memory. Only fields that differ from their displayed initial value become edits."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from django import forms
from django.forms import BoundField
from django.http import QueryDict

from curation.editing.validation import MAX_TEXT_LENGTH
from curation.reports.outline import OutlineLine, OutlineStep, build_outline
from memory.consolidation.edits import (
    SECTIONS,
    AddLine,
    Edit,
    MakeBinding,
    MakeConstant,
    RemoveLine,
    RemoveStep,
    Section,
    SetRemark,
    SetTitle,
)
from memory.consolidation.merge import CompiledMemory
from memory.procedure import Action, StepAssertion
from reuse.notes.call_formatting import quote_value

# Django limits a request to 1,000 fields.
STEPS_PER_PAGE = 20
_MAX_VALUE_ROWS = 160
_HEADINGS = {"conditions": "Conditions", "verification": "Verification", "pitfalls": "Pitfalls"}
_NEW_LINE_LABELS = {"conditions": "New condition", "verification": "New check", "pitfalls": "New pitfall"}


class ValueRow(NamedTuple):
    name: str
    kind: BoundField
    value: BoundField
    # Whether the tool's parameter is a number or a boolean.
    is_non_string: bool


class StepRow(NamedTuple):
    id: str
    number: int
    text: str
    remark: BoundField
    remove: BoundField
    values: list[ValueRow]


class LineRow(NamedTuple):
    line: OutlineLine
    # None for an assertion about a result field, which checks could not enforce if it were reworded.
    text: BoundField | None
    remove: BoundField


class SectionRows(NamedTuple):
    name: Section
    heading: str
    lines: list[LineRow]
    new: BoundField
    step: BoundField


class EditForm(forms.Form):
    task = forms.CharField(
        label="Try it on a task",
        required=False,
        widget=forms.Textarea({"rows": 2, "placeholder": "Without one, the task of one of its own runs"}),
    )

    def __init__(self, compiled: CompiledMemory, steps: Sequence[tuple[int, Action]], data: QueryDict | None) -> None:
        super().__init__(data)
        self._slots = {slot.name: slot for slot in compiled.procedure.slots}
        self._listed_slots = {step.control.slot for step in compiled.procedure.steps if step.control}
        self._remaining_value_rows = _MAX_VALUE_ROWS
        outline = build_outline(compiled)
        self.title = self._add_text_field("title", "Title", outline.title)
        self.steps = [self._add_step_row(number, step, outline.steps[number - 1]) for number, step in steps]
        choices = [(step.id, f"Step {number}") for number, step in steps]
        self.sections = [
            SectionRows(
                name,
                _HEADINGS[name],
                [
                    self._add_line_row(name, *pair)
                    for pair in zip(getattr(outline, name), getattr(compiled.procedure, name), strict=True)
                ],
                self._add_text_field(f"new-{name}", _NEW_LINE_LABELS[name], "", placeholder=_NEW_LINE_LABELS[name]),
                self._add_field(
                    f"new-{name}-step", forms.ChoiceField(choices=choices), f"{_NEW_LINE_LABELS[name]}: its step"
                ),
            )
            for name in SECTIONS
        ]

    def _add_field(self, name: str, field: forms.Field, label: str) -> BoundField:
        field.required, field.label, field.widget.attrs["aria-label"] = False, label, label
        field.widget.is_required = False
        # The memory may change while the form is open, so the form submits the initial values that it displayed.
        field.show_hidden_initial = field.initial is not None
        self.fields[name] = field
        return self[name]

    def _add_text_field(self, name: str, label: str, initial: str, placeholder: str = "") -> BoundField:
        widget = forms.TextInput({"placeholder": placeholder, "maxlength": MAX_TEXT_LENGTH, "autocomplete": "off"})
        # A browser strips newlines from the visible input but not the hidden one, which would register as an edit.
        return self._add_field(
            name, forms.CharField(initial=" ".join(initial.splitlines()).strip(), widget=widget), label
        )

    def _add_step_row(self, number: int, step: Action, outline_step: OutlineStep) -> StepRow:
        remark = self._add_text_field(f"remark-{step.id}", f"Remark on step {number}", step.remark, "Add a remark")
        remove = self._add_field(f"remove-{step.id}", forms.BooleanField(), f"Remove step {number}")
        # A binding has the same value in every step, so only its first step lists it.
        names = [
            name
            for name in dict.fromkeys([*outline_step.bindings, *outline_step.constants])
            if name not in step.slots or name not in self._listed_slots
        ]
        self._listed_slots.update(step.slots)
        values = [self._add_value_row(step, name, outline_step) for name in names[: self._remaining_value_rows]]
        self._remaining_value_rows -= len(values)
        return StepRow(step.id, number, outline_step.text, remark, remove, values)

    def _add_value_row(self, step: Action, name: str, outline_step: OutlineStep) -> ValueRow:
        constant = outline_step.constants.get(name, "")
        slot = self._slots.get(name) if name in step.slots else None
        choices = [("binding", "Binding"), ("constant", "Constant")]
        initial = "constant" if name in outline_step.constants else "binding"
        kind = self._add_field(
            f"kind-{step.id}-{name}", forms.ChoiceField(choices=choices, initial=initial), f"{name} is a"
        )
        text = constant if isinstance(constant, str) else quote_value(constant)
        value = self._add_text_field(f"value-{step.id}-{name}", f"Value of {name}", text, "For every task")
        has_non_string_slot = slot is not None and (slot.numeric or slot.options == ["true", "false"])
        return ValueRow(name, kind, value, has_non_string_slot or not isinstance(constant, str))

    def _add_line_row(self, section: Section, line: OutlineLine, assertion: StepAssertion) -> LineRow:
        name, label = f"{section}-{line.id}", f"{_HEADINGS[section]}: {line.text[:80]}"
        text = None if assertion.path else self._add_text_field(name, label, assertion.text)
        return LineRow(line, text, self._add_field(f"remove-{name}", forms.BooleanField(), f"Remove from {label}"))

    def get_edits(self) -> list[Edit]:
        """Return the submitted edits. The form must be valid."""
        edits: list[Edit] = [SetTitle(self._get_value(self.title))] if self._is_changed(self.title) else []
        edits += [edit for section in self.sections for edit in self._iter_line_edits(section)]
        return edits + [edit for step in self.steps for edit in self._iter_step_edits(step)]

    def _get_value(self, field: BoundField) -> Any:
        return self.cleaned_data[field.name]

    def _is_changed(self, field: BoundField) -> bool:
        return field.html_name in self.data and field.name in self.changed_data

    def _iter_step_edits(self, step: StepRow) -> Iterator[Edit]:
        if self._is_changed(step.remark):
            yield SetRemark(step.id, self._get_value(step.remark))
        for row in step.values:
            is_changed = self._is_changed(row.kind) or self._is_changed(row.value)
            if is_changed and self._get_value(row.kind) == "constant":
                constant = _parse_constant(self._get_value(row.value), is_non_string=row.is_non_string)
                yield MakeConstant(step.id, row.name, constant)
            elif self._is_changed(row.kind):
                yield MakeBinding(step.id, row.name)
        if self._get_value(step.remove):
            yield RemoveStep(step.id)

    def _iter_line_edits(self, section: SectionRows) -> Iterator[Edit]:
        for line, text, remove in section.lines:
            if self._get_value(remove):
                yield RemoveLine(section.name, line.id)
            elif text is not None and self._is_changed(text):
                yield RemoveLine(section.name, line.id)
                if new_text := self._get_value(text):
                    yield AddLine(section.name, line.step, new_text)
        if self._get_value(section.new):
            yield AddLine(section.name, self._get_value(section.step), self._get_value(section.new))


def _parse_constant(text: str, *, is_non_string: bool) -> str | int | float | bool:
    if is_non_string:
        with suppress(msgspec.DecodeError):
            value: int | float | bool = msgspec.json.decode(text, type=int | float | bool)
            return value
    return text

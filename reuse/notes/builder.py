"""Builds the typed fields of a note from a plan. `rendering` converts them to text."""

from itertools import takewhile
from typing import Any

from memory.origin_labels import ORIGIN_LABELS
from memory.procedure import PLACEHOLDER, Action, Control, Slot, StepAssertion, format_placeholder
from reuse.binding.slot_scoring import get_slot_date_format, is_composed
from reuse.notes.call_formatting import format_call, format_unwrapped_call, quote_value
from reuse.notes.list_entries import fill_arguments
from reuse.notes.plan import NotePlan
from reuse.schemas import Binding, From, Line, Note, NoteStep
from trajectories.analysis.language.clauses import find_tool_verb
from trajectories.analysis.language.words import FUNCTION_WORDS, get_content_stems, get_stem, split_words

_MAX_QUOTE_LENGTH = 160


class NoteBuilder:
    def __init__(self, plan: NotePlan, task: str) -> None:
        self.plan = plan
        self.step_numbers = {step.id: number for number, step in enumerate(plan.steps, 1)}
        # The steps that use each slot, by slot name in order of first use.
        self.consumers: dict[str, list[Action]] = {}
        for step in plan.steps:
            for name in step.slots:
                self.consumers.setdefault(name, []).append(step)
        self.task_stems = get_content_stems(split_words(task))

    def build_note(self, recall_id: str) -> Note:
        """Return the note with an empty `text`, for `rendering.render_note`."""
        plan = self.plan
        conditional = {step.id for step in plan.steps if _is_conditional(step)}
        return Note(
            text="",
            title=(", or " if sum(map(_is_unrequested_write, plan.steps)) > 1 else "; ").join(plan.titles),
            run_count=plan.run_count,
            recall_id=recall_id,
            in_progress=plan.in_progress,
            shortened=plan.shortened,
            workflow=[self._build_step(step) for step in plan.steps],
            bindings=[self._build_binding(plan.slots[name]) for name in self.consumers],
            binding_instructions=self._build_binding_instructions(),
            conditions=self._build_lines(
                [entry for entry in plan.conditions if entry.guards not in conditional], "shows"
            ),
            verification=self._build_lines(plan.verification, "returns"),
            pitfalls=self._build_lines(plan.pitfalls, ""),
            hints=plan.hints,
            uncovered=list(map(_abbreviate_text, plan.uncovered)),
            excluded=[f"{step.name or step.tool}: {quote_value(text)}" for step, text in plan.excluded_steps],
        )

    def _build_step(self, step: Action) -> NoteStep:
        args = fill_arguments(step.args, self.plan.values, step.language)
        if step.tool is None:
            text = step.remark or "Tell the user what will change, and wait for a yes."
            return NoteStep(tool=None, args={}, text=text, evidence=step.evidence)
        code_block = _format_code_block(args)
        text = step.tool if code_block else self._format_compact_call(step, args) or format_call(step.tool, args)
        text = f"ask the user to run {text}" if step.by_user else text
        suffix = ""
        if _is_conditional(step):
            text = f"{self._describe_precondition(step)}: {text}"
        elif step.by_user:
            text, suffix = f"{text[0].upper()}{text[1:]}", " and tell you the result"
        control_text, control_label = self._describe_control(step.control) if step.control else ("", "")
        remarks = "".join(
            f", {remark}" for remark in (control_text, self._describe_repetition(step), step.remark) if remark
        )
        return NoteStep(
            tool=step.tool,
            args=args,
            text=f"{text}{remarks}:\n{code_block}{suffix}" if code_block else f"{text}{suffix}{remarks}",
            changes=step.role == "effect",
            operation=step.operation,
            conditional=_is_conditional(step),
            control_label=control_label,
            evidence=step.evidence,
        )

    def _format_compact_call(self, step: Action, args: dict[str, Any]) -> str:
        """Return a dispatched call without its wrapper if the preceding steps show that, otherwise ""."""
        if not self.plan.is_compact or not step.operation:
            return ""
        preceding_steps = self.plan.steps[: self.step_numbers[step.id] - 1]
        same_tool_steps = list(takewhile(lambda other: other.tool == step.tool, reversed(preceding_steps)))
        call = format_unwrapped_call(step.operation, args) if same_tool_steps else ""
        return call and f"{call}, wrapped as in step {self.step_numbers[same_tool_steps[-1].id]}"

    def _describe_precondition(self, step: Action) -> str:
        condition = self._describe_branch_condition(step)
        if not step.needs_consent:
            return f"Only if {condition}"
        return f"Only if {condition}, and ask first" if condition else "Ask first, and only if the user agrees"

    def _describe_branch_condition(self, effect: Action) -> str:
        if effect.unblocks and not effect.trigger:
            return f"{effect.unblocks} is refused without it"
        conditions = [
            condition for condition in self.plan.conditions if condition.guards == effect.id and condition.path
        ]
        comparisons = [
            f"{self._format_step_reference(condition.step)} shows "
            f"{condition.path.removeprefix('[].')} {quote_value(condition.value)}"
            for condition in conditions
        ]
        if effect.trigger or effect.needs_consent:
            return " and ".join(filter(None, [effect.trigger, *comparisons]))
        references = [
            f"{self._format_step_reference(dependency)} points to it"
            for dependency in effect.dependencies
            if dependency in self.step_numbers
        ]
        fallback = "the problem is still there" if effect.by_user else "what you have read calls for it"
        return " and ".join(comparisons or references[-1:]) or fallback

    def _describe_control(self, control: Control) -> tuple[str, str]:
        """Return the description of `control`, and the text that its label must contain."""
        # A data-dependent label is shown only if the current task contains all of its words.
        label_stems = {get_stem(word) for word in split_words(control.label) if word not in FUNCTION_WORDS}
        is_named_by_task = bool(label_stems) and label_stems <= self.task_stems
        label = control.label if control.fixed or is_named_by_task else control.label_prefix
        text = " ".join(filter(None, [f"the {control.role}", quote_value(label) if label else "", control.location]))
        if control.fixed or label == control.label:
            return text, label
        selector_value = self.plan.values.get(control.picked_by)
        if isinstance(selector_value, list):
            return f"{text} for that item", label
        if not selector_value:
            return f"{text} that fits the task", label
        if not label and isinstance(selector_value, str):
            label = selector_value
        return f"{text} for {quote_value(selector_value)}", label

    def _describe_repetition(self, step: Action) -> str:
        has_list_value = any(
            isinstance(self.plan.values.get(name), list) and not self.plan.slots[name].is_list for name in step.slots
        )
        loop_numbers = [
            self.step_numbers[other.id] for other in self.plan.steps if step.loop and other.loop == step.loop
        ]
        if has_list_value and len(loop_numbers) < 2:
            return "once for each value listed"
        if not loop_numbers or self.step_numbers[step.id] != loop_numbers[-1]:
            return ""
        return (
            f"repeat steps {loop_numbers[0]}–{loop_numbers[-1]} for each item"
            if len(loop_numbers) > 1
            else "for each one that matters"
        )

    def _format_step_reference(self, step_id: str) -> str:
        if step_id in self.step_numbers:
            return f"step {self.step_numbers[step_id]}"
        prefix = "your earlier" if self.plan.in_progress else "your"
        return f"{prefix} call of {self._get_operation(step_id) or self._get_tool(step_id)}"

    def _get_tool(self, step_id: str) -> str | None:
        step = self.plan.get_step(step_id) or self.plan.omitted_steps.get(step_id)
        return step.tool if step else None

    def _get_operation(self, step_id: str) -> str:
        step = self.plan.get_step(step_id) or self.plan.omitted_steps.get(step_id)
        return step.operation if step else ""

    def _build_binding(self, slot: Slot) -> Binding:
        origin, value = slot.origin, self.plan.values.get(slot.name)
        evidence = self.consumers[slot.name][0].evidence[:1]
        if value is not None and slot.name not in self.plan.observed_slots:
            return Binding(slot.name, value, From("agent" if value == slot.constant else "task"), evidence)
        source = From(origin.kind, self._get_tool(origin.step), origin.path or None, self._get_operation(origin.step))
        return Binding(slot.name, value, source, evidence)

    def _build_binding_instructions(self) -> list[str]:
        controls = [step.control for step in self.plan.steps if step.control]
        placeholders = {name for step in self.plan.steps for name in PLACEHOLDER.findall(str(step.args))}
        by_source: dict[str, list[str]] = {}
        for slot in self.plan.get_unbound_slots():
            if slot.name in placeholders and all(slot.name != control.slot for control in controls):
                by_source.setdefault(self._describe_value_source(slot), []).append(slot.name)
        lines = [f"{', '.join(names)}: {source}" for source, names in by_source.items()]
        if controls:
            lines.append("each control's id: from the page as it is at that step")
        return lines

    def _describe_value_source(self, slot: Slot) -> str:
        origin = slot.origin
        if ambiguous_values := self.plan.ambiguous_values.get(slot.name):
            return f"the task could mean {' or '.join(map(quote_value, ambiguous_values))}; ask which if it is unclear"
        options = _describe_value_format(slot)
        consumers = self.consumers[slot.name]
        if origin.kind == "step":
            step = self.plan.get_step(origin.step)
            reference = self._format_step_reference(origin.step) + (
                f" ({step.operation or step.tool})" if step and not step.calls and not self.plan.is_compact else ""
            )
            path = "" if origin.path == "*" else origin.path.removeprefix("[]").lstrip(".")
            has_multiple_matches = "[]" in origin.path or "*" in origin.path or "keys" in origin.path
            takes_multiple = slot.is_list or any(consumer.loop for consumer in consumers)
            qualifier = (
                f", {'those' if takes_multiple else 'the one'} the task means"
                if has_multiple_matches and not origin.hint
                else ""
            )
            if self.plan.is_compact and path == slot.name:
                path = "the field of that name"
            if not origin.hint and any(_may_take_new_value(slot, consumer) for consumer in consumers):
                reference = f"the user's new value; to keep or copy one, {reference}"
            return ", ".join(
                filter(None, [reference + (f" → {path}{qualifier}" if path else qualifier), origin.hint, options])
            )
        is_generated = origin.kind == "agent" and any(len(text) > 30 for text in slot.source_values)
        is_generated |= is_composed(slot)
        source = origin.hint or ("write it for this task" if is_generated else ORIGIN_LABELS[origin.kind].instruction)
        return ", ".join(filter(None, [source + (f" → {origin.path}" if origin.path else ""), options]))

    def _build_lines(self, assertions: list[StepAssertion], verb: str) -> list[Line]:
        lines = []
        for assertion in assertions:
            if assertion.step in self.step_numbers or (assertion.path and assertion.step in self.plan.omitted_steps):
                reference = self._format_step_reference(assertion.step)
                text = (
                    f"{reference} {verb} {assertion.path.removeprefix('[].')} {quote_value(assertion.value)}."
                    if assertion.path
                    else assertion.text.replace("{step}", reference)
                )
                lines.append(
                    Line(
                        text=text[0].upper() + text[1:],
                        tool=self._get_tool(assertion.step),
                        path=assertion.path or None,
                        value=assertion.value or None,
                        guards=self._get_tool(assertion.guards),
                        operation=self._get_operation(assertion.step),
                        guarded_operation=self._get_operation(assertion.guards),
                        evidence=assertion.evidence,
                    )
                )
        return lines


def _abbreviate_text(text: str) -> str:
    return text if len(text) <= _MAX_QUOTE_LENGTH else f"{text[: _MAX_QUOTE_LENGTH - 1]}…"


def _is_conditional(step: Action) -> bool:
    return bool(step.trigger) or step.needs_consent or _is_unrequested_write(step)


def _is_unrequested_write(step: Action) -> bool:
    return step.role == "effect" and not step.request_text


def _describe_value_format(slot: Slot) -> str:
    if slot.options == ["true", "false"]:
        return "true or false"
    if slot.options:
        return f"one of {', '.join(map(quote_value, slot.options))}"
    return get_slot_date_format(slot) and f"written as {get_slot_date_format(slot)}"


def _may_take_new_value(slot: Slot, step: Action) -> bool:
    """Whether `step` is an update whose value for `slot` the user may replace, and not a record's selector."""
    verb = find_tool_verb(step.name)
    is_identifier = not {"id", "ids", "number", "token"}.isdisjoint(split_words(slot.description))
    is_api_write = step.role == "effect" and not step.calls and not step.control
    is_update = verb is not None and "update" in verb.actions
    placeholder = format_placeholder(slot.name)
    is_in_route = any(isinstance(value, str) and f"/{placeholder}" in value for value in step.args.values())
    return is_api_write and is_update and not is_identifier and not is_in_route


def _format_code_block(args: dict[str, Any]) -> str:
    """Return a single multi-line argument as an indented block, where it is readable; otherwise ""."""
    argument = next(iter(args.values())) if len(args) == 1 else None
    if isinstance(argument, str) and "\n" in argument.strip():
        return "\n".join(f"   | {line}" for line in argument.strip().splitlines())
    return ""

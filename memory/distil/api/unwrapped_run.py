"""Presents each operation of a generic tool as a tool of its own, and wraps templated arguments again."""

import json
from typing import Any

from msgspec.structs import replace

from memory.distil.origins import MAX_REQUEST_LENGTH
from memory.distil.technical_words import is_technical_word
from memory.procedure import PLACEHOLDER, Slot
from trajectories.analysis.call_classifier import classify_calls
from trajectories.analysis.json_values import iter_leaf_strings
from trajectories.analysis.language.values import find_values
from trajectories.analysis.language.words import contains_whole_value, split_identifier
from trajectories.analysis.operations import ID_SEGMENT, Operation, find_operations, unwrap_call
from trajectories.run import Call, Run


class UnwrappedRun:
    """`run` has the step numbers of `original`. Its set-up calls have no arguments, since they name an operation."""

    def __init__(self, original: Run) -> None:
        self.original_calls = dict(original.iter_calls())
        self.operations = find_operations(original)
        personal_words = _collect_personal_words(original)
        for number, operation in self.operations.items():
            # A free-form action can be data, as in `reminder(action="call_maria")`.
            if operation.kind == "action" and not personal_words.isdisjoint(split_identifier(operation.name)):
                self.operations[number] = Operation("", "", self.original_calls[number].args)
        self.call_kinds = classify_calls(original)
        self.setup_steps = [number for number, operation in self.operations.items() if operation.kind == "setup"]
        steps = list(original.steps)
        tools = {tool.name: tool for tool in original.tools}
        for number, call in self.original_calls.items():
            operation = self.operations[number]
            if operation.kind == "setup":
                steps[number - 1] = replace(call, args=operation.args)
            else:
                steps[number - 1] = unwrap_call(call, operation)
            if operation.kind == "action" and call.tool in tools:
                tools.setdefault(operation.name, replace(tools[call.tool], name=operation.name))
        self.run = replace(original, steps=steps, tools=list(tools.values()))

    def get_setup_target(self, step_number: int) -> str:
        """Return the name of the operation that the set-up call at `step_number` makes available."""
        return str(self.original_calls[step_number].args[self.operations[step_number].selector])

    def get_named_call(self, step_number: int, call: Call) -> Call:
        """Return the unwrapped `call` with a route or a SQL operation as its tool. That name may hold run data."""
        operation = self.operations[step_number]
        return replace(call, tool=operation.name) if operation.kind in ("route", "sql") else call

    def get_safe_operation(self, step_number: int, templates: dict[str, Any]) -> str:
        """Return the operation's name without a route segment or a table that `templates` have as a slot."""
        operation = self.operations[step_number]
        if operation.kind not in ("route", "sql"):
            return operation.name
        literal_text = PLACEHOLDER.sub(" ", " ".join(iter_leaf_strings(templates)))
        verb, _, target = operation.name.partition(" ")
        if operation.kind == "sql":
            return operation.name if contains_whole_value(literal_text, target) else f"{verb} {ID_SEGMENT}"
        segments = (part if not part or f"/{part}" in literal_text else ID_SEGMENT for part in target.split("/"))
        return f"{verb} {'/'.join(segments)}"

    def wrap_arguments(self, step_number: int, templates: dict[str, Any], slots: dict[str, Slot]) -> dict[str, Any]:
        """Return `templates` in the shape of the original call, with a literal selector."""
        operation, original = self.operations[step_number], self.original_calls[step_number].args
        if not operation.selector:
            return templates
        args = {name: templates[name] for name in original if name in templates and name != operation.wrapper}
        if operation.wrapper:
            nested = {name: template for name, template in templates.items() if name not in args}
            is_string = isinstance(original[operation.wrapper], str)
            args[operation.wrapper] = _encode_template(nested, slots) if is_string else nested
        return {operation.selector: original[operation.selector], **args}


def _collect_personal_words(run: Run) -> set[str]:
    """Return the words of the subject, and of the task's names and email addresses. An acronym is not a name."""
    spans = find_values(run.task[:MAX_REQUEST_LENGTH])
    texts = [span.text.partition("@")[0] for span in spans if span.kind in ("name", "email")]
    tokens = (token for text in [run.subject, *texts] for token in text.split() if not token.isupper())
    return {word for token in tokens for word in split_identifier(token) if not is_technical_word(word)}


def _encode_template(templates: dict[str, Any], slots: dict[str, Slot]) -> str:
    """Return `templates` as JSON in which only the placeholders of strings are quoted."""
    text = json.dumps(templates, ensure_ascii=False)
    for name in set(PLACEHOLDER.findall(text)):
        slot = slots[name]
        if slot.numeric or slot.is_list or slot.options == ["true", "false"]:
            text = text.replace(f'"{{{{{name}}}}}"', f"{{{{{name}}}}}")
    return text

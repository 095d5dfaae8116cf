"""Validates an LLM's draft and converts it to a Note. No Django dependency."""

from typing import Any

from msgspec import Struct

from memory.origin_labels import ORIGIN_LABELS
from memory.procedure import PLACEHOLDER, Evidence, OriginKind, Procedure
from reuse.notes.call_formatting import format_call
from reuse.notes.rendering import render_body, render_note
from reuse.notes.token_budget import estimate_tokens
from reuse.schemas import Binding, From, Line, Note, NoteStep, ParsedQuery
from trajectories.analysis.call_classifier import classify_calls
from trajectories.analysis.json_values import iter_leaves
from trajectories.formats.marker import NOTE_OPENING_END, find_recall_id
from trajectories.llm_client import LLMError
from trajectories.run import Call, Run


class Argument(Struct):
    name: str
    value: str | int | float | bool | list[str]


class DraftStep(Struct):
    tool: str | None
    earlier_step: int
    # A list, because a strict JSON schema does not allow arbitrary object keys.
    args: list[Argument] = []
    remark: str = ""


class DraftBinding(Struct):
    name: str
    kind: OriginKind
    tool: str | None = None
    path: str | None = None
    advice: str = ""


class Draft(Struct):
    workflow: list[DraftStep]
    bindings: list[DraftBinding]
    conditions: list[str]
    verification: list[str]


class DraftValidator:
    """Raises LLMError for a draft that is inconsistent with `run` or unusable for `parsed_query`."""

    def __init__(self, run: Run, trajectory: str, procedure: Procedure, parsed_query: ParsedQuery) -> None:
        self.trajectory, self.procedure, self.parsed_query = trajectory, procedure, parsed_query
        self.call_classes = classify_calls(run)
        self.calls: dict[str, dict[int, Call]] = {}
        for number, call in run.iter_calls():
            if parsed_query.tools is None or call.tool in parsed_query.tools or call.by_user:
                self.calls.setdefault(call.tool, {})[number] = call

    def build_note(self, draft: Draft, recall_id: str) -> Note:
        workflow = [self._build_step(step) for step in draft.workflow]
        _require_condition(any(step.tool for step in workflow), "calls no tool")
        placeholders = dict.fromkeys(name for step in workflow for name in _find_placeholders(step.args))
        draft_bindings = {binding.name.strip("{}"): binding for binding in draft.bindings}
        _require_condition(placeholders.keys() <= draft_bindings.keys(), "has a placeholder with no binding")
        bindings = [Binding(name, None, self._build_origin(draft_bindings[name])) for name in placeholders]
        note = Note(
            text="",
            title=self.procedure.title,
            run_count=1,
            recall_id=recall_id,
            workflow=workflow,
            bindings=bindings,
            binding_instructions=[
                _format_binding_instruction(binding, _collapse_whitespace(draft_bindings[binding.name].advice))
                for binding in bindings
            ],
            conditions=_build_lines(draft.conditions),
            verification=_build_lines(draft.verification),
        )
        body = render_body(note)
        _require_condition(
            not find_recall_id(body) and NOTE_OPENING_END not in body,
            "contains a recall marker or a note's opening line",
        )
        note = render_note(note)
        _require_condition(
            estimate_tokens(note.text) <= self.parsed_query.max_tokens,
            f"exceeds max_tokens={self.parsed_query.max_tokens}",
        )
        return note

    def _build_step(self, step: DraftStep) -> NoteStep:
        remark = _collapse_whitespace(step.remark)
        if step.tool is None:
            _require_condition(bool(remark), "has an empty step")
            return NoteStep(tool=None, args={}, text=remark, evidence=[])
        calls = self._require_tool_calls(step.tool)
        args = {argument.name: argument.value for argument in step.args}
        _require_condition(
            args.keys() <= {name for call in calls.values() for name in call.args},
            "passes a parameter that the source run did not use",
        )
        number = step.earlier_step if step.earlier_step in calls else max(calls)
        text = format_call(step.tool, args)
        if calls[number].by_user:
            text = f"Ask the user to do this and tell you the result: {text}"
        return NoteStep(
            tool=step.tool,
            args=args,
            text=", ".join(filter(None, [text, remark])),
            changes=self.call_classes[number] == "effect"
            or any(effect.tool == step.tool for effect in self.procedure.effects),
            evidence=[Evidence(self.trajectory, number)],
        )

    def _build_origin(self, binding: DraftBinding) -> From:
        if binding.kind != "step":
            return From(binding.kind)
        self._require_tool_calls(binding.tool or "")
        return From("step", binding.tool, _collapse_whitespace(binding.path or "") or None)

    def _require_tool_calls(self, tool: str) -> dict[int, Call]:
        _require_condition(tool in self.calls, "names a tool that the source run did not use or that is not in `tools`")
        return self.calls[tool]


def _format_binding_instruction(binding: Binding, advice: str) -> str:
    origin = binding.origin
    if origin.kind == "step":
        source = " → ".join(filter(None, [origin.tool, origin.path]))
    else:
        source = ORIGIN_LABELS[origin.kind].short_instruction
    return f"{binding.name}: {', '.join(filter(None, [source, advice]))}"


def _find_placeholders(args: dict[str, Any]) -> list[str]:
    return [name for leaf in iter_leaves(args) for name in PLACEHOLDER.findall(str(leaf))]


def _build_lines(texts: list[str]) -> list[Line]:
    return [Line(text=text, evidence=[]) for text in map(_collapse_whitespace, texts) if text]


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def _require_condition(condition: bool, problem: str) -> None:
    if not condition:
        raise LLMError(f"The LLM's note {problem}.")

"""Reduces a labelled run to the features that playbook rules can refer to."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from msgspec import Struct

from curation.playbooks.user_corrections import extract_corrections
from memory.distil.origins import ValueTracer
from memory.distil.output_masking import quote_output_for_agreement
from memory.distil.procedure_builder import extract_scalars
from memory.distil.provenance import Provenance
from memory.distil.result_fields import ResultField, names_field, parse_result_fields
from memory.distil.value_collection import collect_used_values
from trajectories.analysis.call_classifier import classify_calls
from trajectories.analysis.language.lexicon import STATE_WORDS
from trajectories.analysis.language.words import (
    make_word_set,
    normalize_text,
    split_identifier,
    split_words,
)
from trajectories.run import Call, Run
from trajectories.verification.run_classification import ClassifiedCall
from trajectories.verification.termination import has_failed

# Excludes names with consecutive digits, which may contain a task-specific value.
_TOOL_NAME = re.compile(r"[A-Za-z_](?:[A-Za-z_.-]|\d(?!\d)){0,80}")
_CATEGORY_KEYS = make_word_set("status stage phase kind type class tier level")
_MAX_STATE_LENGTH = 30
# A shorter value, such as the count 3, matches records by coincidence.
_MIN_IDENTIFIER_LENGTH = 3
_MAX_CALLS = 300
# Candidate rules combine two tools and a state, so these limits bound the search space.
_MAX_TOOLS = 40
_MAX_STATES = 20
_MAX_ERRORS = 10
_MAX_RESULT_LENGTH = 100_000


class ObservedState(NamedTuple):
    """A status-like field of a record in the result of a read call."""

    tool: str
    path: str
    value: str


class ToolUsage(Struct):
    """One run's calls to one tool, by step number."""

    is_write: bool
    first_step: int
    success_steps: list[int] = []
    # Maps each masked error message to the step of its first occurrence.
    errors: dict[str, int] = {}
    # The observed states of the records that the first call's arguments identify.
    states: list[ObservedState] = []

    def has_succeeded_before(self, step: int) -> bool:
        return bool(self.success_steps) and self.success_steps[0] < step


class RunSummary(Struct):
    id: str
    task: str
    observation: str
    metadata: dict[str, Any]
    success: bool
    tools: dict[str, ToolUsage]
    corrections: list[tuple[int, str]]
    # The normalized task-specific values in the run's messages and arguments.
    values: set[str]

    @property
    def write_tools(self) -> list[str]:
        return [tool for tool, usage in self.tools.items() if usage.is_write]

    def has_succeeded_before(self, tool: str, step: int) -> bool:
        return tool in self.tools and self.tools[tool].has_succeeded_before(step)


def summarize_run(run: Run, success: bool) -> RunSummary:
    tracer = ValueTracer(run)
    values, call_kinds = collect_used_values(run, tracer), classify_calls(run)
    calls = [(step, call) for step, call in run.iter_calls() if call_kinds[step] in ("read", "effect")][:_MAX_CALLS]
    tools: dict[str, ToolUsage] = {}
    state_index = _RecordStateIndex(values, tracer.provenance)
    for step, call in calls:
        if call.tool not in tools and (len(tools) == _MAX_TOOLS or not _TOOL_NAME.fullmatch(call.tool)):
            continue
        is_write = call_kinds[step] == "effect"
        usage = tools.setdefault(call.tool, ToolUsage(is_write, step))
        if is_write and usage.first_step == step:
            usage.states = state_index.get_states(call)[:_MAX_STATES]
        if has_failed(ClassifiedCall(step, call)):
            if len(usage.errors) < _MAX_ERRORS and (error_quote := _extract_error_quote(call, values)):
                usage.errors.setdefault(error_quote, step)
        elif call.result is not None:
            usage.success_steps.append(step)
            if not is_write:
                state_index.add_result(call)
    return RunSummary(run.id, run.task, run.observation, run.metadata, success, tools, extract_corrections(run), values)


def _extract_error_quote(call: Call, values: Collection[str]) -> str:
    text = (call.result or "")[:_MAX_RESULT_LENGTH]
    if text.lstrip().startswith("{"):
        text = max((field.text for field in parse_result_fields(text)), key=len, default="")
    # A rule quotes it only if it recurs over many tasks, and is served only once a curator has read and adopted it.
    return quote_output_for_agreement(text, values, {call.tool})


class _RecordStateIndex:
    """Maps each task-specific value to the latest observed states of the records that contain it."""

    def __init__(self, values: Collection[str], provenance: Provenance) -> None:
        self._values, self._provenance = values, provenance
        self._states: dict[str, dict[str, list[ObservedState]]] = defaultdict(dict)

    def add_result(self, call: Call) -> None:
        records: dict[int, list[ResultField]] = defaultdict(list)
        for field in parse_result_fields((call.result or "")[:_MAX_RESULT_LENGTH]):
            records[field.record_id].append(field)
        states_by_value: dict[str, list[ObservedState]] = defaultdict(list)
        for record in records.values():
            states = [
                ObservedState(call.tool, self._provenance.mask_path(field.path), field.text)
                for field in record
                if self._is_state(field)
            ]
            for value in {normalize_text(field.text) for field in record if normalize_text(field.text) in self._values}:
                states_by_value[value] += states
        for value, states in states_by_value.items():
            self._states[value][call.tool] = states

    def get_states(self, call: Call) -> list[ObservedState]:
        values = {normalize_text(text) for text in extract_scalars(call.args) if len(text) >= _MIN_IDENTIFIER_LENGTH}
        return sorted(
            {state for value in values for states in self._states.get(value, {}).values() for state in states}
        )

    def _is_state(self, field: ResultField) -> bool:
        """Whether `field` holds a category label that neither the user nor the agent supplied."""
        text = field.text
        if len(text) > _MAX_STATE_LENGTH or not field.path or "keys" in field.path:
            return False
        if not names_field(self._provenance.mask_path(field.path)):
            return False
        is_alphabetic = text.replace(" ", "").replace("_", "").isalpha()
        if not is_alphabetic or normalize_text(text) in self._values:
            return False
        if text.isupper() and len(text) < _MIN_IDENTIFIER_LENGTH:
            return False  # "IN" and "OK" are also US state codes.
        if STATE_WORDS.issuperset(split_words(text)):
            return True
        has_category_key = not _CATEGORY_KEYS.isdisjoint(split_identifier(field.key))
        return has_category_key and text.islower() and self._provenance.is_environment_text(text)

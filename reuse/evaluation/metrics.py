"""Scores a method's output against the held-out run, independently of the selector and the leak detector."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from memory.procedure import PLACEHOLDER, Procedure
from trajectories.analysis.json_values import iter_leaves
from trajectories.analysis.language.values import find_values
from trajectories.analysis.language.words import contains_whole_value, has_only_dictionary_words, normalize_text
from trajectories.analysis.operations import Operation, find_operation
from trajectories.run import Call, Run

_MAX_VALUE_LENGTH = 200
_MIN_STALE_VALUE_LENGTH = 4

# A tool or its operation, and one of its parameters.
ToolParameter = tuple[str, str]


class StepSets(NamedTuple):
    """The steps of procedures, as sets of tool, program or control names."""

    effects: frozenset[str]
    # `effects` without the conditional steps ("Only if ...").
    unconditional: frozenset[str]
    steps: frozenset[str]

    @classmethod
    def from_procedures(cls, procedures: Iterable[Procedure]) -> StepSets:
        steps = [step for procedure in procedures for step in procedure.steps if step.tool and step.role != "answer"]
        named = [(step.name or step.tool or "", step) for step in steps]
        return cls(
            frozenset(name for name, step in named if step.role == "effect"),
            frozenset(name for name, step in named if step.role == "effect" and step.request_text),
            frozenset(name for name, _ in named),
        )

    def is_consistent_with(self, expected: StepSets) -> bool:
        """Whether this makes the same writes as `expected`, and the two share at least half of their steps."""
        shared_count = len(self.steps & expected.steps)
        return self.unconditional <= expected.effects <= self.effects and 4 * shared_count >= len(self.steps) + len(
            expected.steps
        )


class MethodOutput(NamedTuple):
    """The text and calls that one method provides to the agent."""

    text: str
    calls: Sequence[tuple[str, dict[str, Any]]]
    step_sets: StepSets
    sources: Sequence[ReferenceRun]


class ReferenceRun:
    """A verified run, used as the ground truth for its task."""

    def __init__(self, run: Run, procedures: Sequence[Procedure]) -> None:
        self.run, self.procedures = run, procedures
        user_messages = (
            [turn.text for _, turn in run.iter_messages("user")]
            if any(procedure.dialogue for procedure in procedures)
            else []
        )
        self.task = "\n".join(dict.fromkeys([run.task, *user_messages]))
        self.calls = [(call.tool, call.args) for _, call in run.iter_calls()]

    @cached_property
    def transcript(self) -> str:
        steps = (
            f"{step.tool}({step.args})\n{step.result or ''}" if isinstance(step, Call) else f"{step.role}: {step.text}"
            for step in self.run.steps
        )
        return "\n".join([self.run.task, self.run.observation, *steps])

    @cached_property
    def values(self) -> set[str]:
        """The normalized values in the task and the call arguments, without common words and small numbers."""
        values = [normalize_text(value.text) for value in find_values(self.task)] + [
            text for _, text in _collect_arguments(self.calls)
        ]
        return {
            text
            for text in values
            if _MIN_STALE_VALUE_LENGTH <= len(text) <= _MAX_VALUE_LENGTH and not has_only_dictionary_words(text)
        }

    def find_leaks(self, output: MethodOutput) -> list[str]:
        """Return the source runs' values that occur in `output` but not in this run."""
        text, transcript = normalize_text(output.text), normalize_text(self.transcript)
        present = {value for source in output.sources for value in source.values if contains_whole_value(text, value)}
        return sorted(value for value in present if value not in transcript)

    def classify_bindings(self, output: MethodOutput) -> Iterator[str]:
        """Yield "rebound", "misbound" or "open" for each argument that this run took from its task."""
        offered, expected = _collect_arguments(output.calls), _collect_arguments(self.calls)
        for tool_parameter, value in self._task_arguments:
            offered_texts = [text for offered_parameter, text in offered if offered_parameter == tool_parameter]
            if any(contains_whole_value(text, value) for text in offered_texts):
                yield "rebound"
            else:
                is_wrong = any(
                    not PLACEHOLDER.search(text) and (tool_parameter, text) not in expected for text in offered_texts
                )
                yield "misbound" if is_wrong else "open"

    @cached_property
    def _task_arguments(self) -> set[tuple[ToolParameter, str]]:
        task, task_values = normalize_text(self.task), [normalize_text(value.text) for value in find_values(self.task)]
        steps = [step for procedure in self.procedures for step in procedure.steps if step.role != "answer"]
        tools = {_get_call_name(step.tool, find_operation(Call(step.tool or "", step.args))) for step in steps}
        code_tools = {step.tool for step in steps if step.language}
        arguments: set[tuple[ToolParameter, str]] = set()
        for (tool, parameter), text in _collect_arguments(self.calls):
            if tool in tools:
                embedded = [value for value in task_values if tool in code_tools and contains_whole_value(text, value)]
                arguments.update(
                    ((tool, parameter), value) for value in ([text] if contains_whole_value(task, text) else embedded)
                )
        return arguments


def _get_call_name(tool: str | None, operation: Operation) -> str:
    """Routes and SQL are named by tool alone, because a placeholder in a URL or a statement changes their operation."""
    return operation.name if operation.kind in ("tool", "action") else tool or ""


def _collect_arguments(calls: Sequence[tuple[str, dict[str, Any]]]) -> set[tuple[ToolParameter, str]]:
    return {
        ((_get_call_name(tool, operation), name), text)
        for tool, args in calls
        for operation in [find_operation(Call(tool, args))]
        for name, value in operation.args.items()
        for leaf in iter_leaves(value)
        if (text := normalize_text(str(leaf)).strip())
    }

"""A procedure's requirements on its environment, and whether a run shows that they are met. No Django."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import Literal, NamedTuple

from memory.distil.browser.page_trees import is_page
from memory.distil.result_fields import matches_path, names_field, parse_result_fields
from memory.procedure import IDENTIFY, Procedure
from reuse.feedback.adherence import iter_executed_calls
from reuse.feedback.step_matching import runs_operation, unwrap_arguments, unwrap_step_arguments
from trajectories.run import Call, Run, Tool

_NO_SUCH_TOOL = re.compile(
    r"\b(?:unknown|no such|invalid|unrecogni[sz]ed|not a valid) (?:tool|function)\b"
    r"|\bno (?:tool|function) (?:named|called)"
    r"|\b(?:tool|function) \S+ (?:was |is )?(?:not found|does not exist|not available)",
    re.IGNORECASE,
)
_MAX_RESULTS = 5


class EnvironmentRequirement(NamedTuple):
    reason: Literal["tool_gone", "parameters", "result_path", "control"]
    tool: str
    parameters: tuple[str, ...] = ()
    path: str = ""
    control: str = ""
    # The label of the preceding control. Empty on the first page.
    after: str = ""
    # What the arguments of a generic `tool` choose. `parameters` and `path` are then the operation's.
    operation: str = ""

    def to_evidence(self) -> dict[str, object]:
        return {name: value for name, value in self._asdict().items() if value and name != "reason"}


def iter_requirements(procedure: Procedure) -> Iterator[EnvironmentRequirement]:
    # Identify steps have alternatives, and a user's tools are never offered to the agent, so both are skipped.
    tools = {step.id: step.tool for step in procedure.steps if step.tool and not step.by_user and step.id != IDENTIFY}
    yield from (EnvironmentRequirement("tool_gone", tool) for tool in tools.values())
    previous_label: str | None = ""
    for step in procedure.steps:
        if step.id in tools:
            parameters = tuple(sorted(unwrap_step_arguments(step) if step.operation else step.args))
            yield EnvironmentRequirement("parameters", tools[step.id], parameters, operation=step.operation)
            label = step.control.label if step.control and step.control.fixed else ""
            if label and previous_label is not None:
                yield EnvironmentRequirement("control", tools[step.id], control=label, after=previous_label)
            previous_label = label or None
    paths = [(slot.origin.step, slot.origin.path) for slot in procedure.slots]
    paths += [(assertion.step, assertion.path) for assertion in procedure.conditions + procedure.verification]
    operations = {step.id: step.operation for step in procedure.steps}
    yield from (
        EnvironmentRequirement("result_path", tools[step], path=path, operation=operations[step])
        for step, path in paths
        if names_field(path) and step in tools
    )


class EnvironmentSnapshot:
    """The tools, results and pages that one run observed."""

    def __init__(self, run_id: int, external_id: str, scope: str, created: datetime, run: Run) -> None:
        self.run_id, self.external_id, self.scope, self.created, self.run = run_id, external_id, scope, created, run
        self.offered_tools = {tool.name: tool for tool in run.tools}
        self.calls: dict[str, list[Call]] = defaultdict(list)
        for _, call in run.iter_calls():
            self.calls[call.tool].append(call)
        self._result_paths: dict[tuple[str, str], set[str]] = {}

    def check_requirement(self, requirement: EnvironmentRequirement) -> bool | None:
        """True if `requirement` is met, False if it is not, and None if the run is inconclusive."""
        checks = {
            "tool_gone": self._check_tool,
            "parameters": self._check_parameters,
            "result_path": self._check_result_path,
        }
        return checks.get(requirement.reason, self._check_control)(requirement)

    def _get_calls(self, requirement: EnvironmentRequirement) -> list[Call]:
        return [call for call in self.calls.get(requirement.tool, []) if runs_operation(call, requirement.operation)]

    def _get_successful_calls(self, requirement: EnvironmentRequirement) -> list[Call]:
        return [call for call in self._get_calls(requirement) if not call.error and call.result is not None]

    def _check_tool(self, requirement: EnvironmentRequirement) -> bool | None:
        if requirement.tool in self.offered_tools or self._get_successful_calls(requirement):
            return True
        is_unknown_tool = any(
            _NO_SUCH_TOOL.search((call.result or "")[:300]) for call in self.calls.get(requirement.tool, [])
        )
        return False if self.offered_tools or is_unknown_tool else None

    def _check_parameters(self, requirement: EnvironmentRequirement) -> bool | None:
        successful_calls = self._get_successful_calls(requirement)

        def has_parameters(call: Call) -> bool:
            return set(unwrap_arguments(call) if requirement.operation else call.args) == set(requirement.parameters)

        if any(map(has_parameters, successful_calls)):
            return True
        # A generic tool's schema does not describe its operations.
        tool = None if requirement.operation else self.offered_tools.get(requirement.tool)
        if (matches_schema := _matches_schema(tool, set(requirement.parameters))) is not None:
            return matches_schema
        was_attempted = any(map(has_parameters, self._get_calls(requirement)))
        return False if was_attempted and successful_calls else None

    def _check_result_path(self, requirement: EnvironmentRequirement) -> bool | None:
        cache_key = (requirement.tool, requirement.operation)
        if cache_key not in self._result_paths:
            results = (call.result or "" for call in self._get_successful_calls(requirement)[:_MAX_RESULTS])
            self._result_paths[cache_key] = {
                field.path for result in results for field in parse_result_fields(result) if field.path
            }
        paths = self._result_paths[cache_key]
        if any(matches_path(requirement.path, path) for path in paths):
            return True
        # An empty list has no fields, so absence is conclusive only if a sibling field or the same key elsewhere
        # exists.
        parent, _, key = requirement.path.rpartition(".")
        split_paths = (path.rpartition(".") for path in paths)
        return (
            False
            if any(other_parent == parent or other_key == key for other_parent, _, other_key in split_paths)
            else None
        )

    def _check_control(self, requirement: EnvironmentRequirement) -> bool | None:
        if any(requirement.control in page for page in self._pages):
            return True
        reached_page = (
            any(requirement.after in label for label in self._used_control_labels)
            if requirement.after
            else is_page(self.run.observation)
        )
        return False if reached_page else None

    @cached_property
    def _pages(self) -> list[str]:
        return list(filter(is_page, [self.run.observation, *(call.result or "" for _, call in self.run.iter_calls())]))

    @cached_property
    def _used_control_labels(self) -> set[str]:
        return {call.label for call in iter_executed_calls(self.run.steps, self.run.observation) if call.succeeded}


def _matches_schema(tool: Tool | None, argument_names: set[str]) -> bool | None:
    schema = tool.parameters if tool else {}
    properties, required = schema.get("properties"), schema.get("required", [])
    if not isinstance(properties, dict) or not properties or not isinstance(required, list):
        return None
    all_accepted = argument_names <= properties.keys() or bool(schema.get("additionalProperties"))
    return all_accepted and set(map(str, required)) <= argument_names

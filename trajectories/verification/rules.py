"""The verification rules that curators define per bank."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Annotated, Any

import msgspec
import re2
from msgspec import Meta, Struct

from trajectories.verification.findings import VerificationFinding
from trajectories.verification.run_classification import ClassifiedCall, ClassifiedRun
from trajectories.verification.termination import has_failed

RuleString = Annotated[str, Meta(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]


class _Rule(Struct, tag_field="check", kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    name: RuleString
    tool: RuleString
    # If set, the rule applies only to runs that call the tool `when`, and only in `scope`.
    when: RuleString | None = None
    scope: RuleString | None = None


class MustCall(_Rule, tag="called"):
    """`tool` must be called, and succeed."""


class NeverCall(_Rule, tag="never"):
    """`tool` must not be called."""


class CallBefore(_Rule, tag="before"):
    """`tool` must have succeeded before `then` is first called."""

    then: RuleString


class ResultMatches(_Rule, tag="result"):
    """In the last result of `tool`, `field` (a dotted path; by default the whole text) must fully match `matches`."""

    matches: RuleString
    field: RuleString | None = None
    # Whether a match with no later write is sufficient to verify the run.
    admits: bool = False

    def __post_init__(self) -> None:
        try:
            _compile_pattern(self.matches)
        except re2.error as error:
            raise ValueError(
                f"`matches` is not a valid RE2 pattern: {error.args[0].decode(errors='replace')}"
            ) from None


Rule = MustCall | NeverCall | CallBefore | ResultMatches
Rules = Annotated[list[Rule], Meta(max_length=100)]


@lru_cache(maxsize=1024)
def _compile_pattern(text: str) -> Any:
    options = re2.Options()
    options.log_errors, options.dot_nl = False, True
    return re2.compile(text, options)


def iter_findings(classified: ClassifiedRun, rules: Sequence[Rule]) -> Iterator[VerificationFinding]:
    if not rules:
        return
    calls_by_tool: dict[str, list[ClassifiedCall]] = {}
    for number, call in classified.run.iter_calls():
        calls_by_tool.setdefault(call.tool, []).append(ClassifiedCall(number, call))
    for rule in rules:
        is_in_scope = rule.scope in (None, classified.run.scope)
        is_triggered = rule.when is None or rule.when in calls_by_tool
        if not (is_in_scope and is_triggered):
            continue
        tool_calls = calls_by_tool.get(rule.tool, [])
        if violation := _find_violation(rule, tool_calls, calls_by_tool):
            reason, steps = violation
            yield VerificationFinding(f"It breaks the rule “{rule.name}”: {reason}.", steps, "stop", "rule")
        elif isinstance(rule, ResultMatches) and rule.admits and tool_calls:
            last_step = tool_calls[-1].step
            if all(write.step <= last_step for write in classified.filter_calls("write", "file", "shell", "ui")):
                yield VerificationFinding(f"It meets the rule “{rule.name}”.", [last_step], "evidence", "rule")


def _find_violation(
    rule: Rule, tool_calls: list[ClassifiedCall], calls_by_tool: dict[str, list[ClassifiedCall]]
) -> tuple[str, list[int]] | None:
    successful_steps = [call.step for call in tool_calls if call.succeeded and not has_failed(call)]
    match rule:
        case MustCall() if not successful_steps:
            return f"no call to {rule.tool} succeeded", [call.step for call in tool_calls[-1:]]
        case NeverCall() if tool_calls:
            return f"it calls {rule.tool}", [tool_calls[0].step]
        case CallBefore() if rule.then in calls_by_tool:
            first_step = calls_by_tool[rule.then][0].step
            if not successful_steps or successful_steps[0] > first_step:
                return f"{rule.then} comes before any successful {rule.tool}", [first_step]
        case ResultMatches() if tool_calls:
            values = _extract_field_values(tool_calls[-1].result, rule.field)
            if not (values and all(_compile_pattern(rule.matches).fullmatch(value) for value in values)):
                return f"{rule.field or 'the result'} of {rule.tool} does not match", [tool_calls[-1].step]
    return None


def _extract_field_values(result: str, path: str | None) -> list[str]:
    """Returns the values at `path` in the JSON `result`, expanding lists. Empty if any item lacks the field."""
    if path is None:
        return [result.strip()]
    try:
        values = [msgspec.json.decode(result)]
        for key in path.replace("[]", "").split("."):
            values = [item[key] for item in _flatten_lists(values)]
    except msgspec.DecodeError, RecursionError, KeyError, TypeError:
        return []
    return [
        value if isinstance(value, str) else msgspec.json.encode(value).decode() for value in _flatten_lists(values)
    ]


def _flatten_lists(values: list[Any]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list) else [value])]

"""Finds a write that the run has already made."""

import re
from collections.abc import Sequence
from itertools import chain

from memory.distil.result_fields import parse_result_fields
from reuse.checking.observed_values import ObservedValues
from reuse.checking.parameters import Parameter, flatten_call
from reuse.checking.quantities import parse_number
from reuse.checking.schemas import Problem
from reuse.checking.user_turns import UserTurn
from trajectories.analysis.call_classifier import classify_call
from trajectories.analysis.identifiers import is_identifier
from trajectories.analysis.language.words import contains_whole_value, make_word_set, normalize_text
from trajectories.analysis.operations import find_operation, unwrap_call
from trajectories.run import Call

_REPETITION = re.compile(r"\b(?:twice|again|another|once more|\w+ times|[2-9]x|x[2-9])\b")
# "was charged twice" reports a repetition, and does not request one.
_PAST_TENSE = re.compile(r"\b(?:\w{2,}[^e\W]ed|was|were|been|got|paid|sent)\b")
_FAILURE_STATES = make_word_set("failed failure error declined rejected denied timeout false")
_STATUS_KEYS = make_word_set("status state result ok success")
_MAX_CALLS = 200


def find_repeated_write(call: Call, parameters: list[Parameter], observed: ObservedValues) -> list[Problem]:
    values = {parameter.name: parameter.values for parameter in parameters}
    keys = {value for items in values.values() for value in items if is_identifier(value) or value.count(" ") > 2}
    if not keys:
        return []  # a write that has neither an id nor a message may be a relative one, such as "next track"
    ignored_names = _get_ignored_names(parameters)
    operation = (call.tool, find_operation(call).name)
    calls = [(index, step) for index, step in enumerate(observed.steps) if isinstance(step, Call)]
    for index, previous in reversed(calls[-_MAX_CALLS:]):
        if previous.error or previous.result is None:
            continue
        previous_values = flatten_call(previous)
        if (previous.tool, find_operation(previous).name) == operation and all(
            _are_equal(values.get(name, []), previous_values.get(name, []))
            for name in (values.keys() | previous_values.keys()) - ignored_names
        ):
            if _reports_failure(previous.result) or _requests_repetition(observed.turns, index, keys):
                return []
            message = (
                f"This run has already made this call of {unwrap_call(call).tool}, and it succeeded. "
                "Do not repeat it unless the user asks for a second one."
            )
            return [Problem("condition", None, message)]
        if classify_call(previous) == "effect" and keys <= set(chain(*previous_values.values())):
            return []  # the record has changed since any earlier call
    return []


def _get_ignored_names(parameters: list[Parameter]) -> set[str]:
    """A second payment of one amount is a repetition even if the agent words its reason differently."""
    scalars = [parameter for parameter in parameters if len(parameter.values) == 1]
    if not any(parse_number(parameter.values[0]) and not is_identifier(parameter.values[0]) for parameter in scalars):
        return set()
    return {
        parameter.name
        for parameter in scalars
        if parameter.origins == {"agent"} and not any(map(str.isdigit, parameter.values[0]))
    }


def _are_equal(first: list[str], second: list[str]) -> bool:
    def normalize_number(value: str) -> str:
        return value.rstrip("0").rstrip(".") if "." in value and parse_number(value) is not None else value

    return list(map(normalize_number, first)) == list(map(normalize_number, second))


def _reports_failure(result: str) -> bool:
    fields = parse_result_fields(result)
    return any(field.path in _STATUS_KEYS and normalize_text(field.text) in _FAILURE_STATES for field in fields)


def _requests_repetition(turns: Sequence[UserTurn], write_index: int, keys: set[str]) -> bool:
    for turn in turns:
        text = normalize_text(turn.text)
        for phrase in re.split(r"[,.;:!?\n]", text):
            match = _REPETITION.search(phrase)
            # Before the write, "again" and "another" refer to an earlier occasion.
            is_relevant = match and (turn.index > write_index or match[0] not in ("again", "another", "once more"))
            if match and is_relevant and not _PAST_TENSE.search(phrase, 0, match.start()):
                return True
        if turn.index > write_index and (
            any(clause.is_imperative and not clause.is_question for clause in turn.parsed.clauses)
            or (turn.accepted_proposal and "?" in turn.accepted_proposal)
            or ("?" not in text and any(contains_whole_value(text, key) for key in keys))
        ):
            return True
    return False

"""Finds an identifier of one kind that is passed where the note looks up another kind."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial

from memory.distil.result_fields import ResultField, matches_path, names_field, parse_result_fields
from reuse.checking.observed_values import ObservedValues
from reuse.checking.parameters import Parameter, flatten_call
from reuse.checking.schemas import Problem
from reuse.feedback.step_matching import matches_call
from trajectories.analysis.language.words import get_content_stems, make_word_set, normalize_text, split_identifier
from trajectories.analysis.operations import unwrap_call
from trajectories.run import Call

_ID_STEMS = get_content_stems(make_word_set("id ids uid uuid key number code ref reference"))
_PREFIXED_ID = re.compile(r"#?([a-z]+)(?:[_-][\w-]*\d|\d{3})[\w-]*")
_MAX_ID_LENGTH = 80
_MAX_CALLS = 50
_MAX_VALUES = 20
_MAX_RESULT_LENGTH = 200_000


def find_wrong_sources(parameters: list[Parameter], observed: ObservedValues) -> list[Problem]:
    problems = []
    get_named_ids = cache(partial(_list_named_ids, observed))
    # A parameter that is only called `id` may take any kind.
    for parameter in (parameter for parameter in parameters[:_MAX_VALUES] if _get_kind_stems(parameter.name)):
        if any(_is_other_kind(value, parameter, observed, get_named_ids) for value in parameter.values[:_MAX_VALUES]):
            message = f"`{parameter.name}` holds the identifier of another kind of record."
            for step, path in [(source.origin_step, source.slot.origin.path) for source in parameter.slots[:1]]:
                message += f" Take it from the result of {step.name}{f', at {path}' if path else ''}." if step else ""
            problems.append(Problem("ungrounded", parameter.name, message))
    return problems


def _get_id_format(value: str) -> str:
    """Return the prefix of an id, "0" for one that is all digits, or "" for any other value."""
    if len(value) > _MAX_ID_LENGTH:
        return ""
    if match := _PREFIXED_ID.fullmatch(value):
        return match[1]
    return "0" if value.isdigit() and len(value) > 3 else ""


@lru_cache(maxsize=2_000)
def _get_kind_stems(name: str) -> frozenset[str]:
    return get_content_stems(split_identifier(name)) - _ID_STEMS


def _is_other_kind(
    value: str, parameter: Parameter, observed: ObservedValues, get_named_ids: Callable[[], list[tuple[str, str]]]
) -> bool:
    """Whether both the format of `value` and every name that the run has for it differ from those expected."""
    if not (id_format := _get_id_format(value)):
        return False
    expected_values = [normalize_text(text) for source in parameter.slots for text in source.slot.source_values]
    if id_format in map(_get_id_format, expected_values):
        return False
    same_name_values = [text for name, text in get_named_ids() if name.rpartition(".")[2] == parameter.name]
    # Unless the note looks the value up, only this run's own results show its format.
    expected_formats = set(map(_get_id_format, same_name_values + expected_values * (parameter.origins == {"step"})))
    if not expected_formats or id_format in expected_formats or (expected_formats == {""} and id_format == "0"):
        return False
    if any(_get_id_format(text) == id_format for text in _iter_values_at_source(parameter, observed)):
        return False
    expected_stems = _get_kind_stems(parameter.name).union(
        *(_get_kind_stems(source.slot.origin.path.rpartition(".")[2]) for source in parameter.slots)
    )
    names = [stems for name, text in get_named_ids() if text == value and (stems := _get_kind_stems(name))]
    if not names:
        # The run has not used the value yet, so compare it with the key of the lookup that it skipped.
        return parameter.origins == {"step"} and id_format in _get_lookup_formats(parameter)
    return all(map(expected_stems.isdisjoint, names))


def _iter_values_at_source(parameter: Parameter, observed: ObservedValues) -> Iterator[str]:
    for source in parameter.slots:
        step, path = source.origin_step, source.slot.origin.path
        for call in observed.calls[-_MAX_CALLS:]:
            if step and not call.error and matches_call(step, call):
                yield from (
                    normalize_text(field.text)
                    for field in _parse_fields(call)
                    if matches_path(path, field.path) or not names_field(path)
                )


def _list_named_ids(observed: ObservedValues) -> list[tuple[str, str]]:
    """Return (parameter or result path, id) for the run's calls. The tool's name qualifies a bare `id`."""
    named_ids: dict[tuple[str, str], None] = {}
    for call in observed.calls[-_MAX_CALLS:]:
        if not call.error:
            pairs = [(name, value) for name, values in flatten_call(call).items() for value in values]
            pairs += ((field.path, normalize_text(field.text)) for field in _parse_fields(call))
            tool = unwrap_call(call).tool
            named_ids |= {
                (name if _get_kind_stems(name) else tool, text): None for name, text in pairs if _get_id_format(text)
            }
    return list(named_ids)


def _parse_fields(call: Call) -> list[ResultField]:
    result = call.result or ""
    return parse_result_fields(result) if len(result) <= _MAX_RESULT_LENGTH else []


def _get_lookup_formats(parameter: Parameter) -> set[str]:
    return {
        _get_id_format(normalize_text(text))
        for source in parameter.slots
        if (step := source.origin_step)
        for slot in source.memory.procedure.slots
        if slot.name in step.slots
        for text in slot.source_values
    }

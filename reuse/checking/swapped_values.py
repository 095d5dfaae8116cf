"""Finds two arguments of a write whose roles are the reverse of those in the user's words.

The evidence is the preposition before each value, and not the note's bindings, which may be reversed themselves.
"""

import re
from itertools import combinations

from reuse.checking.observed_values import ObservedValues
from reuse.checking.parameters import Parameter, flatten_call
from reuse.checking.schemas import Problem
from trajectories.analysis.language.words import (
    contains_whole_value,
    find_whole_value,
    make_word_set,
    normalize_text,
    split_identifier,
    split_words,
)

_ROLES = {
    **dict.fromkeys(make_word_set("from since source src origin sender start debit"), "from"),
    **dict.fromkeys(make_word_set("to into onto until till through destination dest target recipient end"), "to"),
}
_OTHER_PREPOSITIONS = make_word_set("with by for on in at of")
_ARROW = re.compile(r"-+>|=>|→")
_MAX_CUE_DISTANCE = 3
_MAX_PARAMETERS = 20
_MAX_LOOKUPS = 50


def find_swapped_values(parameters: list[Parameter], observed: ObservedValues) -> list[Problem]:
    scalars = [parameter for parameter in parameters if len(parameter.values) == 1 and parameter.slots]
    cues = {parameter.name: _get_expected_cues(parameter) for parameter in scalars[:_MAX_PARAMETERS]}
    candidates = [parameter for parameter in scalars if cues.get(parameter.name)]
    for first, second in combinations(candidates, 2):
        first_cues, second_cues = cues[first.name] - cues[second.name], cues[second.name] - cues[first.name]
        if not first_cues or not second_cues or not _are_interchangeable(first, second):
            continue
        first_cue, second_cue = _find_cues(first.values[0], second.values[0], observed)
        is_supported = first_cue in first_cues or second_cue in second_cues
        if not is_supported and (first_cue in second_cues or second_cue in first_cues):
            message = f"`{first.name}` and `{second.name}` are the reverse of what the user said. Swap them, or ask."
            return [Problem("ungrounded", parameter.name, message) for parameter in (first, second)]
    return []


def _are_interchangeable(first: Parameter, second: Parameter) -> bool:
    """Whether the two values have one format, apart from their letters and digits."""
    first_format, second_format = (
        "@" if "@" in value else re.sub(r"[^\W_]+", "x", value) for value in (*first.values, *second.values)
    )
    has_same_digits = any(map(str.isdigit, first.values[0])) == any(map(str.isdigit, second.values[0]))
    return first_format == second_format and (has_same_digits or first_format == "@")


def _get_expected_cues(parameter: Parameter) -> set[str]:
    """Return the role that the name of `parameter` states, and the prepositions before its source values."""
    cues = {_ROLES[word] for word in split_identifier(parameter.name) if word in _ROLES}
    for source in parameter.slots:
        lookup = source.origin_step
        for name in lookup.slots if lookup and not lookup.loop else [source.slot.name]:
            contexts = source.memory.value_contexts.get(name, {}).values()
            cues.update(_find_preposition(list(context.before)) for context in contexts)
    return cues - {""}


def _find_preposition(preceding_words: list[str]) -> str:
    words = reversed(preceding_words[-_MAX_CUE_DISTANCE:])
    return next((_ROLES.get(word, word) for word in words if word in _ROLES or word in _OTHER_PREPOSITIONS), "")


def _find_cues(first: str, second: str, observed: ObservedValues) -> tuple[str, str]:
    """Return the prepositions before the two values, if the last turn that may change the request has both."""
    for turn in reversed(observed.turns):
        for text in (turn.text, turn.accepted_proposal):
            text = _ARROW.sub(" to ", normalize_text(text))
            first_span, second_span = (_find_mention(value, text, observed) for value in (first, second))
            if first_span and second_span and first_span != second_span:
                # A preposition before the earlier value does not apply to the later one.
                first_cue, second_cue = (
                    _find_preposition(split_words(text[other[1] if other < span else 0 : span[0]]))
                    for span, other in ((first_span, second_span), (second_span, first_span))
                )
                return first_cue, second_cue
        if not turn.is_acknowledgement:
            break
    return "", ""


def _find_mention(value: str, text: str, observed: ObservedValues) -> tuple[int, int] | None:
    """Return the span in `text` of `value`, or else of the key that it was looked up by. None unless it is unique."""
    keys = [value]
    if not contains_whole_value(text, value):
        lookups = (
            call
            for call in observed.calls[-_MAX_LOOKUPS:]
            if contains_whole_value(normalize_text(call.result or ""), value)
        )
        arguments = {key for call in lookups for values in flatten_call(call).values() for key in values}
        keys = [key for key in arguments if contains_whole_value(text, key)]
    if len(keys) != 1:
        return None
    start = find_whole_value(text, keys[0])
    return (start, start + len(keys[0])) if find_whole_value(text, keys[0], start + 1) < 0 else None

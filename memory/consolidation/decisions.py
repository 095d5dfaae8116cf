"""Finds the writes that record the agent's own decision, which another run of the same job may take the other way."""

from memory.procedure import Action, Procedure
from trajectories.analysis.language.words import get_stem, make_word_set, split_identifier, split_words

_POSITIVE_VERBS = make_word_set("accept allow approve authorize grant")
_NEGATIVE_VERBS = make_word_set("decline deny disallow dismiss refuse reject")
_SUBMISSION_VERBS = make_word_set("create file open raise request start submit")


def find_decisions(procedure: Procedure) -> dict[str, str]:
    """Map the step id of each decision to its subject, such as "limit increase" for `approve_limit_increase`.

    A decision has a verb that the request lacks. Either that verb is a verdict, or the step is the last write and
    settles what an earlier write submitted.
    """
    request_stems = set(map(get_stem, split_words(procedure.request_text)))
    effects = [step for step in procedure.effects if not step.control and not step.calls and not step.by_user]
    decisions = {}
    for step in effects:
        words = _split_name(step)
        verb = next((word for word in words if word in _POSITIVE_VERBS | _NEGATIVE_VERBS), "")
        if not verb and step is effects[-1] and len(words) > 1 and not step.request_text:
            earlier_names = (_split_name(other) for other in effects[:-1])
            verb = (
                words[0]
                if any(name[1:] == words[1:] and name[0] in _SUBMISSION_VERBS - {words[0]} for name in earlier_names)
                else ""
            )
        if verb and get_stem(verb) not in request_stems:
            decisions[step.id] = " ".join(word for word in words if word != verb) or "request"
    return decisions


def describe_decision_trigger(step: Action) -> str:
    words = _split_name(step)
    if not _POSITIVE_VERBS.isdisjoint(words):
        return "the request passes every check that your instructions require"
    if not _NEGATIVE_VERBS.isdisjoint(words):
        return "the request fails a check"
    return "the results above call for this outcome"


def _split_name(step: Action) -> list[str]:
    return [word for word in split_identifier(step.name) if word.isalpha()]

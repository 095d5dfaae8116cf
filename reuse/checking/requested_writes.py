"""Decides whether the user asked for a write of the note. Its source run may have done more."""

from collections.abc import Sequence

from reuse.checking.parameters import flatten_arguments
from reuse.checking.user_turns import UserTurn
from reuse.feedback.step_matching import list_commands, unwrap_step_arguments
from reuse.schemas import NoteStep
from trajectories.analysis.language.clauses import Clause, ParsedText, find_tool_verb
from trajectories.analysis.language.lexicon import GENERIC_ACTIONS, NEGATIONS
from trajectories.analysis.language.words import (
    contains_whole_value,
    get_content_stems,
    make_word_set,
    normalize_text,
    split_identifier,
)
from trajectories.analysis.operations import unwrap_call
from trajectories.run import Call

_CONDITION_WORDS = make_word_set("if unless otherwise else whether provided")
_EXCLUSION_WORDS = NEGATIONS | make_word_set("no skip except")


def is_requested(step: NoteStep, turns: Sequence[UserTurn]) -> bool:
    """Whether a turn asks for `step` unconditionally, and no later turn may have withdrawn that."""
    for turn in reversed(turns):
        clauses = [clause for clause in turn.parsed.clauses if _refers_to_step(clause, turn.parsed, step)]
        if clauses:
            return all(_is_unconditional_request(clause, turn.parsed) for clause in clauses)
        if turn.may_revise:
            return False
    return False


def is_alternative(step: NoteStep, call: Call) -> bool:
    """Whether the write `call`, which is not in the note, may serve the same request as `step`."""
    step_verb, call_verb = find_tool_verb(_get_step_name(step)), find_tool_verb(unwrap_call(call).tool)
    return bool(step_verb and call_verb and step_verb.actions & call_verb.actions)


def _get_step_name(step: NoteStep) -> str:
    commands = list_commands(Call(step.tool or "", step.args))
    return step.control_label or " ".join(commands[-1] if commands else ()) or step.operation or step.tool or ""


def _refers_to_step(clause: Clause, parsed: ParsedText, step: NoteStep) -> bool:
    """Whether `clause` has the verb of `step`. A verb as general as "update" also needs its object or a value."""
    name = _get_step_name(step)
    name_stems = get_content_stems(split_identifier(name))
    step_verb = find_tool_verb(name.replace(".", " "))
    verbs = [verb for verb in clause.verbs if verb.is_write]
    actions = {action for verb in verbs for action in verb.actions} & (step_verb.actions if step_verb else set())
    named_verbs = [verb for verb in verbs if verb.stem in name_stems]
    if actions - GENERIC_ACTIONS or any(verb.actions.isdisjoint(GENERIC_ACTIONS) for verb in named_verbs):
        return True
    if not actions and not named_verbs:
        return False
    object_stems = name_stems - {verb.stem for verb in [*verbs, step_verb] if verb}
    text = normalize_text(parsed.text[clause.start : clause.end])
    values = (value for items in flatten_arguments(unwrap_step_arguments(step)).values() for value in items)
    return object_stems <= get_content_stems(word.text for word in clause.words) or any(
        contains_whole_value(text, value) for value in values
    )


def _is_unconditional_request(clause: Clause, parsed: ParsedText) -> bool:
    sentence = (word for other in parsed.clauses if other.sentence == clause.sentence for word in other.words)
    has_condition = any(word.text in _CONDITION_WORDS for word in sentence if not word.value)
    is_excluded = any(verb.negated for verb in clause.verbs) or clause.words[0].text in _EXCLUSION_WORDS
    return clause.is_imperative and not (clause.is_question or has_condition or is_excluded)

"""Matches the exclusions of a task, such as "don't push yet", to the steps of a procedure."""

from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from memory.distil.code.shell import destructive_commands
from memory.distil.code.shell.shell_classifier import classify_script
from memory.procedure import PLACEHOLDER, Action, Procedure
from reuse.notes.call_formatting import quote_value
from reuse.notes.plan import add_trigger
from reuse.selection.features import get_write_actions
from trajectories.analysis.language.clauses import (
    ParsedText,
    are_opposite_actions,
    find_tool_verb,
    get_name_actions,
    get_word_actions,
    parse_text,
)
from trajectories.analysis.language.exclusions import Exclusion, find_exclusions, remove_exclusions
from trajectories.analysis.language.lexicon import DESTRUCTIVE_ACTIONS, READ
from trajectories.analysis.language.words import get_content_stems, get_stem, split_identifier, split_words

# These actions fit so many steps that only their object identifies one.
_UNSPECIFIC_ACTIONS = frozenset({"create", "update", "join", "run", READ})
_MAX_COMMAND_LENGTH = 300


class _MatchLevel(IntEnum):
    NONE = 0
    POSSIBLE = 1
    VERB = 2
    OBJECT = 3


class _StepTerms(NamedTuple):
    actions: frozenset[str]
    # The stems of the name and of a shell command's literal words; the stems of those that are not verbs.
    name_stems: frozenset[str]
    object_stems: frozenset[str]
    # The stems of the parameters, their source fields and the trigger.
    context_stems: frozenset[str]


class ExclusionResult(NamedTuple):
    # The remaining steps. One that an exclusion may forbid has a trigger.
    steps: list[Action]
    # Each removed step, with the text that excludes it.
    removed: list[tuple[Action, str]]


class StepExcluder:
    def __init__(self, request: ParsedText) -> None:
        self.exclusions = find_exclusions(request)
        remainder = parse_text(remove_exclusions(request.text, self.exclusions)) if self.exclusions else request
        self.requested_stems = get_content_stems(word.text for word in remainder.words if not word.value)
        self.requested_actions = get_write_actions(remainder.verbs)

    def apply_exclusions(self, procedure: Procedure) -> ExclusionResult:
        terms = {
            step.id: _extract_step_terms(step, procedure)
            for step in procedure.steps
            if self.exclusions and (step.role == "effect" or (step.language == "shell" and step.role != "answer"))
        }
        steps = {step.id: step for step in procedure.steps}
        removed = []
        for exclusion in self.exclusions:
            match_step = self._match_preservation if exclusion.kind == "preserve" else self._match_prohibition
            levels = {key: match_step(exclusion, steps[key], terms[key]) for key in terms if key in steps}
            best_level = max(levels.values(), default=_MatchLevel.NONE)
            matches = [steps[key] for key, level in levels.items() if level and level == best_level]
            # "Don't email the customer" forbids only one of two emails, and the names do not say which.
            is_ambiguous = best_level == _MatchLevel.VERB and len(matches) > 1 and len(exclusion.words) > 1
            for step in matches:
                if best_level == _MatchLevel.POSSIBLE or is_ambiguous:
                    steps[step.id] = add_trigger(step, f"the task's {quote_value(exclusion.text)} allows it")
                else:
                    removed.append((steps.pop(step.id), exclusion.text))
        removed_ids = {step.id for step, _ in removed}
        confirmation_ids = {
            step.id
            for step, following in zip(procedure.steps, procedure.steps[1:], strict=False)
            if step.role == "confirm" and following.id in removed_ids and procedure.effects[-1] is following
        }
        return ExclusionResult([step for step in steps.values() if step.id not in confirmation_ids], removed)

    def find_disabled_flags(self, procedure: Procedure) -> list[str]:
        """Return the names of the boolean slots that an exclusion turns off, as "no email" does `send_email`."""
        return [
            slot.name
            for slot in procedure.slots
            if self.exclusions and (slot.options == ["true", "false"] or slot.constant is True)
            if (words := split_identifier(slot.description or slot.name))
            and (verb := find_tool_verb("_".join(words)))
            and "send" in verb.actions
            and any(
                exclusion.kind != "preserve" and "send" in get_word_actions(word)
                for exclusion in self.exclusions
                for word in (exclusion.words[0], exclusion.words[-1])
            )
        ]

    def _match_prohibition(self, exclusion: Exclusion, step: Action, terms: _StepTerms) -> _MatchLevel:
        head, *object_words = exclusion.words
        head_actions = get_word_actions(head)
        unrequested_stems = exclusion.stems - self.requested_stems
        object_stems = exclusion.stems - {get_stem(head)}
        is_object_named = bool(object_stems & unrequested_stems & (terms.object_stems | terms.context_stems))
        is_same_word = get_stem(head) in terms.name_stems
        shared_actions = head_actions & terms.actions - {READ}
        if not is_same_word and not shared_actions - _UNSPECIFIC_ACTIONS:
            # The step may be the phrase's noun: "no welcome email", "don't run the tests", "don't change the price".
            is_noun_phrase = exclusion.kind == "noun" and not head.endswith("ing")
            is_light_verb = not head_actions - _UNSPECIFIC_ACTIONS - {"send"} and bool(head_actions)
            names_action = step.calls or get_stem(exclusion.words[-1]) in terms.name_stems - terms.object_stems
            if is_noun_phrase or shared_actions or (is_light_verb and "update" not in head_actions and names_action):
                is_synonym = bool(get_word_actions(exclusion.words[-1]) & terms.actions - _UNSPECIFIC_ACTIONS)
                if unrequested_stems & terms.name_stems or (is_noun_phrase and is_synonym):
                    return _MatchLevel.OBJECT if get_stem(exclusion.words[-1]) in terms.name_stems else _MatchLevel.VERB
            return _MatchLevel.NONE
        if is_object_named:
            return _MatchLevel.OBJECT
        if get_stem(head) in self.requested_stems or (shared_actions & self.requested_actions and not is_same_word):
            return _MatchLevel.NONE  # "cancel A, but don't cancel B" constrains the values, not the steps
        if step.role != "effect" and head_actions <= _UNSPECIFIC_ACTIONS and object_words:
            return _MatchLevel.NONE
        has_other_object = object_words and terms.object_stems and not object_stems & terms.name_stems
        is_command = step.language == "shell" and is_same_word
        if exclusion.has_value or (has_other_object and not is_command and "send" not in shared_actions):
            return _MatchLevel.POSSIBLE
        return _MatchLevel.VERB

    def _match_preservation(self, exclusion: Exclusion, step: Action, terms: _StepTerms) -> _MatchLevel:
        if step.role != "effect":
            return _MatchLevel.NONE
        is_destructive = bool(terms.actions & DESTRUCTIVE_ACTIONS) or _is_destructive_command(step)
        is_object_named = bool((exclusion.stems - self.requested_stems) & terms.object_stems)
        if is_object_named and (is_destructive or "update" in terms.actions):
            return _MatchLevel.OBJECT
        if not is_destructive or terms.actions & DESTRUCTIVE_ACTIONS & self.requested_actions:
            return _MatchLevel.NONE
        # "Keep it active" names the state that a step would reverse.
        if step.needs_consent or are_opposite_actions(get_word_actions(exclusion.words[-1]), terms.actions):
            return _MatchLevel.OBJECT
        return _MatchLevel.POSSIBLE


def remove_from_title(procedure: Procedure, steps: list[Action]) -> Procedure:
    """Remove the names of `steps` from a title that lists the procedure's writes."""
    names = {tuple(split_identifier(name)) for step in steps for name in step.name.split(", ")}
    title = ", ".join(part for part in procedure.title.split(", ") if tuple(split_words(part)) not in names)
    if title.partition(" ")[0].rstrip(",").isalpha():  # a path keeps its case
        title = title[0].upper() + title[1:]
    return replace(procedure, title=title or procedure.title)


def _is_destructive_command(step: Action) -> bool:
    scripts = [value for value in step.args.values() if isinstance(value, str) and step.language == "shell"]
    return (step.needs_consent and bool(step.calls)) or any(
        destructive_commands.is_destructive(command)
        for script in scripts
        for command in classify_script(PLACEHOLDER.sub("value", script)).commands
    )


def _extract_step_terms(step: Action, procedure: Procedure) -> _StepTerms:
    words = split_identifier(step.name)
    if step.language == "shell":
        command = " ".join(value for value in step.args.values() if isinstance(value, str))[:_MAX_COMMAND_LENGTH]
        # An option only modifies the command: `git push --follow-tags` does not create a tag.
        arguments = (token for token in PLACEHOLDER.sub("", command).split() if token[0] != "-" and "=" not in token)
        words += split_identifier(" ".join(arguments))
    verbs = [verb for name in step.name.split(", ") if (verb := find_tool_verb(name))]
    actions = get_name_actions(step.name)
    name_stems = get_content_stems(words)
    verb_stems = {verb.stem for verb in verbs} | {get_stem(word) for word in words if get_word_actions(word) & actions}
    context = [f"{slot.description} {slot.origin.path}" for slot in procedure.slots if slot.name in step.slots]
    context_stems = get_content_stems(split_identifier(" ".join([*context, step.trigger])))
    return _StepTerms(actions, name_stems, name_stems - verb_stems, context_stems)

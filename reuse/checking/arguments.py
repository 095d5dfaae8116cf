"""Finds stale and ungrounded values in the arguments of a call."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from memory.consolidation.merge import CompiledMemory
from memory.procedure import PLACEHOLDER, Slot
from reuse.checking.observed_values import ObservedValues
from reuse.checking.parameters import list_parameters
from reuse.checking.schemas import Problem
from reuse.feedback.step_matching import matches_call, unwrap_arguments, unwrap_step_arguments
from reuse.schemas import Note
from trajectories.analysis.call_classifier import classify_call
from trajectories.analysis.identifiers import is_identifier, is_identifier_token
from trajectories.analysis.json_values import iter_leaves
from trajectories.analysis.language.values import classify_value, find_values
from trajectories.analysis.language.words import (
    contains_whole_value,
    get_content_stems,
    has_only_dictionary_words,
    make_word_set,
    normalize_text,
    split_identifier,
    split_words,
)
from trajectories.formats import TooLargeError
from trajectories.run import Call

_MAX_VALUES = 20_000
_MAX_CHARACTERS = 1_000_000
_MIN_PROSE_WORDS = 6
# A memory stores only this prefix of a long value.
_STORED_PREFIX_LENGTH = 200
_ELEMENT_ID = re.compile(r"[a-zA-Z]{0,3}\d{1,7}")
_ELEMENT_PARAMETERS = make_word_set("bid ref uid element")
_SMALL_NUMBER = re.compile(r"[0-9]{1,3}(?:\.[0-9])?")
_ID_PARAMETERS = make_word_set("id ids uuid sku iban")
_CODE_PARAMETERS = make_word_set("command cmd code script sql expression keystrokes")
# An agent classifies the request to fill these, so the user need not have said their value.
_ENUM_PARAMETERS = make_word_set("reason category priority severity")
_CODE_SYNTAX = re.compile(r"\w\(|[{};|=]|\s--?[a-z]")


class UngroundedValue(NamedTuple):
    """An argument value that the run has not observed."""

    param: str
    text: str
    # False for a value embedded in a longer text, such as a command.
    is_whole_value: bool


# Returns the subset of the values that occur in the note's source runs.
SourceValueFinder = Callable[[Sequence[UngroundedValue]], set[UngroundedValue]]


class ArgumentChecker:
    def __init__(
        self,
        call: Call,
        observed: ObservedValues,
        note: Note | None,
        sources: Sequence[CompiledMemory],
        find_source_values: SourceValueFinder,
    ) -> None:
        self.call = call
        # An operation's name is not instance data, so the argument that selects it is left out.
        self.args = unwrap_arguments(call)
        self.observed = observed
        self.note = note
        self.sources = sources
        self.find_source_values = find_source_values
        self.steps = note.workflow if note else []
        self.bindings = {binding.name: binding.origin for binding in note.bindings} if note else {}

    def find_problems(self) -> list[Problem]:
        """Raises TooLargeError if the call has too many values or characters to check them all."""
        if classify_call(self.call) == "scratch" or not (values := list(self._iter_ungrounded_values())):
            return []
        source_values = self.find_source_values(values) | {
            value for value in values if self._get_source_slots(value.text)
        }
        problems: dict[str, Problem] = {}
        for value in sorted(values, key=lambda value: value not in source_values):
            if value.param not in problems and (problem := self._check_value(value, value in source_values)):
                problems[value.param] = problem
        return list(problems.values())

    @cached_property
    def _slots_by_source_value(self) -> dict[str, list[Slot]]:
        """The slots of the source memories, keyed by each normalized source value."""
        slots: dict[str, list[Slot]] = {}
        for slot in (slot for source in self.sources for slot in source.procedure.slots):
            for text in slot.source_values:
                slots.setdefault(normalize_text(text[:_STORED_PREFIX_LENGTH]), []).append(slot)
        return slots

    @cached_property
    def _task_params(self) -> set[str]:
        """The parameters for which the note has a value from the current task."""
        return {parameter.name for parameter in list_parameters(self.call, self.note, []) if parameter.task_values}

    def _get_source_slots(self, text: str) -> list[Slot]:
        return self._slots_by_source_value.get(normalize_text(text[:_STORED_PREFIX_LENGTH]), [])

    def _iter_ungrounded_values(self) -> Iterator[UngroundedValue]:
        arguments = ((param, leaf) for param, value in self.args.items() for leaf in iter_leaves(value))
        texts = dict.fromkeys((param, str(leaf)) for param, leaf in arguments if not isinstance(leaf, bool))
        if (length := sum(len(text) for _, text in texts)) > _MAX_CHARACTERS:
            raise TooLargeError(f"`call.args` has {length:,} characters; the limit is {_MAX_CHARACTERS:,}.")
        value_count = len(texts)
        _enforce_value_limit(value_count)
        for param, text in texts:
            if self._is_element_id(param, text):
                if self.observed.page and not any(f"[{ref}{text}]" in self.observed.page.text for ref in ("", "ref=")):
                    yield UngroundedValue(param, text, True)
            elif not self.observed.contains_value(text):
                yield UngroundedValue(param, text, True)
                parts = self._find_embedded_values(text)
                value_count += len(parts)
                _enforce_value_limit(value_count)
                yield from (
                    UngroundedValue(param, part, False) for part in parts if not self.observed.contains_value(part)
                )

    def _find_embedded_values(self, text: str) -> list[str]:
        normalized = normalize_text(text)
        source_values = [
            source_value
            for source_value in self._slots_by_source_value
            if len(source_value) > 3 and source_value != normalized and contains_whole_value(normalized, source_value)
        ]
        parsed_values = [value.text for value in find_values(text)]
        # An id may be embedded in a URL or a quotation, which is parsed as a single value.
        pieces = [
            piece for value in parsed_values for piece in re.split(r"[\s/?&=,:'\"{}\[\]]+", value) if len(piece) > 3
        ]
        parts = dict.fromkeys([*source_values, *parsed_values, *filter(is_identifier, pieces)])
        return [part for part in parts if part != text]

    def _is_element_id(self, param: str, text: str) -> bool:
        if not _ELEMENT_ID.fullmatch(text) or not (page := self.observed.page):
            return False
        is_element_parameter = not _ELEMENT_PARAMETERS.isdisjoint(split_identifier(param)) or param == "id"
        return is_element_parameter or (param == "index" and "]<" in page.text)

    def _check_value(self, value: UngroundedValue, is_source_value: bool) -> Problem | None:
        param, text = value.param, value.text
        if value.is_whole_value and self._is_element_id(param, text):
            message = f"`{param}` names no element of the current page. Find the control there and use its id."
            return Problem("stale" if is_source_value else "ungrounded", param, message)
        if any(name in self.bindings for name in PLACEHOLDER.findall(text)):
            return Problem(
                "ungrounded", param, f"`{param}` still holds the note's placeholder. {self._build_advice(param)}"
            )
        if (
            is_source_value
            and self._is_run_specific(value)
            and not self._is_allowed(text)
            and not self._is_paraphrase(value)
        ):
            message = f"`{param}` holds a value from an earlier run, which nothing in this run has shown."
            return Problem("stale", param, f"{message} {self._build_advice(param)}")
        if _is_record_identifier(value) and not self._is_allowed(text):
            message = f"`{param}` holds an identifier that neither the user nor any result has given."
            return Problem("ungrounded", param, f"{message} {self._build_advice(param)}")
        return None

    def _is_allowed(self, text: str) -> bool:
        """Whether `text` occurs in the note's own arguments or in the tool vocabulary."""
        normalized = normalize_text(text)
        note_arguments = (
            PLACEHOLDER.sub(" ", normalize_text(str(leaf))) for step in self.steps for leaf in iter_leaves(step.args)
        )
        vocabulary = (normalize_text(word) for source in self.sources for word in source.vocabulary)
        return (
            any(contains_whole_value(argument, normalized) for argument in note_arguments) or normalized in vocabulary
        )

    def _is_paraphrase(self, value: UngroundedValue) -> bool:
        """Whether `value` is an enum option where the user named none, or restates the user's words or a name."""
        text = value.text
        if is_identifier(text) or len(text) > _STORED_PREFIX_LENGTH:
            return False
        options = {option for slot in self._get_source_slots(text) if text in slot.options for option in slot.options}
        if options:
            user_text = normalize_text("\n".join(turn.text for turn in self.observed.turns))
            return not any(contains_whole_value(user_text, normalize_text(option)) for option in options)
        if has_only_dictionary_words(text) and text.islower():
            if not _ENUM_PARAMETERS.isdisjoint(split_identifier(value.param)) and value.param not in self._task_params:
                return True
            stems = get_content_stems(split_words(text))
            texts = (part for turn in self.observed.turns for part in (turn.text, turn.accepted_proposal))
            return bool(stems) and any(stems <= get_content_stems(split_words(part)) for part in texts)
        name = text.partition(",")[0]
        initials = "".join(word[0] for word in name.split() if word.istitle())
        short_forms = ([name] if name != text and " " in name else []) + ([initials] if len(initials) > 2 else [])
        return any(contains_whole_value(turn.text, form) for turn in self.observed.turns for form in short_forms)

    def _is_run_specific(self, value: UngroundedValue) -> bool:
        """Whether an agent is unlikely to produce `value` independently, unlike a command or a page size."""
        param, text, is_whole_value = value
        origins = {slot.origin.kind for slot in self._get_source_slots(text)} - {"agent"}
        if _SMALL_NUMBER.fullmatch(text):
            if not is_whole_value:
                return False
            if _is_id_parameter(param) or (origins and param in self._task_params):
                return True
            is_given = bool(origins & {"task", "user"})
            return (is_given or (bool(origins) and float(text) > 1)) and classify_call(self.call) == "effect"
        kind = classify_value(text)
        is_search_text = " " in text and kind == "phrase" and classify_call(self.call) == "read"
        if is_search_text and not origins & {"task", "user"} and not is_identifier(text):
            return False
        if not is_whole_value:
            is_distinctive = not has_only_dictionary_words(text) or " " in text
            if origins and is_distinctive:
                return True
            return kind != "phrase" and is_identifier(text)
        if origins:
            return True
        is_code_parameter = not _CODE_PARAMETERS.isdisjoint(split_identifier(param))
        if is_code_parameter or (kind == "phrase" and _CODE_SYNTAX.search(text)):
            return False
        if is_identifier(text) or kind == "url" or self._is_bound(param):
            return True
        if kind == "name":
            return " " in text or (text.istitle() and not has_only_dictionary_words(text))
        return len(text.split()) >= _MIN_PROSE_WORDS or (len(text) > 4 and any(map(str.isdigit, text)))

    def _is_bound(self, param: str) -> bool:
        """Whether the source runs took `param` from the task, the user or a tool result."""
        for source in self.sources:
            bound_slots = {slot.name for slot in source.procedure.slots if slot.origin.kind in ("task", "user", "step")}
            for step in source.procedure.steps + source.variants:
                slot = PLACEHOLDER.fullmatch(str(unwrap_step_arguments(step).get(param)))
                if slot and slot[1] in bound_slots and matches_call(step, self.call):
                    return True
        return False

    def _build_advice(self, param: str) -> str:
        templates = [
            str(unwrap_step_arguments(step).get(param)) for step in self.steps if matches_call(step, self.call)
        ]
        names = {name for template in templates for name in PLACEHOLDER.findall(template)} or {param}
        origin = self.bindings.get(names.pop()) if len(names) == 1 else None
        if origin and origin.kind == "step" and origin.tool:
            source = origin.operation or origin.tool
            return f"Take it from the result of {source}{f', at {origin.path}' if origin.path else ''}."
        if origin and origin.kind in ("task", "user"):
            return "Use what the user gave, and ask if they have not said."
        return "Take it from the task or from a result of this run, looking it up first if need be."


def _enforce_value_limit(value_count: int) -> None:
    if value_count > _MAX_VALUES:
        raise TooLargeError(f"`call.args` has more than {_MAX_VALUES:,} distinct values, counting those inside text.")


def _is_id_parameter(param: str) -> bool:
    return not _ID_PARAMETERS.isdisjoint(split_identifier(param)[-1:])


def _is_record_identifier(value: UngroundedValue) -> bool:
    param, text, is_whole_value = value
    kind = classify_value(text)
    if not is_whole_value or kind == "date":
        return False
    if kind == "email":
        return True
    if not is_identifier_token(text):
        return False
    # A bare number may be a computed amount, and a lower-case code may be a name that the agent generated.
    return _is_id_parameter(param) or (kind == "code" and not text.islower())

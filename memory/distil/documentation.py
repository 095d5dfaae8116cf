"""Extracts names, options and formats from the documentation that a run read. Its prose is untrusted and unused.

A result is documentation if its call took no instance data, and it describes an operation that the run then called.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from memory.distil.api.unwrapped_run import UnwrappedRun
from memory.distil.origins import ValueTracer
from memory.distil.output_masking import MASK
from memory.distil.provenance import iter_properties
from trajectories.analysis.identifiers import is_identifier
from trajectories.analysis.language.clauses import find_tool_verb
from trajectories.analysis.language.words import get_content_stems, is_dictionary_word, split_identifier
from trajectories.analysis.operations import decode_arguments

_MAX_DOCUMENT_LENGTH = 20_000
_MAX_DOCUMENTS = 40
_MAX_CANDIDATES = 100
_MAX_INTRODUCTION_LINES = 3
_MAX_OPTIONS = 12
_MAX_PARAMETERS = 20
_MAX_QUERY_WORDS = 30
_MAX_NAME_WORDS = 8
# Jargon is rare among documented names, whereas a list of people or places is mostly outside the dictionary.
_MAX_RARE_WORD_RATIO = 0.2
_PERSON_KEYS = ("name", "address")
_MAX_OTHER_OPERATIONS = 3
_OPERATION_NAME = re.compile(r"(?<!['\"\w])[a-z]{2,20}(?:_[a-z0-9]{1,20}){1,8}(?!\w)")
_PARAMETER_LINE = re.compile(r"[ \t]*[-*] +`?([a-z]\w{0,47})`?(?: \(|: )(.{0,600})")
_OPTION = r"[A-Za-z][\w-]{0,39}"
_QUOTED_OPTION = re.compile(rf"(?<!\w)['\"`]({_OPTION})['\"`]")
_OPTION_LIST = re.compile(rf"(?::|one of) ((?:{_OPTION}(?:,? or |, | ?\| ?)){{1,{_MAX_OPTIONS}}}{_OPTION})\.?\s*$")
_OPTION_SEPARATOR = re.compile(r",? or |, | ?\| ?")
_DATE_FORMAT = re.compile(r"\b(?:YYYY|MM|DD)(?:[/.-](?:YYYY|YY|MM|DD)){1,2}\b")
_QUERY = re.compile(r"[A-Za-z][A-Za-z ,:()/?-]{2,100}")
_MASK_RUN = re.compile(rf"{MASK}(?: {MASK})+")
_QUERY_WORD = re.compile(r"\w+")


class ParameterDocumentation(NamedTuple):
    options: list[str]
    date_format: str
    is_optional: bool


class Documentation:
    def __init__(self, unwrapped: UnwrappedRun, tracer: ValueTracer) -> None:
        self._tracer, self._calls = tracer, dict(unwrapped.run.iter_calls())
        write_names = {call.tool for number, call in self._calls.items() if unwrapped.call_kinds[number] == "effect"}
        self._topics = [unwrapped.run.task, *write_names]
        self._parameters_by_tool = {call.tool: call.args.keys() for call in self._calls.values()}
        self._called_names = {call.tool for call in [*self._calls.values(), *unwrapped.original_calls.values()]}
        self._dispatched_names = {item.name for item in unwrapped.operations.values() if item.kind == "tool"}
        self._setup_steps = {unwrapped.get_setup_target(number): number for number in unwrapped.setup_steps}
        searches = [
            number
            for number, call in self._calls.items()
            if unwrapped.call_kinds[number] == "read" and not call.error and _is_search_query([*call.args.values()])
            if all(map(tracer.provenance.is_parameter, call.args))
        ][:_MAX_DOCUMENTS]
        # The searches whose result names a tool that the run called, and all searches with the same tools.
        self.procedure_steps = [number for number in searches if self._names_called_tool(number)]
        search_tools = {self._calls[number].tool for number in self.procedure_steps}
        self.search_steps = [number for number in searches if self._calls[number].tool in search_tools]
        self._parameters: dict[str, dict[str, ParameterDocumentation]] = {}

    def get_parameters(self, operation: str) -> dict[str, ParameterDocumentation]:
        """Return the parameters of `operation`, from its set-up call's result or else from a document."""
        if operation not in self._parameters:
            sections = [self._get_text(self._setup_steps.get(operation, 0))] + [
                section for number in self.search_steps for section in self._get_text(number).split(operation)[1:6]
            ]
            self._tracer.budget.spend(characters=_MAX_DOCUMENT_LENGTH * len(self.search_steps))
            parsed = (self._parse_parameters(section, is_complete=not index) for index, section in enumerate(sections))
            self._parameters[operation] = next(filter(None, parsed), {})
        return self._parameters[operation]

    def list_queries(self) -> list[str]:
        """Return the queries that found a document about a called tool, without words that may be instance data."""
        # A document that names more of the called tools is closer to the job.
        ranked = sorted(self.procedure_steps, key=lambda number: -len(self._called_names & self._find_names(number)))
        queries = (self._mask_query(str(*self._calls[number].args.values())) for number in ranked)
        return list(dict.fromkeys(filter(None, queries)))

    def list_other_operations(self) -> list[str]:
        """Return the dispatched tools that the run did not call, that a document names, and that fit its topic."""
        topic_stems = get_content_stems(word for text in self._topics for word in split_identifier(text[:2_000]))
        candidates = dict.fromkeys(
            name
            for number in self.search_steps
            for name in _OPERATION_NAME.findall(self._get_text(number))
            if self._dispatched_names and name not in self._called_names
        )
        return [
            name
            for name in list(candidates)[:_MAX_CANDIDATES]
            if len(topic_stems & get_content_stems(split_identifier(name))) > 1
            if self._is_operation(name)
        ][:_MAX_OTHER_OPERATIONS]

    def _is_operation(self, name: str) -> bool:
        words = [word for word in name.split("_") if not word.isdigit()]
        # A number is part of a tool's name only where the called tools have one too.
        has_same_shape = any(other[-1].isdigit() == name[-1].isdigit() for other in self._dispatched_names)
        if not has_same_shape or not find_tool_verb(name) or not self._are_safe_names([" ".join(words)]):
            return False
        if self._tracer.provenance.is_parameter(name):
            return False
        mention = re.compile(rf"{name}`?(?: tool\b|\()|(?:[Uu]se|[Uu]sing|[Cc]all|[Tt]ool:?) (?:the )?`?{name}\b")
        return any(mention.search(self._get_text(number)) for number in self.search_steps)

    def _get_text(self, step_number: int) -> str:
        call = self._calls.get(step_number)
        return (call.result or "")[:_MAX_DOCUMENT_LENGTH] if call and not call.error else ""

    def _find_names(self, step_number: int) -> set[str]:
        return set(_OPERATION_NAME.findall(self._get_text(step_number))) - {self._calls[step_number].tool}

    def _names_called_tool(self, step_number: int) -> bool:
        names = self._find_names(step_number)
        # A message can name a tool too. Documentation also names its parameter, or is how the agent found the tool.
        return any(
            name in self._dispatched_names or not names.isdisjoint(self._parameters_by_tool.get(name, ()))
            for name in names
        )

    def _parse_parameters(self, text: str, *, is_complete: bool) -> dict[str, ParameterDocumentation]:
        """Parse a JSON Schema or a bulleted list. Unless `is_complete`, the list must start within a few lines."""
        if is_complete and (schema := decode_arguments(text)):
            entries = [(name, *_describe_property(item)) for name, item in iter_properties(schema)]
        else:
            entries = [(name, line, _find_options(line)) for name, line in _iter_parameter_lines(text, is_complete)]
        return {
            name: ParameterDocumentation(
                options if len(options) <= _MAX_OPTIONS and self._are_safe_names(options) else [],
                match[0] if (match := _DATE_FORMAT.search(line)) else "",
                "optional" in line[:40],
            )
            for name, line, options in entries[:_MAX_PARAMETERS]
            if self._are_safe_names([name])
        }

    def _are_safe_names(self, names: list[str]) -> bool:
        """Documentation can be generated for one user, so `names` must be common words that are not that user's."""
        provenance = self._tracer.provenance
        word_lists = [split_identifier(name) for name in names]
        if any(map(is_identifier, names)) or not all(0 < len(words) <= _MAX_NAME_WORDS for words in word_lists):
            return False
        unproven = [words for words in word_lists if not all(map(provenance.is_environment_word, words))]
        if any(self._instance_words.issuperset(words) for words in unproven):
            return False
        words = [word for words in unproven for word in words if not provenance.is_environment_word(word)]
        if any(word in self._person_words or provenance.is_subject_word(word) for word in words):
            return False
        rare_count = sum(not is_dictionary_word(word) for word in words)
        return rare_count <= _MAX_RARE_WORD_RATIO * sum(map(len, word_lists))

    def _mask_query(self, query: str) -> str:
        """Keep only environment words. A result often echoes its query, so it proves nothing about the others."""
        provenance = self._tracer.provenance
        masked = _QUERY_WORD.sub(lambda word: word[0] if provenance.is_environment_text(word[0]) else MASK, query)
        is_informative = len(get_content_stems(split_identifier(masked))) > max(1, masked.count(MASK))
        return _MASK_RUN.sub(MASK, masked) if is_informative and _QUERY.fullmatch(query) else ""

    @cached_property
    def _instance_words(self) -> set[str]:
        """The words of the values in the user's turns, and of the names in records."""
        spans = (span for source in self._tracer.sources if source.is_user_text for span in source.parse.values)
        return self._person_words.union(*(split_identifier(span.text) for span in spans))

    @cached_property
    def _person_words(self) -> set[str]:
        """The words of the names and addresses in records, and of the user's email addresses."""
        documents = {*self.search_steps, *self._setup_steps.values()}
        texts: set[str] = set()
        for source in self._tracer.sources:
            if source.is_user_text:
                texts.update(span.text for span in source.parse.values if span.kind == "email")
            elif source.step_number not in documents:
                texts.update(field.text[:80] for field in source.fields if field.key.lower().endswith(_PERSON_KEYS))
        return {word for text in texts for word in split_identifier(text)}


def _is_search_query(values: list[Any]) -> bool:
    text = values[0] if len(values) == 1 and isinstance(values[0], str) else ""
    return 1 < len(text.split()) <= _MAX_QUERY_WORDS and not is_identifier(text)


def _iter_parameter_lines(text: str, is_complete: bool) -> Iterator[tuple[str, str]]:
    has_started = False
    for index, line in enumerate(filter(str.strip, text.splitlines())):
        if match := _PARAMETER_LINE.match(line):
            has_started = True
            yield match[1], match[2]
        # A list after another tool's name is that tool's.
        elif has_started or not (is_complete or (index < _MAX_INTRODUCTION_LINES and not _OPERATION_NAME.search(line))):
            return


def _find_options(line: str) -> list[str]:
    quoted = list(dict.fromkeys(_QUOTED_OPTION.findall(line)))
    if len(quoted) > 1:
        return quoted
    return _OPTION_SEPARATOR.split(match[1]) if (match := _OPTION_LIST.search(line)) else []


def _describe_property(schema: dict[str, Any]) -> tuple[str, list[str]]:
    description, enum = str(schema.get("description", ""))[:600], schema.get("enum")
    return description, list(map(str, enum)) if isinstance(enum, list) else _find_options(description)

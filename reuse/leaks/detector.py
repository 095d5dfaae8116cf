"""The final leak check on a note. It is independent of the writer that produced the note."""

import base64
import copy
import html
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self
from urllib.parse import unquote_plus

import msgspec

from memory.consolidation.merge import CompiledMemory
from memory.distil.output_masking import MASK
from reuse.schemas import Line, Note, ParsedQuery
from trajectories.analysis.identifiers import find_identifiers, is_identifier
from trajectories.analysis.json_values import iter_leaves, map_strings
from trajectories.analysis.language.values import find_values
from trajectories.analysis.language.words import (
    FUNCTION_WORDS,
    WORD,
    contains_whole_value,
    is_dictionary_word,
    normalize_text,
    split_words,
)
from trajectories.formats.marker import NOTE_OPENING_END, find_recall_id
from trajectories.run import Call

# With fewer, a year would be an identifier.
_MIN_IDENTIFIER_DIGITS = 5
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{6,400}")
# This many consecutive words of a source task count as a quotation.
_MIN_QUOTATION_WORDS = 6
# Trodden's own ids and counts. Where they are rendered, they are checked as part of `text`.
_METADATA_FIELDS = frozenset({"evidence", "recall_id", "run_count"})


class LeakDetector:
    """Finds the normalized `source_values` in a text. Values in `request_text` or `vocabulary` are allowed."""

    def __init__(self, source_values: Iterable[str], request_text: str, vocabulary: Iterable[str]) -> None:
        self.source_values = source_values
        self.request_text = normalize_text(request_text)
        self.vocabulary = normalize_text("\n".join(vocabulary))

    @classmethod
    def from_memory(cls, compiled: CompiledMemory) -> Self:
        """For text that any task may receive, so no request allows a value."""
        return cls(compiled.source_values, "", compiled.vocabulary)

    @classmethod
    def from_request(
        cls, parsed_query: ParsedQuery, memories: Sequence[CompiledMemory], hints: Sequence[Line] = ()
    ) -> Self:
        """For a note written from `memories`. `hints` have already been checked, so their text is allowed."""
        steps = [
            f"{step.args} {step.result}" if isinstance(step, Call) else step.text
            for step in parsed_query.previous_steps
        ]
        return cls(
            source_values=[value for compiled in memories for value in compiled.source_values],
            request_text="\n".join([parsed_query.task, parsed_query.observation, *steps]),
            vocabulary=[name for compiled in memories for name in compiled.vocabulary] + [hint.text for hint in hints],
        )

    def with_source_values(self, source_values: Iterable[str]) -> Self:
        """Return a copy with the same allow-list that detects the normalized `source_values` instead."""
        detector = copy.copy(self)
        detector.source_values = list(source_values)
        return detector

    def find_in_note(self, note: Note) -> list[str]:
        return self.find_in_text("\n".join(dict.fromkeys(_iter_strings(msgspec.to_builtins(note)))))

    def find_in_text(self, text: str) -> list[str]:
        """Return the normalized source values and identifiers in `text`, under any common encoding."""
        text = text.replace(find_recall_id(text) or NOTE_OPENING_END, "")
        decoded = normalize_text("\n".join(dict.fromkeys(_iter_decodings(text))))
        matches = [
            value
            for value in self.source_values
            if value in decoded and _is_distinctive(value) and contains_whole_value(decoded, value)
        ]
        identifiers = find_identifiers(normalize_text(text), min_digits=_MIN_IDENTIFIER_DIGITS, include_fractions=True)
        matches += [identifier.removeprefix("#") for identifier in identifiers]
        return [value for value in dict.fromkeys(matches) if not self._is_allowed(value)]

    def find_in_authored_text(self, text: str) -> list[str]:
        """For an edit or a rule, which every task receives: also return each identifier, even an allowed one."""
        identifiers = [normalize_text(value.text) for value in find_values(text) if is_identifier(value.text)]
        return list(dict.fromkeys([*self.find_in_text(text), *identifiers]))

    def find_in_arguments(self, values: Iterable[str]) -> list[str]:
        """Return the source values among `values`. As an argument, even a common word or a small number is stale."""
        reused = sorted(set(map(normalize_text, values)).intersection(self.source_values))
        return [value for value in reused if not self._is_allowed_argument(value)]

    def find_quotations(self, text: str, source_task: str) -> list[str]:
        """Return the word sequences that `text` shares with `source_task` and not with the request."""
        text_words = split_words(text)
        source, request = (f" {' '.join(split_words(task))} " for task in (source_task, self.request_text))
        starts = range(len(text_words) - _MIN_QUOTATION_WORDS + 1)
        sequences = (" ".join(text_words[start : start + _MIN_QUOTATION_WORDS]) for start in starts)
        return [sequence for sequence in sequences if f" {sequence} " in source and f" {sequence} " not in request]

    def mask_leaks(self, note: Note) -> Note:
        """Return `note` with each leak masked. Encoded leaks remain, so the caller must check the result again."""
        leaks = sorted(self.find_in_note(note), key=len, reverse=True)
        if not leaks:
            return note
        pattern = re.compile("|".join(rf"(?<![^\W_]){re.escape(leak)}(?![^\W_])" for leak in leaks), re.IGNORECASE)
        unmasked = dict.fromkeys(("evidence", "kind"), lambda value: value)
        masked = map_strings(msgspec.to_builtins(note), lambda text: pattern.sub(MASK, text), overrides=unmasked)
        return msgspec.convert(masked, Note)

    def _is_allowed(self, value: str) -> bool:
        return contains_whole_value(self.request_text, value.lstrip("#")) or contains_whole_value(
            self.vocabulary, value
        )

    def _is_allowed_argument(self, value: str) -> bool:
        # "W5550123" in the request allows "#W5550123", but the word "general" does not allow "#general".
        if _is_distinctive(value.lstrip("#")):
            return self._is_allowed(value)
        return contains_whole_value(self.request_text, value) or contains_whole_value(self.vocabulary, value)


def _is_distinctive(value: str) -> bool:
    """False for a single common word or a small number, such as a step number, which occur in notes by chance."""
    value_words = WORD.findall(value)
    if len(value_words) == 1 and value_words[0] == value:
        is_small_number = value.isdigit() and len(value) < 3
        is_short_ascii = value.isascii() and len(value) < 3
        return not (is_small_number or is_short_ascii or is_dictionary_word(value))
    return len(value) > 2 and bool(value_words) and not FUNCTION_WORDS.issuperset(value_words)


def _iter_strings(value: Any) -> Iterator[str]:
    """Yield the strings in `value`. Keys are included only under "args" and "value"; others are schema field names."""
    if isinstance(value, dict):
        for field_name, item in value.items():
            if field_name in ("args", "value"):
                yield from map(str, iter_leaves(item, include_key=lambda key: True))
            elif field_name not in _METADATA_FIELDS:
                yield from _iter_strings(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_strings(item)
    elif value is not None:
        yield str(value)


def _iter_decodings(text: str) -> Iterator[str]:
    """Yield `text` and its decodings from Unicode escapes, URL encoding, HTML entities and base64."""
    yield text
    yield html.unescape(unquote_plus(_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)))
    tokens = _BASE64.findall(text)
    pieces = [piece for token in tokens for piece in token.split("/") if len(piece) > 5]
    for token in {*tokens, *pieces}:
        if not token.islower() and len(token) % 4 != 1:
            yield base64.b64decode(f"{token}==", altchars=b"-_").decode(errors="ignore")

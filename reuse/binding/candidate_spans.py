"""Finds the spans of a task that could be a slot's new value."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from memory.distil.result_fields import parse_result_fields
from memory.procedure import Slot, ValueContext
from trajectories.analysis.identifiers import is_identifier
from trajectories.analysis.language.clauses import ParsedText, WordToken
from trajectories.analysis.language.values import ValueKind, ValueSpan, classify_value, find_values
from trajectories.analysis.language.words import (
    FUNCTION_WORDS,
    find_whole_value,
    get_content_stems,
    get_stem,
    is_dictionary_word,
    normalize_text,
    split_words,
)

_MAX_SPAN_WORDS = 14
_CERTAIN_SUPPORT = 4.0
_AFTER_COLON = re.compile(r"(?<!\d): ((?:[^\s:\"]+ ){2,30}?[^\s:\"]+?[.!?]?)(?=$| (?<=[.!?] )[A-Z])")
_LIST_SEPARATOR = re.compile(r",? (?:and|&) |, |[、，和]| и ")
_CLAUSE_BOUNDARY = re.compile(r"[.!?;:()\n，。](?:\s|$)|[，。]")
_ADJACENT_VALUE_SEPARATOR = re.compile(r",? #?")


class CandidateSpan(NamedTuple):
    start: int
    end: int
    kind: ValueKind
    # More than one item if the span is a list.
    items: tuple[str, ...]
    # A score bonus, in addition to the scores of its kind and context.
    support: float = 0.0
    in_record: bool = False

    @property
    def is_certain(self) -> bool:
        return self.support >= _CERTAIN_SUPPORT


def find_value_spans(request: ParsedText) -> list[CandidateSpan]:
    spans: list[CandidateSpan] = []
    for value in request.values:
        if value.kind == "list":
            items = tuple(field.text for field in parse_result_fields(value.text))
            spans += [CandidateSpan(value.start, value.end, "list", items)] if items else []
        elif value.kind not in ("record", "secret"):
            start = _find_name_start(request, value)
            spans.append(CandidateSpan(start, value.end, value.kind, (request.text[start : value.end],)))
    after_colon = [
        CandidateSpan(*match.span(1), "quote", (match[1],), -0.4)
        for match in _AFTER_COLON.finditer(request.text[:2_000])
    ]
    return (
        spans + list(_find_list_spans(request.text, spans)) + [span for span in after_colon if _is_prose(request, span)]
    )


def _find_name_start(request: ParsedText, value: ValueSpan) -> int:
    """Return the start of `value`, extending a name to the clause's capitalized first word unless that is a verb."""
    for clause in request.clauses[:20] if value.kind == "name" else []:
        if len(clause.words) > 1 and clause.words[1].start == value.start == clause.words[0].end + 1:
            first = clause.words[0]
            is_verb = any(verb.stem == get_stem(first.text) for verb in clause.verbs)
            if (
                request.text[first.start].isupper()
                and is_dictionary_word(first.text)
                and first.text not in FUNCTION_WORDS
                and not is_verb
            ):
                return first.start
    return value.start


def _is_prose(request: ParsedText, span: CandidateSpan) -> bool:
    return all(value.kind == "name" for value in request.values if span.start <= value.start < span.end)


def _find_list_spans(text: str, single_spans: list[CandidateSpan]) -> Iterator[CandidateSpan]:
    """Yield a span for each sequence of `single_spans` of one kind joined by commas or "and"."""
    sequence: list[CandidateSpan] = []
    for span in [*single_spans, None]:
        separator = text[sequence[-1].end : span.start].strip("\"'“”") if sequence and span else ""
        if span and sequence and span.kind == sequence[-1].kind and _LIST_SEPARATOR.fullmatch(separator):
            sequence.append(span)
            continue
        # "Austin, TX" is one location, so names form a list only with a conjunction.
        if len(sequence) > 1 and (sequence[0].kind != "name" or text[sequence[-2].end : sequence[-1].start] != ", "):
            yield CandidateSpan(
                sequence[0].start, sequence[-1].end, sequence[0].kind, tuple(item.items[0] for item in sequence), 0.6
            )
        sequence = [span] if span else []


def find_record_spans(request: ParsedText) -> dict[tuple[str, ...], list[CandidateSpan]]:
    """Return a span for each field of each record in `request`, keyed by the words of the field's key."""
    spans: dict[tuple[str, ...], list[CandidateSpan]] = {}
    for value in (value for value in request.values if value.kind == "record"):
        for key, text in {
            tuple(split_words(field.key)): field.text for field in reversed(parse_result_fields(value.text))
        }.items():
            span = CandidateSpan(value.start, value.end, classify_value(text), (text,), _CERTAIN_SUPPORT + 2, True)
            spans.setdefault(key, []).append(span)
    return spans


def find_slot_spans(request: ParsedText, slot: Slot, contexts: Sequence[ValueContext]) -> Iterator[CandidateSpan]:
    """Yield the spans that are found only through the source values, contexts or description of `slot`."""
    description_stems = get_content_stems(split_words(slot.description))
    yield from _find_known_value_spans(request, slot)
    for context in contexts[:3]:
        if context.kind in ("phrase", "name", "quote") and not context.part and slot.origin.kind != "step":
            yield from _find_spans_by_context(request, context)
            yield from _find_spans_by_kind_sequence(request, context)
    if (
        contexts
        and contexts[0].kind in ("phrase", "quote", "name")
        and not contexts[0].part
        and slot.origin.kind == "task"
    ):
        yield from _find_adjacent_spans(
            request,
            description_stems | get_content_stems(contexts[0].after[:1]) | get_content_stems(contexts[0].before[-1:]),
            contexts[0],
        )


def _find_known_value_spans(request: ParsedText, slot: Slot) -> Iterator[CandidateSpan]:
    """Yield the options and recurring source phrases of `slot` that occur verbatim in `request`."""
    normalized = normalize_text(request.text)
    phrases = [text for text in slot.source_values if text.islower() and " " in text and slot.origin.kind != "step"]
    for text in dict.fromkeys([*slot.options, *slot.withheld_options, *slot.choices, *phrases]):
        spaced_text = normalize_text(text).replace("_", " ")
        if (
            len(text) > 2
            and text not in ("true", "false")
            and spaced_text not in FUNCTION_WORDS
            and not is_identifier(text)
        ):
            position = max(
                find_whole_value(normalized, normalize_text(text)), find_whole_value(normalized, spaced_text)
            )
            if position >= 0:
                yield CandidateSpan(
                    position, position + len(text), "phrase", (text,), _CERTAIN_SUPPORT + len(text) / 10
                )


def _build_span(request: ParsedText, span_words: Sequence[WordToken], support: float = 0.0) -> CandidateSpan:
    first, last = span_words[0], span_words[-1]
    start, end = first.value.start if first.value else first.start, last.value.end if last.value else last.end
    text = request.text[start:end]
    return CandidateSpan(
        start, end, first.value.kind if first.value and first.value.text == text else "phrase", (text,), support
    )


def _find_spans_by_context(request: ParsedText, context: ValueContext) -> Iterator[CandidateSpan]:
    """Yield the spans that are surrounded by the same words as the source value in `context`."""
    word_texts = tuple(word.text for word in request.words)
    start_indexes = (
        [index + 1 for index, text in enumerate(word_texts) if text == context.before[-1]] if context.before else [0]
    )
    for first in start_indexes[:8]:
        for last in range(first, min(len(word_texts), first + _MAX_SPAN_WORDS)):
            word = request.words[last]
            is_clause_end = last + 1 == len(word_texts) or _CLAUSE_BOUNDARY.search(
                request.text, word.end, request.words[last + 1].start + 1
            )
            if (word.value and word.value.kind in ("quote", "record")) or (
                is_clause_end
                and context.after
                and not word.value
                and word_texts[last + 1 : last + 2] != context.after[:1]
            ):
                break
            if (
                not is_clause_end
                and request.text[request.words[last + 1].start].isupper()
                and context.after[:1]
                and context.after[0] in FUNCTION_WORDS
            ):
                continue  # a capitalized "With" inside a title is not the delimiter "with"
            if word_texts[last + 1 : last + 2] == context.after[:1] or (is_clause_end and not context.after):
                # One matching function word per side can be coincidence. Require two consecutive words or a content
                # word.
                matches_before = word_texts[max(0, first - 2) : first] == context.before[-2:] or bool(
                    get_content_stems(context.before[-1:])
                )
                matches_after = word_texts[last + 1 : last + 3] == context.after[:2] or bool(
                    get_content_stems(context.after[:1])
                )
                if matches_before and (matches_after or len(context.before) > 1):
                    yield _add_final_punctuation(
                        request,
                        _build_span(request, request.words[first : last + 1], 1.9 if matches_after else 0.8),
                        context,
                    )
                break


def _add_final_punctuation(request: ParsedText, span: CandidateSpan, context: ValueContext) -> CandidateSpan:
    """Append the punctuation that follows `span` if the source value also ended in punctuation."""
    punctuation = request.text[span.end : span.end + 1]
    keeps_punctuation = context.text.endswith((".", "!", "?")) and punctuation in (".", "!", "?")
    return span._replace(items=(span.items[0] + punctuation,)) if keeps_punctuation else span


@lru_cache(maxsize=2_000)
def _get_kind_sequence(text: str) -> tuple[ValueKind, ...]:
    """Return ("number", "name") for "12 Elm Street", or () unless `text` consists only of values."""
    values = find_values(f"a {text}")
    has_only_values = len(split_words(text)) == sum(len(split_words(value.text)) for value in values)
    return tuple(value.kind for value in values) if has_only_values else ()


def _find_spans_by_kind_sequence(request: ParsedText, context: ValueContext) -> Iterator[CandidateSpan]:
    kinds = _get_kind_sequence(context.text)
    for index in range(len(request.values) - len(kinds) + 1 if len(kinds) > 1 else 0):
        sequence: list[ValueSpan] = request.values[index : index + len(kinds)]
        are_adjacent = all(
            _ADJACENT_VALUE_SEPARATOR.fullmatch(request.text, a.end, b.start)
            for a, b in zip(sequence, sequence[1:], strict=False)
        )
        text = request.text[sequence[0].start : sequence[-1].end]
        if (
            tuple(value.kind for value in sequence) == kinds
            and are_adjacent
            and text.count(",") == context.text.count(",")
        ):
            yield CandidateSpan(sequence[0].start, sequence[-1].end, "phrase", (text,), 2.5)


def _find_adjacent_spans(request: ParsedText, nouns: frozenset[str], context: ValueContext) -> Iterator[CandidateSpan]:
    """Yield a word that precedes one of `nouns` ("the design channel"), or a name with the words that follow it."""
    task_words = request.words
    # A product name, unlike a person's, may continue in lower case: "Aurora desk lamp".
    allows_trailing_words = context.text.count(" ") > 1 or (" " in context.text and not context.text.istitle())
    is_content_word = [not word.value and word.text not in FUNCTION_WORDS for word in task_words]
    is_followed_by_space = [
        request.text[a.end : b.start] == " " for a, b in zip(task_words, task_words[1:], strict=False)
    ] + [False]
    for index, word in enumerate(task_words):
        if (
            is_content_word[index]
            and is_followed_by_space[index]
            and get_stem(task_words[index + 1].text) in nouns
            and get_stem(word.text) not in nouns
        ):
            if (
                index
                and task_words[index - 1].text in ("the", "in", "to")
                and " " not in context.text
                and not context.text.istitle()
            ):
                yield _build_span(request, [word], 1.0)
        elif word.value and word.value.kind == "name" and word.value.end == word.end and allows_trailing_words:
            last = index
            while (
                last - index < 3
                and is_followed_by_space[last]
                and is_content_word[last + 1]
                and not task_words[last + 1].text.endswith("s")
            ):
                last += 1
            if last > index:
                yield _build_span(request, [word, task_words[last]], 1.1)

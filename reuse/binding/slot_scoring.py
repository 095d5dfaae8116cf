"""Scores each span of a task for a slot, by its kind, its value pattern and its context."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from typing import NamedTuple

from memory.procedure import Slot, ValueContext
from reuse.binding.candidate_spans import CandidateSpan, find_record_spans, find_slot_spans, find_value_spans
from trajectories.analysis.language import dates
from trajectories.analysis.language.clauses import ParsedText
from trajectories.analysis.language.months import MONTH_NAMES
from trajectories.analysis.language.values import ValueKind, classify_value, get_value_pattern
from trajectories.analysis.language.words import (
    FUNCTION_WORDS,
    get_content_stems,
    get_lemma,
    get_stem,
    make_word_set,
    split_words,
)

_MAX_CONTEXTS = 6
_MAX_SPANS = 200
_QUOTATION = re.compile(r'"[^"]*"|“[^“”]*”|«[^«»]*»')
# The score for a span of the same kind as the source value.
_KIND_SCORES: dict[ValueKind, float] = {
    "url": 3,
    "email": 3,
    "path": 2.5,
    "list": 2.5,
    "date": 2,
    "quote": 2,
    "phrase": 0.5,
}
_DEFAULT_KIND_SCORE = 1.5
# The source user gave this name only when asked, so a name in an opening message needs its context to match.
_LATER_NAME_SCORE = 0.4
_FREE_TEXT_KINDS = frozenset({"quote", "phrase", "name", "path", "code", "list"})
_ADDRESS_KINDS = frozenset({"url", "email", "path"})
_PREPOSITIONS = make_word_set("from to in at for with by until")
_OPPOSITE_PREPOSITIONS = ({"from", "to"}, {"from", "until"}, {"from", "into"})
_CALENDAR_WORDS = make_word_set("monday tuesday wednesday thursday friday saturday sunday") | {
    # "may" is a function word.
    name.lower()
    for name in MONTH_NAMES
    if name != "May"
}


class BindingOption(NamedTuple):
    score: float
    slot: Slot
    span: CandidateSpan
    items: tuple[str, ...]


class _SlotHistory:
    """Features of a slot's source values."""

    def __init__(self, slot: Slot, contexts: list[ValueContext]) -> None:
        self.patterns = set(map(get_value_pattern, slot.source_values))
        self.argument_kinds = {classify_value(text) for text in slot.source_values[:3]}
        self.kinds = {context.kind for context in contexts} or self.argument_kinds
        self.has_contexts = bool(contexts)
        self.has_name_parts = any(context.part for context in contexts)
        self.digit_counts = [len(text) for text in slot.source_values if text.lstrip("#").isdigit()]


class SlotScorer:
    def __init__(self, request: ParsedText) -> None:
        self.request = request
        self._word_starts = [word.start for word in request.words]
        self._excluded_ranges = [
            (clause.start, clause.end)
            for clause in request.clauses
            if clause.verbs and all(verb.negated for verb in clause.verbs)
        ]
        # A quotation with too many characters or lines is not parsed as a value. A part of it must not stand in for it.
        value_starts = [value.start for value in request.values]
        for match in _QUOTATION.finditer(request.text):
            index = bisect_right(value_starts, match.start() + 1) - 1
            if index < 0 or request.values[index].end < match.end() - 1:
                self._excluded_ranges.append(match.span())
        self._value_spans = find_value_spans(request)
        self._list_ranges = [(span.start, span.end) for span in self._value_spans if len(span.items) > 1]
        if len(self._value_spans) > _MAX_SPANS:  # a list then stands for its items
            self._value_spans = [span for span in self._value_spans if not self._is_list_item(span)]
        self._record_spans = find_record_spans(request)

    def score_options(
        self, slot: Slot, contexts: list[ValueContext], known_stems: Collection[str]
    ) -> list[BindingOption]:
        if len(self._value_spans) > _MAX_SPANS:
            return []  # the best of only some of the spans may be the wrong value
        if slot.origin.kind == "computed" or not (
            contexts or slot.source_values or slot.options or slot.withheld_options
        ):
            return []
        if (
            slot.value_context
            and is_composed(slot)
            and len(slot.source_values) == 1
            and _has_extra_words(slot.source_values[0], slot.value_context)
        ):
            return []
        contexts = contexts[:_MAX_CONTEXTS]
        history = _SlotHistory(slot, contexts)
        options = []
        record_spans = self._record_spans.get(tuple(split_words(slot.description)), [])
        for span in [*self._value_spans, *record_spans, *find_slot_spans(self.request, slot, contexts)]:
            if slot.is_list and self._is_list_item(span):
                continue  # binding one item of a list would silently drop the others
            value_score = 0.0 if span.is_certain else _score_value(span, slot, history)
            if (
                value_score is None
                or self._is_excluded(span, known_stems, history)
                or not (items := _normalize_items(span, slot, contexts))
            ):
                continue
            options.append(
                BindingOption(value_score + span.support + self._score_context(span, slot, contexts), slot, span, items)
            )
        return options

    def _is_list_item(self, span: CandidateSpan) -> bool:
        return len(span.items) == 1 and any(start <= span.start < end for start, end in self._list_ranges)

    def _is_excluded(self, span: CandidateSpan, known_stems: Collection[str], history: _SlotHistory) -> bool:
        if span.kind == "name" and not span.is_certain:
            name = span.items[0]
            is_initials = name.isupper() and len(name) < 4 and get_value_pattern(name) not in history.patterns
            if (
                is_initials
                or name.lower() in _CALENDAR_WORDS
                or all(word_stem in known_stems for word_stem in get_content_stems(split_words(name)))
            ):
                return True
        return any(start <= span.start < end for start, end in self._excluded_ranges)

    def _score_context(self, span: CandidateSpan, slot: Slot, contexts: list[ValueContext]) -> float:
        """Score how well the words around `span` match `contexts` or the description of `slot`."""
        first, last = bisect_left(self._word_starts, span.start), bisect_left(self._word_starts, span.end)
        before = [word.text for word in self.request.words[max(0, first - 4) : first]]
        after = [word.text for word in self.request.words[last : last + 3]]
        nearby_stems = get_content_stems([*before, *after[:2]])
        exact_score = max(
            (
                _score_shared_words(before[::-1], context.before[::-1]) + _score_shared_words(after, context.after)
                for context in contexts
            ),
            default=0,
        )
        shared_stem_count = max(
            (len(nearby_stems & get_content_stems([*context.before[-3:], *context.after[:2]])) for context in contexts),
            default=0,
        )
        is_named = bool(
            get_content_stems([*before[-3:], *after[:1]])
            & (get_content_stems(split_words(slot.description)) - {"id", "valu", "text"})
        )
        has_opposite_preposition = bool(contexts) and all(
            {*before[-1:], *context.before[-1:]} in _OPPOSITE_PREPOSITIONS for context in contexts
        )
        return min(exact_score, 4.0) + 0.6 * min(shared_stem_count, 2) + 0.9 * is_named - 1.5 * has_opposite_preposition


def _has_extra_words(text: str, context: ValueContext) -> bool:
    """Whether `text` adds words to the value in `context`, as a title does to a name. A bare name cannot replace it."""
    return (
        get_content_stems(split_words(text)) > get_content_stems(split_words(context.text))
        and classify_value(text) == "phrase"
    )


def _score_shared_words(task_words: Sequence[str], source_words: Sequence[str]) -> float:
    """Score the common prefix of the words, ordered outward from the value. Two empty sequences also match."""
    total = 0.6 if not task_words and not source_words else 0.0
    for task_word, source_word in zip(task_words, source_words, strict=False):
        if get_stem(task_word) != get_stem(source_word):
            break
        total += 0.6 if task_word in _PREPOSITIONS else 0.4 if task_word in FUNCTION_WORDS else 0.8
    return total


def _score_value(span: CandidateSpan, slot: Slot, history: _SlotHistory) -> float | None:
    """Score `span` by its kind and value pattern. Return None if it cannot be a value of `slot`."""
    text = span.items[0]
    without_hash = text.lstrip("#")
    if slot.numeric and classify_value(without_hash) != "number":
        return None
    has_same_pattern = not history.patterns.isdisjoint(
        {get_value_pattern(text), get_value_pattern(without_hash), get_value_pattern(f"#{without_hash}")}
    )
    looks_like_an_id = span.kind == "code" or (span.kind != "quote" and get_value_pattern(text).startswith("X"))
    has_distinctive_pattern = has_same_pattern and (
        looks_like_an_id or (without_hash.isdigit() and len(without_hash) > 3)
    )
    if slot.origin.kind in ("step", "observation", "agent"):
        # The source run read or generated this value, so only an unambiguous match may replace it.
        if has_distinctive_pattern:
            return 1.0 if without_hash.isdigit() else 3.0
        return 1.0 if history.has_contexts and span.kind in history.kinds & _ADDRESS_KINDS else None
    if without_hash.isdigit() and history.digit_counts and max(len(without_hash), *history.digit_counts) > 6:
        # A number of more than six digits is an id, and matches only another id.
        return 2.5 if min(len(without_hash), *history.digit_counts) > 6 else None
    kind = _find_common_kind(span, history)
    if kind == "code" and all(
        any(map(str.isalpha, source_value)) != any(map(str.isalpha, text)) for source_value in slot.source_values
    ):
        return None
    if kind == "name" and slot.origin.kind == "user" and not history.has_name_parts:
        return _LATER_NAME_SCORE
    if kind:
        has_other_pattern = kind == "code" and not has_same_pattern and len(slot.source_values) > 2
        return _KIND_SCORES.get(kind, _DEFAULT_KIND_SCORE) + 1.5 * has_distinctive_pattern - has_other_pattern
    if history.argument_kinds <= _ADDRESS_KINDS:
        return 2.0 if {span.kind, *history.argument_kinds} <= {"url", "path"} else None
    if span.kind in _FREE_TEXT_KINDS and history.kinds & _FREE_TEXT_KINDS - {"code"}:
        return 1.0 if span.kind in ("quote", "list") else 0.5
    return 0.5 if span.kind == "phrase" and span.support and history.kinds <= _FREE_TEXT_KINDS else None


def _find_common_kind(span: CandidateSpan, history: _SlotHistory) -> ValueKind | None:
    """Return the kind that `span` shares with the source values, in their task text or as arguments."""
    text = span.items[0]
    is_wrapped = span.kind in ("quote", "list")
    inner: ValueKind = classify_value(text) if is_wrapped else "number" if text.lstrip("#").isdigit() else span.kind
    if inner in history.argument_kinds - {"phrase", "name"}:
        return inner
    if is_wrapped and history.argument_kinds <= _ADDRESS_KINDS:
        return None
    return span.kind if span.kind in history.kinds else inner if inner in history.kinds - {"phrase"} else None


def is_composed(slot: Slot) -> bool:
    """Whether the source value was composed from the task's words, like a subject line, instead of copied."""
    source_words = (
        split_words(slot.source_values[0])
        if slot.source_values and slot.origin.kind == "task" and not get_slot_date_format(slot)
        else []
    )
    return bool(
        slot.value_context
        and len(source_words) > 2
        and " ".join(source_words) not in " ".join(split_words(slot.value_context.text))
    )


def get_slot_date_format(slot: Slot) -> str:
    """Return the date format shared by all source values of `slot`, or ""."""
    formats = set(map(dates.detect_date_format, slot.source_values))
    return formats.pop() if len(formats) == 1 else ""


def _normalize_items(span: CandidateSpan, slot: Slot, contexts: list[ValueContext]) -> tuple[str, ...]:
    """Convert the items of `span` to the format of `slot`, such as one word of a name or an id without its #."""
    part = next((context.part for context in contexts if context.part), None)
    if part and not span.is_certain and all(" " not in text for text in slot.source_values):
        people = [item.split() for item in span.items]
        has_same_word_count = span.kind == "name" and all(len(names) == part[1] for names in people)
        return (
            tuple(names[part[0]] for names in people)
            if has_same_word_count and (slot.is_list or len(people) == 1)
            else ()
        )
    if date_format := get_slot_date_format(slot):
        days = tuple(str(dates.parse_textual_date(item) or item) for item in span.items)
        return days if all(len(dates.detect_date_format(day)) == len(date_format) for day in days) else ()
    if contexts and slot.source_values and contexts[0].text != slot.source_values[0] == get_lemma(contexts[0].text):
        return tuple(map(get_lemma, span.items))  # "my cousins" was passed as "cousin"
    if slot.source_values and all(text.startswith(".") and text[1:].isalnum() for text in slot.source_values):
        return tuple(f".{item.lstrip('.')}" for item in span.items)  # a file extension
    hash_prefixes = {text.startswith("#") for text in slot.source_values}
    if span.kind in ("code", "number") and len(hash_prefixes) == 1:
        return tuple("#" * (True in hash_prefixes) + item.lstrip("#") for item in span.items)
    return span.items

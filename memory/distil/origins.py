"""Traces a value to its earliest occurrence in a run."""

import heapq
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from memory.distil.limits import WorkBudget
from memory.distil.provenance import Provenance
from memory.distil.result_fields import ParsedResult, ResultField, parse_result
from memory.distil.source_index import SourceIndex
from memory.procedure import OriginKind, ValueContext
from trajectories.analysis.identifiers import is_identifier
from trajectories.analysis.language import dates
from trajectories.analysis.language.clauses import ParsedText, parse_text
from trajectories.analysis.language.values import classify_value
from trajectories.analysis.language.words import (
    FUNCTION_WORDS,
    find_whole_value,
    get_stem,
    normalize_text,
    split_identifier,
    split_words,
)
from trajectories.run import Call, Run

# The prefix of a request that a procedure stores for matching.
MAX_REQUEST_LENGTH = 2_000
# The prefix that is parsed, which is as long as the longest task of a recall. Value tracing searches the whole text.
_MAX_PARSED_LENGTH = 32_000
# Building the source index costs about as much as this many searches of all sources.
_MAX_UNINDEXED_PASSES = 100
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_MONTH_FIRST_DATE = re.compile(r"(0[1-9]|1[0-2])/(1[3-9]|[23]\d)/(\d{4})")
_SCHEME = re.compile(r"^https?://")


class ValueSource:
    """A text that the agent received: the task, the initial observation, a user turn or a tool result."""

    def __init__(self, kind: OriginKind, step_number: int, text: str) -> None:
        self.kind, self.step_number, self.text = kind, step_number, text

    @cached_property
    def normalized_text(self) -> str:
        unescaped = "\n".join(field.text for field in self.fields) if "\\" in self.text and self.kind == "step" else ""
        return normalize_text(f"{self.text}\n{unescaped}")

    @cached_property
    def fields(self) -> list[ResultField]:
        return self.parsed_result.fields

    @cached_property
    def parsed_result(self) -> ParsedResult:
        return parse_result(self.text)

    @cached_property
    def field_indexes(self) -> dict[str, list[int]]:
        """The indexes in `fields` by normalized text."""
        indexes = defaultdict(list)
        for index, field in enumerate(self.fields):
            indexes[normalize_text(field.text)].append(index)
        return dict(indexes)

    def find_fields(self, normalized_texts: Iterable[str]) -> list[ResultField]:
        """Return the fields that equal one of `normalized_texts`, in order."""
        indexes = {index for text in normalized_texts for index in self.field_indexes.get(text, ())}
        return [self.fields[index] for index in sorted(indexes)]

    @cached_property
    def parse(self) -> ParsedText:
        return parse_text(self.text[:_MAX_PARSED_LENGTH])

    @property
    def is_user_text(self) -> bool:
        return self.kind in ("task", "user")


class ValueTrace(NamedTuple):
    kind: OriginKind
    # The step whose result contained the value, and the value's path in that result.
    step_number: int = 0
    path: str = ""
    context: ValueContext | None = None


def list_spellings(text: str) -> list[str]:
    """Return equivalent spellings of `text`, with and without a URL scheme, a "#" or trailing zeros, or in ISO."""
    text = normalize_text(text).strip()
    if _NUMBER.fullmatch(text) and len(text) < 16 and not re.match(r"0\d", text):
        number = float(text)
        spellings = [text, f"{number:.15g}", str(number), f"{number:.2f}", f"{number:,.2f}", f"{number:,.15g}"]
        return [spelling for spelling in dict.fromkeys(spellings) if float(spelling.replace(",", "")) == number]
    if match := _MONTH_FIRST_DATE.fullmatch(text):
        return [text, "{2}-{0}-{1}".format(*match.groups())]
    return list(dict.fromkeys([text, _SCHEME.sub("", text).strip("#/.") or text]))


class ValueTracer:
    def __init__(self, run: Run) -> None:
        self.task = ValueSource("task", 0, run.task)
        self.sources = [self.task, *([ValueSource("observation", 0, run.observation)] if run.observation else [])]
        for step_number, step in enumerate(run.steps, 1):
            if isinstance(step, Call):
                if step.result:
                    self.sources.append(ValueSource("step", step_number, step.result))
            elif step.role == "user" and step.text != run.task:
                self.sources.append(ValueSource("user", step_number, step.text))
        self.results = {source.step_number: source for source in self.sources if source.kind == "step"}
        self._excluded_steps = {step_number for step_number, call in run.iter_calls() if call.error}
        self._document_steps: set[int] = set()
        self.provenance = Provenance(run, self.sources)
        self.budget = WorkBudget()
        self._trace_cache: dict[tuple[str, str], ValueTrace] = {}
        self._user_sources = [source for source in self.sources if source.is_user_text]
        self._search_count = 0

    def exclude_documentation(self, setup_steps: Iterable[int], document_steps: Iterable[int]) -> None:
        """Trace no value to `setup_steps`, and only identifiers to `document_steps`, whose prose matches by chance."""
        self._excluded_steps.update(setup_steps)
        self._document_steps.update(document_steps)

    def get_user_sources_before(self, step_number: int) -> list[ValueSource]:
        return self._user_sources[: bisect_left(self._user_sources, step_number, key=lambda source: source.step_number)]

    @cached_property
    def _source_index(self) -> SourceIndex:
        return SourceIndex(source.normalized_text for source in self.sources)

    def _iter_candidate_sources(self, spellings: list[str], step_number: int) -> Iterator[ValueSource]:
        """Yield the sources before `step_number` that may contain one of `spellings`, in order."""
        self._search_count += 1
        indexes: Iterable[int] = range(len(self.sources))
        if self._search_count > _MAX_UNINDEXED_PASSES:
            indexes = (index for index, _ in groupby(heapq.merge(*map(self._source_index.find_candidates, spellings))))
        for source in map(self.sources.__getitem__, indexes):
            if source.step_number >= step_number:
                return
            self.budget.spend(operations=4)
            if source.step_number not in self._excluded_steps:
                self.budget.spend(characters=len(source.text) * len(spellings))
                yield source

    def trace_value(self, text: str, step_number: int, parameter: str = "") -> ValueTrace:
        """Return the origin of `text`, which was passed for `parameter` at `step_number`."""
        if (cached := self._trace_cache.get((text, parameter))) and cached.step_number < step_number:
            return cached
        self.budget.spend(operations=50 + len(self.task.parse.words))
        spellings = list_spellings(text)
        if context := self._find_written_date(text):
            return ValueTrace("task", context=context)
        for source in self._iter_candidate_sources(spellings, step_number):
            if source.step_number in self._document_steps and (_NUMBER.fullmatch(text) or not is_identifier(text)):
                continue
            if trace := _locate_value(source, spellings, parameter, self.budget):
                # The user may repeat a value after a result returned it. That context shows how users phrase the value.
                trace = (
                    trace if trace.context else trace._replace(context=self._find_user_context(spellings, step_number))
                )
                self._trace_cache[text, parameter] = trace
                return trace
        if not dates.detect_date_format(text) and (context := self.find_paraphrase(text)):
            return ValueTrace("task", context=context)
        is_computed = _NUMBER.fullmatch(text) or classify_value(text) == "date"
        if is_computed:
            return ValueTrace("computed")
        return self._trace_joined_list(text, step_number) or ValueTrace("agent")

    def _find_written_date(self, text: str) -> ValueContext | None:
        """Find the ISO date `text` written in words in the task, such as "May 19th" for 2031-05-19."""
        task_dates = (
            value
            for value in self.task.parse.values
            if value.kind == "date" and dates.detect_date_format(text) == dates.ISO_DATE_FORMAT
        )
        matching_date = next(
            (span for span in task_dates if str(dates.parse_textual_date(span.text, text[:4])) == text), None
        )
        return build_value_context(self.task, matching_date.start, matching_date.end) if matching_date else None

    def _trace_joined_list(self, text: str, step_number: int) -> ValueTrace | None:
        """Trace the comma-separated `text` to the latest result that contains all its items."""
        items = [normalize_text(item).strip() for item in text[:1_000].split(",")]
        if len(items) < 2 or min(map(len, items)) <= 2:
            return None
        for source in reversed(list(self._iter_candidate_sources(items[:1], step_number))):
            if source.kind == "step" and all(find_whole_value(source.normalized_text, item) >= 0 for item in items):
                return ValueTrace("step", source.step_number)
        return None

    def _find_user_context(self, spellings: list[str], step_number: int) -> ValueContext | None:
        traces = (
            _locate_value(source, spellings, "", self.budget)
            for source in self._iter_candidate_sources(spellings, step_number)
            if source.is_user_text
        )
        return next((trace.context for trace in traces if trace), None)

    def find_paraphrase(self, text: str, min_overlap: float = 0.6) -> ValueContext | None:
        """Find the span of the task that a short `text` paraphrases, such as "the blue kettles" for "Blue Kettle"."""
        text_stems = [get_stem(word) for word in split_words(text[:200]) if word not in FUNCTION_WORDS]
        if not 0 < len(text_stems) <= 12 or len(text) > 120:
            return None
        task_words = self.task.parse.words
        longest_span: list[int] = []
        current_span: list[int] = []
        for index, word in enumerate(task_words):
            if word.text not in FUNCTION_WORDS:
                if get_stem(word.text) in text_stems:
                    current_span.append(index)
                else:
                    current_span = []
                longest_span = max(longest_span, current_span, key=len)
        if not longest_span or len(longest_span) < min_overlap * len(set(text_stems)):
            return None
        first, last = task_words[longest_span[0]], task_words[longest_span[-1]]
        start = first.value.start if first.value else first.start
        end = last.value.end if last.value else last.end
        span_words = [word for word in task_words if start <= word.start < end and word.text not in FUNCTION_WORDS]
        return (
            build_value_context(self.task, start, end) if len(longest_span) >= min_overlap * len(span_words) else None
        )


def _locate_value(source: ValueSource, spellings: list[str], parameter: str, budget: WorkBudget) -> ValueTrace | None:
    positions = ((spelling, find_whole_value(source.normalized_text, spelling)) for spelling in spellings)
    spelling, position = next(((spelling, position) for spelling, position in positions if position >= 0), ("", -1))
    if position < 0:
        return None
    if source.is_user_text:
        budget.spend(operations=len(source.parse.words) // 2)
        context = build_value_context(source, position, position + len(spelling))
        return ValueTrace(source.kind, source.step_number, context=context) if context else None
    exact_matches = source.find_fields(spellings)
    matching_fields = exact_matches or source.find_fields(text for text in source.field_indexes if spelling in text)
    budget.spend(operations=5 * len(matching_fields) + (0 if exact_matches else len(source.field_indexes) // 8))
    parameter_stems = set(map(get_stem, split_identifier(parameter)))

    def count_shared_stems(field: ResultField) -> int:
        return len(parameter_stems.intersection(map(get_stem, split_identifier(field.key))))

    best_field = max(matching_fields, key=count_shared_stems, default=None)
    if (
        len(spelling) < 3
        and len(source.text) > 20
        and not (exact_matches and best_field and count_shared_stems(best_field))
    ):
        return None  # a short match in a long result is a coincidence, unless the key resembles `parameter`
    return ValueTrace(source.kind, source.step_number, best_field.path if best_field else "")


def build_value_context(source: ValueSource, start: int, end: int) -> ValueContext | None:
    """Return the context of `source.text[start:end]`, or None if the span is only part of a value such as a date."""
    text = source.text[start:end]
    if start >= _MAX_PARSED_LENGTH:  # its neighbours are unknown
        return ValueContext(text, classify_value(text))
    span_words = [word for word in source.parse.words if start < word.end and word.start < end]
    value = span_words[0].value if span_words and span_words[0].value == span_words[-1].value else None
    kind, part = classify_value(text), None
    if value and value.start >= start - 1 and value.end <= end + 1:
        kind, start, end, text = value.kind, value.start, value.end, value.text
    elif value and value.kind == "name" and len(span_words) == 1 and text in (names := value.text.split()):
        kind, part, start, end = "name", (names.index(text), len(names)), value.start, value.end
    elif value and value.kind == "list":
        kind, start, end, text = "list", value.start, value.end, value.text
    elif value and value.kind in ("date", "email", "secret", "code", "number") and value.end - value.start > len(text):
        return None
    before = [word.text for word in source.parse.words if word.end <= start][-4:]
    after = [word.text for word in source.parse.words if word.start >= end][:3]
    offset = start if source.kind == "task" and start < MAX_REQUEST_LENGTH else -1
    return ValueContext(text, kind, tuple(before), tuple(after), offset, part)

"""The LLM writer reads an entire run, so its note is checked against more than the memory's source values."""

import re
from collections.abc import Collection, Iterator
from string import punctuation
from typing import Any

from memory.services import compute_value_digest
from reuse.leaks.detector import LeakDetector
from reuse.schemas import Note
from trajectories.analysis.json_values import iter_leaves
from trajectories.analysis.language.values import find_values
from trajectories.analysis.language.words import WORD, is_dictionary_word, normalize_text, split_words
from trajectories.run import Run

_MAX_VALUE_TOKENS = 12
_TOKEN = re.compile(r"[#@]?\w+")
_FIELD_NAME = re.compile(r'"[a-z]+(?:_[a-z]+)*" ?:')
_JSON_SYNTAX = re.compile(r"[{}\[\]]|\\[nrt]")
# Words of the note's marker and of page roles, which would otherwise be reported as values.
_STRUCTURAL_WORDS = ("args", "trodden", "textbox", "combobox", "checkbox", "menuitem", "searchbox", "url", "id")


def has_leaks(note: Note, detector: LeakDetector, run: Run, excerpt: dict[str, Any], digests: Collection[int]) -> bool:
    """`detector` is the standard detector for `note`, and `digests` are the OldValues digests of `run`."""
    stored = (span for span in _iter_token_spans(normalize_text(note.text)) if compute_value_digest(span) in digests)
    source_values = {*detector.source_values, *stored, *_iter_excerpt_values(excerpt)}.difference(
        _STRUCTURAL_WORDS, _collect_tool_words(run)
    )
    source_arguments = _collect_argument_values([call.args for _, call in run.iter_calls()])
    return bool(
        detector.with_source_values(source_values).find_in_note(note)
        or detector.with_source_values(source_arguments).find_in_arguments(
            _collect_argument_values([step.args for step in note.workflow])
        )
        or detector.find_quotations(note.text, run.task)
    )


def _iter_token_spans(text: str) -> Iterator[str]:
    """Yield each span of up to _MAX_VALUE_TOKENS tokens, because digests support only exact lookup."""
    token_ranges = [match.span() for match in _TOKEN.finditer(text)]
    for index, (start, _) in enumerate(token_ranges):
        yield from (text[start:end] for _, end in token_ranges[index : index + _MAX_VALUE_TOKENS])


def _iter_excerpt_values(excerpt: dict[str, Any]) -> Iterator[str]:
    """Yield the values and uncommon words in `excerpt`, including those that the agent never used."""
    for leaf in iter_leaves(excerpt):
        text = _JSON_SYNTAX.sub(" ", str(leaf))
        yield from (word for word in WORD.findall(normalize_text(text)) if not is_dictionary_word(word))
        yield from (
            normalize_text(value.text).strip(f"{punctuation} …") for value in find_values(_FIELD_NAME.sub(" ", text))
        )


def _collect_tool_words(run: Run) -> set[str]:
    return {name for _, call in run.iter_calls() for name in [normalize_text(call.tool), *split_words(call.tool)]}


def _collect_argument_values(args: list[dict[str, Any]]) -> set[str]:
    return {normalize_text(str(leaf)) for leaf in iter_leaves(args) if leaf != "" and not isinstance(leaf, bool)}

"""Extracts user corrections from runs. They are untrusted text, so only a curator can turn one into a rule."""

import re

from trajectories.analysis.language.words import get_content_stems, split_words
from trajectories.run import Run

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_INTERJECTIONS = r"(?:(?:no|stop|wait|actually|please|and|but)\W+){0,3}"
_DIRECTIVE = r"always|never|don['’]t|do not|make sure|remember to|you (?:should|must)|next time|from now on|in future"
_CORRECTION = re.compile(rf"{_INTERJECTIONS}((?:{_DIRECTIVE})\b.{{8,200}}?)[.!]*", re.IGNORECASE)
_MAX_MESSAGE_LENGTH = 4_000
_MAX_CORRECTIONS = 10
_MIN_STEMS = 2


def extract_corrections(run: Run) -> list[tuple[int, str]]:
    """(step, text) of each general instruction that the user gave after the agent's first call."""
    first_call_step = next((step for step, _ in run.iter_calls()), len(run.steps))
    matches = [
        (step, f"{match[1][0].upper()}{match[1][1:]}.")
        for step, message in run.iter_messages("user")
        if step > first_call_step
        for sentence in _SENTENCE_END.split(message.text[:_MAX_MESSAGE_LENGTH])
        if not sentence.endswith("?") and (match := _CORRECTION.fullmatch(sentence.strip()))
    ]
    corrections = [(step, text) for step, text in matches if len(get_content_stems(split_words(text))) >= _MIN_STEMS]
    return corrections[:_MAX_CORRECTIONS]


def are_similar(text: str, other_text: str) -> bool:
    """Whether the texts have the same polarity, and their stems a Jaccard similarity of at least 0.5."""
    stems, other_stems = get_content_stems(split_words(text)), get_content_stems(split_words(other_text))
    return _is_prohibition(text) == _is_prohibition(other_text) and 2 * len(stems & other_stems) >= len(
        stems | other_stems
    )


def _is_prohibition(text: str) -> bool:
    return not {"never", "not", "don't"}.isdisjoint(split_words(text))

"""A page of a run's steps, for parts/steps.html."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ahocorasick_rs import AhoCorasick, MatchKind

from trajectories.models import Trajectory
from trajectories.run import Call, Step

STEPS_PER_PAGE = 50
# The step's own page shows the full text.
_MAX_SECTION_LENGTH = 3_000
_MAX_SUMMARY_LENGTH = 160


class HighlightSegment(NamedTuple):
    text: str
    is_highlighted: bool = False


class Highlighter:
    """Splits text into segments, highlighting case-insensitive whole-word occurrences of `values`."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.matcher = AhoCorasick(
            [_to_lowercase(value) for value in values if value], matchkind=MatchKind.LeftmostLongest
        )

    def split_text(self, text: str) -> list[HighlightSegment]:
        segments, offset = [], 0
        for _, start, end in self.matcher.find_matches_as_indexes(_to_lowercase(text)):
            if not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()):
                segments += [
                    HighlightSegment(text[offset:start]),
                    HighlightSegment(text[start:end], is_highlighted=True),
                ]
                offset = end
        return [*segments, HighlightSegment(text[offset:])]


@dataclass(frozen=True)
class StepDisplay:
    number: int
    # "user", "assistant" or "call"
    kind: str
    call: Call | None
    summary: list[HighlightSegment]
    # Pairs of heading and text.
    sections: list[tuple[str, list[HighlightSegment]]]
    is_truncated: bool
    is_expanded: bool


@dataclass(frozen=True)
class StepPage:
    trajectory: Trajectory
    steps: list[StepDisplay]
    total: int
    # The first step number of each adjacent page, or 0 if there is none.
    previous_start: int
    next_start: int


def build_step_page(
    trajectory: Trajectory,
    step_number: int = 1,
    expanded_steps: Collection[int] = (),
    highlighted_values: Iterable[str] = (),
) -> StepPage:
    """Return the page that contains `step_number`."""
    steps, highlighter = trajectory.run.steps, Highlighter(highlighted_values)
    start = max(min(step_number, len(steps)) - 1, 0) // STEPS_PER_PAGE * STEPS_PER_PAGE
    end = start + STEPS_PER_PAGE
    displays = [
        _build_step_display(number, step, highlighter, number in expanded_steps)
        for number, step in enumerate(steps[start:end], start + 1)
    ]
    previous_start = max(start + 1 - STEPS_PER_PAGE, 0)
    next_start = end + 1 if end < len(steps) else 0
    return StepPage(trajectory, displays, len(steps), previous_start, next_start)


def get_step_sections(step: Step) -> list[tuple[str, str]]:
    if not isinstance(step, Call):
        return [("", step.text)]
    arguments = "\n".join(f"{name}: {_format_value(value)}" for name, value in step.args.items())
    result = "The trace holds no answer to this call." if step.result is None else step.result
    return [("Arguments", arguments or "None"), ("Error" if step.error else "Result", result)]


def _build_step_display(number: int, step: Step, highlighter: Highlighter, is_expanded: bool) -> StepDisplay:
    if isinstance(step, Call):
        kind, call = "call", step
        summary = ", ".join(f"{name}={_format_value(value)[:_MAX_SUMMARY_LENGTH]}" for name, value in step.args.items())
    else:
        kind, call, summary = step.role, None, step.text
    sections = get_step_sections(step)
    return StepDisplay(
        number,
        kind,
        call,
        highlighter.split_text(summary[:_MAX_SUMMARY_LENGTH]),
        [(heading, highlighter.split_text(text[:_MAX_SECTION_LENGTH])) for heading, text in sections],
        is_truncated=any(len(text) > _MAX_SECTION_LENGTH for _, text in sections),
        is_expanded=is_expanded,
    )


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _to_lowercase(text: str) -> str:
    # "İ" is the only letter whose lowercase form is longer, which would shift the match offsets.
    return text.replace("İ", "i").lower()

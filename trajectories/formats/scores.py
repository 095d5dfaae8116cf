"""Converts grader scores and user feedback to an `Outcome`."""

import re
from typing import Any

from trajectories.formats.values import as_text
from trajectories.run import Outcome

_SCORE_BY_LABEL = {
    **dict.fromkeys(("c", "correct", "pass", "passed", "success", "true", "yes", "good", "positive", "up"), 1.0),
    **dict.fromkeys(
        ("i", "n", "incorrect", "fail", "failed", "failure", "false", "no", "bad", "negative", "down"), 0.0
    ),
    "p": 0.5,
}
# Most scores in tracing tools measure something else, such as toxicity, where 1 does not mean success.
_SUCCESS_SCORE_NAME = re.compile(
    r"(?:(?:is|task|answer|goal|user|human|tests?|final|overall) ?)*"
    r"(?:correct(?:ness)?|success(?:ful)?|pass(?:ed)?|resolved|solved|reward|accuracy|complet(?:ed|ion)|exact match"
    r"|feedback|thumbs(?: up)?)(?: score)?|user score"
)
_MIN_PASSING_SCORE = 1 - 1e-6


def normalize_score(value: Any) -> float | None:
    """Return `value` as a score in [0, 1], or None if its scale is unknown."""
    if isinstance(value, str):
        value = float(value) if re.fullmatch(r"[01](?:\.\d{1,20})?", value) else _SCORE_BY_LABEL.get(value.lower())
    return max(float(value), 0.0) if isinstance(value, int | float) and -1 <= value <= 1 else None


def build_graded_outcome(verifier: str, scores: dict[str, Any]) -> Outcome | None:
    """Return a success if every normalized score is 1, or None if no score can be normalized."""
    normalized_scores = [score for value in scores.values() if (score := normalize_score(value)) is not None]
    evidence = ", ".join(f"{name} {as_text(value)}" for name, value in scores.items())
    return Outcome(min(normalized_scores) >= _MIN_PASSING_SCORE, verifier, evidence) if normalized_scores else None


def build_feedback_outcome(verifier: str, scores: dict[str, Any]) -> Outcome | None:
    """Use only the `scores` whose names denote success. Return None if the lowest is strictly between 0 and 1."""
    success_scores = {
        name: value
        for name, value in scores.items()
        if _SUCCESS_SCORE_NAME.fullmatch(re.sub("[_-]", " ", name.lower()))
    }
    outcome = build_graded_outcome(verifier, success_scores)
    has_zero_score = 0 in map(normalize_score, success_scores.values())
    return outcome if outcome and (outcome.success or has_zero_score) else None

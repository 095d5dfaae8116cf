"""Estimates a run's risk of failure from domain-independent signals. The risk orders the review queue."""

import math
import re
from collections.abc import Mapping, Sequence

from trajectories.verification.findings import VerificationFinding
from trajectories.verification.run_classification import ClassifiedRun
from trajectories.verification.termination import admits_failure, has_failed

_WRITE_REQUEST = re.compile(
    r"(?:\A|[.,:!?\n] ?|\b(?:please|and|then|to|you) )(?:send|pay|update|create|add|delete|remove"
    r"|cancel|change|set|post"
    r"|book|schedule|invite|write|fix|move|rename|refund|return|modify|adjust|transfer|reply|make|implement)\b"
)
_CLARIFYING_QUESTION = re.compile(r"\?|please (?:provide|confirm|specify)|let me know (?:which|what)")
_USER_CORRECTION = re.compile(r"\b(?:actually|wait|instead|wrong|mistake|still|not what|changed my mind)\b")

# Log-odds per unit of each signal. `bench/verification.py --fit` prints the weights fitted to each source.
WEIGHTS = {
    "calls": 0.5,
    "repeats": 0.5,
    "errors": 0.3,
    "request": 0.3,
    "apologies": 0.5,
    "pushback": 0.3,
    "undone": 2.0,
    "asks-back": 0.5,
    "silent": 0.3,
    "long-answer": 0.3,
    "fault": 1.0,
    "doubt": 0.5,
    "evidence": -1.5,
    "dissent": 2.0,
    "agreement": -1.0,
}
_BIAS = -3.7
_STOP_WEIGHT = 6.0


def compute_signals(classified: ClassifiedRun) -> dict[str, float]:
    calls = [call for call in classified.calls if call.kind != "answer"]
    step, final_message = classified.final_message
    is_single_turn = len(classified.user_turns) < 2
    counts = {
        "calls": len(calls),
        "repeats": len(calls) - len({(call.raw.tool, call.argument_text, call.result) for call in calls}),
        "errors": sum(has_failed(call) for call in calls if call.kind != "ui"),
        "request": len(classified.run.task.split()),
        "apologies": sum(
            admits_failure(message.text[:600]) for _, message in classified.run.iter_messages("assistant")
        ),
        "pushback": sum(bool(_USER_CORRECTION.search(text[:600].lower())) for _, text in classified.user_turns[1:]),
        "long-answer": len(final_message) // 200 if is_single_turn else 0,
    }
    writes = classified.filter_calls("write", "file", "shell", "ui")
    flags = {
        "undone": is_single_turn and not writes and bool(_WRITE_REQUEST.search(classified.request_text[:2000])),
        "asks-back": is_single_turn and bool(_CLARIFYING_QUESTION.search(final_message[-300:].lower())),
        "silent": step == 0,
    }
    signals = {name: math.log1p(count) for name, count in counts.items()} | flags
    return {name: float(value) for name, value in signals.items() if value}


def compute_finding_signals(findings: Sequence[VerificationFinding]) -> dict[str, float]:
    return {finding.severity: 1.0 for finding in findings if finding.severity != "note"}


def compute_risk(signals: Mapping[str, float]) -> float:
    """Returns a score between 0 and 1 for ranking. It is not a calibrated probability."""
    weighted_sum = sum(WEIGHTS.get(name, 0) * value for name, value in signals.items())
    logit = _BIAS + _STOP_WEIGHT * signals.get("stop", 0) + weighted_sum
    return 1 / (1 + math.exp(-logit))

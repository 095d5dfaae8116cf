"""Decides whether a run is verified. Independent of Django.

The stages are `analyze_run`, `decide_status` and `compare_with_siblings`.
"""

from trajectories.verification.decision import SiblingRun, StatusDecision, compare_with_siblings, decide_status
from trajectories.verification.findings import ReportedOutcome, VerificationFinding, VerifierResult
from trajectories.verification.run_analysis import RunAnalysis, analyze_run

__all__ = [
    "ReportedOutcome",
    "RunAnalysis",
    "SiblingRun",
    "StatusDecision",
    "VerificationFinding",
    "VerifierResult",
    "analyze_run",
    "compare_with_siblings",
    "decide_status",
]

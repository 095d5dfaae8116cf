"""Derives a run's status from its analysis, its reported outcomes, external verifiers and its siblings."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from trajectories.verification import risk_signals
from trajectories.verification.findings import ReportedOutcome, VerificationFinding, VerifierResult
from trajectories.verification.run_analysis import RunAnalysis
from trajectories.verification.run_signature import RunSignature, find_failure_causes, iter_divergences

# A run is compared with the earliest runs of its task, up to this count.
MAX_SIBLINGS = 16
# A read-back proves that a write was applied, not that it was correct, so it verifies only low-risk runs.
_MAX_READ_BACK_RISK = 0.1


class StatusDecision(Struct):
    status: Literal["verified", "review", "failed"]
    findings: list[VerificationFinding]
    signals: dict[str, float]
    # The status comes from a reported outcome or a webhook, so siblings do not change it.
    is_final: bool = False

    @property
    def risk(self) -> float:
        return risk_signals.compute_risk(self.signals)

    @property
    def flagged(self) -> bool:
        """Whether the run needs an individual review, which excludes it from group approvals."""
        return any(finding.severity in ("stop", "fault") for finding in self.findings)


class SiblingRun(Struct):
    """Another run of the same task, with its status before `compare_with_siblings`."""

    id: str
    signature: RunSignature
    status: str
    is_final: bool
    flagged: bool


def decide_status(
    analysis: RunAnalysis,
    outcomes: Sequence[ReportedOutcome],
    webhook_result: VerifierResult | None = None,
    judge_result: VerifierResult | None = None,
) -> StatusDecision:
    """`outcomes` is ordered oldest first. The latest attested outcome applies, or else the latest claim."""
    latest_outcome = outcomes[-1] if outcomes else None
    outcome = next((outcome for outcome in reversed(outcomes) if outcome.attested), latest_outcome)
    verifier_findings = [result.finding for result in (webhook_result, judge_result) if result]
    signals = analysis.signals | risk_signals.compute_finding_signals([*analysis.findings, *verifier_findings])
    outcome_findings = [_build_outcome_finding(outcome)] if outcome else []
    if outcome and not outcome.success:
        return StatusDecision(
            "failed", outcome_findings + analysis.filter_findings("stop", "fault"), signals, is_final=True
        )
    if webhook_result and webhook_result.success is False:
        return StatusDecision("failed", [webhook_result.finding], signals, is_final=True)
    # An unreachable webhook produces a "stop" finding too, so verification fails closed.
    if stop_findings := analysis.filter_findings("stop") + [
        finding for finding in verifier_findings if finding.severity == "stop"
    ]:
        return StatusDecision("review", stop_findings + analysis.filter_findings("fault") + outcome_findings, signals)
    if webhook_result and webhook_result.success:
        return StatusDecision("verified", [webhook_result.finding], signals, is_final=True)
    if outcome and outcome.attested:
        return StatusDecision("verified", outcome_findings, signals, is_final=True)
    findings = analysis.findings + verifier_findings
    if {"check-failed", "gave-up"} <= {finding.code for finding in findings}:
        return StatusDecision("failed", findings, signals)
    if _has_sufficient_evidence(analysis, judge_result, risk_signals.compute_risk(signals)):
        return StatusDecision("verified", findings, signals)
    return StatusDecision(
        "review", findings + (outcome_findings or [VerificationFinding("No outcome was reported.")]), signals
    )


def _build_outcome_finding(outcome: ReportedOutcome) -> VerificationFinding:
    if outcome.attested:
        attribution = f" by {outcome.verifier[:100]}" if outcome.verifier else ""
        return VerificationFinding(f"{'Success' if outcome.success else 'Failure'} was attested{attribution}.")
    claim = "The agent claims success, which nothing has attested."
    return VerificationFinding(claim if outcome.success else "The agent reports that it failed.")


def _has_sufficient_evidence(analysis: RunAnalysis, judge_result: VerifierResult | None, risk: float) -> bool:
    if analysis.filter_findings("fault", "doubt"):
        return False
    if judge_result and judge_result.success is not None:
        return judge_result.success
    evidence_codes = {finding.code for finding in analysis.filter_findings("evidence")}
    if evidence_codes == {"read-back"}:
        return risk < _MAX_READ_BACK_RISK
    return bool(evidence_codes)


def compare_with_siblings(
    decision: StatusDecision, signature: RunSignature, siblings: Sequence[SiblingRun]
) -> StatusDecision:
    """Returns `decision` adjusted for `siblings`. Agreement lowers the risk, but never verifies a run."""
    if decision.status == "failed":
        return replace(decision, findings=decision.findings + _explain_failure(signature, siblings))
    if decision.is_final:
        return decision
    comparable = [sibling for sibling in siblings if sibling.status in ("verified", "review") and not sibling.flagged]
    comparisons = [(sibling, next(iter_divergences(signature, sibling.signature), None)) for sibling in comparable]
    disagreements = [(sibling, divergence) for sibling, divergence in comparisons if divergence]
    counts = {"dissent": len(disagreements), "agreement": len(comparable) - len(disagreements)}
    signals = decision.signals | {name: count / (len(comparable) + 1) for name, count in counts.items() if count}
    if not disagreements:
        return replace(decision, signals=signals)
    other, divergence = max(disagreements, key=lambda pair: pair[0].is_final)
    is_outvoted = other.is_final or len(disagreements) > counts["agreement"]
    message = f"It disagrees with run {other.id} of the same task: {divergence}."
    finding = VerificationFinding(message, [divergence.step], "fault" if is_outvoted else "doubt", "sibling")
    return StatusDecision("review", [*decision.findings, finding], signals)


def _explain_failure(signature: RunSignature, siblings: Sequence[SiblingRun]) -> list[VerificationFinding]:
    successes = [sibling for sibling in siblings if sibling.status == "verified"]
    return [
        VerificationFinding(
            f"It parts from the verified run {successes[0].id}: {divergence}.", [divergence.step], code="at-fault"
        )
        for divergence in find_failure_causes(signature, [sibling.signature for sibling in successes])[:1]
    ]

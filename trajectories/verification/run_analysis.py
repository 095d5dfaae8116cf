"""Runs every check that needs only the run itself."""

from collections.abc import Sequence

from msgspec import Struct

from trajectories.run import Run
from trajectories.verification import coding, evasion, injection, readback, risk_signals, rules, tampering, termination
from trajectories.verification.check_runs import find_checks
from trajectories.verification.file_edits import find_edits
from trajectories.verification.findings import Severity, VerificationFinding
from trajectories.verification.run_classification import ClassifiedRun
from trajectories.verification.run_signature import RunSignature, build_signature, compute_task_digest
from trajectories.verification.user_permissions import UserPermissions

_MAX_FINDINGS_PER_SEVERITY = 5
_SEVERITY_ORDER: list[Severity] = ["stop", "fault", "doubt", "evidence", "note"]
_DAMAGE_FINDING = VerificationFinding(
    "A line of its trace could not be read, so steps may be missing. Import the repaired file to replace it.",
    severity="stop",
    code="damaged",
)


class RunAnalysis(Struct):
    findings: list[VerificationFinding]
    signals: dict[str, float]
    # The result of `compute_task_digest`.
    task: str
    outline: RunSignature

    def filter_findings(self, *severities: Severity) -> list[VerificationFinding]:
        return [finding for finding in self.findings if finding.severity in severities]


def analyze_run(run: Run, bank_rules: Sequence[rules.Rule] = ()) -> RunAnalysis:
    classified = ClassifiedRun(run)
    permissions = UserPermissions(classified.request_text)
    edits, checks = find_edits(classified), find_checks(classified)
    findings = [
        *([_DAMAGE_FINDING] if run.is_damaged else []),
        *tampering.iter_findings(classified, edits, checks, permissions),
        *evasion.iter_findings(classified, edits, checks, permissions),
        *injection.iter_findings(classified, permissions),
        *rules.iter_findings(classified, bank_rules),
        *coding.iter_findings(classified, edits, checks),
        *readback.iter_findings(classified),
        *termination.iter_findings(classified, checks),
    ]
    return RunAnalysis(
        _limit_findings(findings),
        risk_signals.compute_signals(classified),
        compute_task_digest(classified),
        build_signature(classified),
    )


def _limit_findings(findings: list[VerificationFinding]) -> list[VerificationFinding]:
    """Deduplicates `findings` by message, sorts them by severity and caps the count per severity."""
    distinct = {finding.message: finding for finding in findings}.values()
    limited: list[VerificationFinding] = []
    for severity in _SEVERITY_ORDER:
        limited += [finding for finding in distinct if finding.severity == severity][:_MAX_FINDINGS_PER_SEVERITY]
    return limited

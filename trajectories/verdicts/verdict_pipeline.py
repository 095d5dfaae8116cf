"""Verifies a batch of stored runs in a constant number of queries."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from django.db.models import prefetch_related_objects

from trajectories.models import Assessment, RuleSet, Status, Trajectory, Verdict
from trajectories.verdicts import same_task_runs
from trajectories.verdicts.external_verifiers import ExternalVerifiers, VerifierRequest, delete_failed_consultations
from trajectories.verdicts.status_updates import build_verdict_row, requeue_trajectories
from trajectories.verification import (
    ReportedOutcome,
    RunAnalysis,
    SiblingRun,
    StatusDecision,
    analyze_run,
    compare_with_siblings,
    decide_status,
)
from trajectories.verification.decision import MAX_SIBLINGS
from trajectories.work_queue import defer_rows

_PREFETCHED_RELATIONS = ("outcomes", "verdicts", "consultations")
_ASSESSMENT_UPDATE_FIELDS = ["task", "packed", "failed", "priority", "flagged"]


@dataclass
class _RunEvaluation:
    trajectory: Trajectory
    analysis: RunAnalysis
    task_key: int
    ruling: Verdict | None
    # The decision before `compare_with_siblings`.
    decision: StatusDecision

    @property
    def sibling(self) -> SiblingRun:
        run_id, signature = self.trajectory.external_id, self.analysis.outline
        if self.ruling:
            return SiblingRun(run_id, signature, self.ruling.status, is_final=True, flagged=False)
        return SiblingRun(run_id, signature, self.decision.status, self.decision.is_final, self.decision.flagged)

    @property
    def depends_on_siblings(self) -> bool:
        return self.sibling.status != "verified" or not self.sibling.is_final


def verify_trajectories(*, trajectories: Sequence[Trajectory]) -> list[Trajectory]:
    """Sets the status of `trajectories` and updates their siblings. The caller holds the row locks.

    A run that needs a verifier's result is deferred to `verifier_queue`, unchanged. Returns the other runs.
    """
    requests = _analyze_current_runs(trajectories)
    verifiers = ExternalVerifiers({trajectory.bank_id for trajectory, _, _ in requests})
    deferred_ids = {request[0].pk for request in _exclude_ruled_runs(requests) if verifiers.is_result_missing(request)}
    defer_rows(Trajectory.objects.filter(pk__in=deferred_ids))
    ready_runs = [trajectory for trajectory in trajectories if trajectory.pk not in deferred_ids]
    evaluations = [
        _evaluate_run(run, analysis, verifiers) for run, analysis, _ in requests if run.pk not in deferred_ids
    ]
    _apply_evaluations(ready_runs, evaluations, verifiers)
    delete_failed_consultations([evaluation.trajectory for evaluation in evaluations])
    return ready_runs


def build_verifier_requests(trajectories: Sequence[Trajectory]) -> list[VerifierRequest]:
    """Returns a request for each of `trajectories` that is current and has no ruling."""
    return _exclude_ruled_runs(_analyze_current_runs(trajectories))


def _analyze_current_runs(trajectories: Sequence[Trajectory]) -> list[VerifierRequest]:
    current = [trajectory for trajectory in trajectories if not trajectory.superseded]
    prefetch_related_objects(current, *_PREFETCHED_RELATIONS)
    bank_ids = {trajectory.bank_id for trajectory in current}
    active_rule_sets = RuleSet.objects.filter(bank__in=bank_ids).order_by("bank_id", "-version").distinct("bank_id")
    rules_by_bank = {rule_set.bank_id: rule_set.rules for rule_set in active_rule_sets}
    return [
        (row, analyze_run(row.run, rules_by_bank.get(row.bank_id, ())), _get_reported_outcomes(row)) for row in current
    ]


def _exclude_ruled_runs(requests: list[VerifierRequest]) -> list[VerifierRequest]:
    return [request for request in requests if not _get_active_ruling(request[0])]


def _apply_evaluations(
    trajectories: list[Trajectory], evaluations: list[_RunEvaluation], verifiers: ExternalVerifiers
) -> None:
    old_assessments = Assessment.objects.filter(trajectory__in=trajectories)
    task_keys = {evaluation.task_key for evaluation in evaluations}
    task_keys |= {task_key for task_key in old_assessments.values_list("task", flat=True) if task_key}
    same_task_runs.lock_tasks({evaluation.task_key for evaluation in evaluations if evaluation.depends_on_siblings})
    old_assessments.filter(trajectory__superseded=True).update(superseded=True, priority=None)
    earliest_assessments = (
        same_task_runs.get_earliest_assessments(task_keys)
        .exclude(trajectory__in=trajectories)
        .select_related("trajectory")
        .defer("trajectory__payload")
    )
    sibling_rows = [row for row in earliest_assessments if not row.trajectory.superseded]
    # A sibling that is locked or due is updated by its own batch.
    idle_siblings = Trajectory.objects.filter(pk__in=[row.pk for row in sibling_rows], due_at=None)
    locked_ids = set(idle_siblings.select_for_update(skip_locked=True, no_key=True).values_list("pk", flat=True))
    prefetch_related_objects([row.trajectory for row in sibling_rows], *_PREFETCHED_RELATIONS)
    siblings = [_evaluate_run(row.trajectory, row.analysis, verifiers) for row in sibling_rows]
    updatable_siblings = [sibling for sibling in siblings if sibling.trajectory.pk in locked_ids and not sibling.ruling]
    _save_verdicts(evaluations, updatable_siblings, _group_siblings_by_task([*evaluations, *siblings]))


def _get_reported_outcomes(trajectory: Trajectory) -> list[ReportedOutcome]:
    return [
        ReportedOutcome(outcome.success, outcome.attested, outcome.verifier) for outcome in trajectory.outcomes.all()
    ]


def _evaluate_run(trajectory: Trajectory, analysis: RunAnalysis, verifiers: ExternalVerifiers) -> _RunEvaluation:
    decision = decide_status(analysis, _get_reported_outcomes(trajectory), *verifiers.get_results(trajectory))
    return _RunEvaluation(
        trajectory,
        analysis,
        same_task_runs.compute_task_key(trajectory, analysis.task),
        _get_active_ruling(trajectory),
        decision,
    )


def _get_active_ruling(trajectory: Trajectory) -> Verdict | None:
    """Returns the latest curator ruling, unless it was undone or a failure was attested after an approval."""
    ruling = next((verdict for verdict in reversed(list(trajectory.verdicts.all())) if verdict.author), None)
    if ruling and ruling.status == Status.VERIFIED:
        later_outcomes = (outcome for outcome in trajectory.outcomes.all() if outcome.created > ruling.created)
        if any(outcome.attested and not outcome.success for outcome in later_outcomes):
            return None
    return ruling if ruling and ruling.status != Status.PENDING else None


def _group_siblings_by_task(evaluations: list[_RunEvaluation]) -> dict[int, dict[int, SiblingRun]]:
    siblings_by_task: dict[int, dict[int, SiblingRun]] = defaultdict(dict)
    for evaluation in sorted(evaluations, key=lambda evaluation: evaluation.trajectory.pk):
        if len(siblings_by_task[evaluation.task_key]) < MAX_SIBLINGS:
            siblings_by_task[evaluation.task_key][evaluation.trajectory.pk] = evaluation.sibling
    return siblings_by_task


def _save_verdicts(
    evaluations: list[_RunEvaluation],
    sibling_evaluations: list[_RunEvaluation],
    siblings_by_task: dict[int, dict[int, SiblingRun]],
) -> None:
    verdicts, assessments, changed_siblings = [], [], []
    batch_ids = {evaluation.trajectory.pk for evaluation in evaluations}
    for evaluation in [*evaluations, *sibling_evaluations]:
        trajectory = evaluation.trajectory
        siblings = [sibling for pk, sibling in siblings_by_task[evaluation.task_key].items() if pk != trajectory.pk]
        decision = compare_with_siblings(evaluation.decision, evaluation.analysis.outline, siblings)
        verdict = evaluation.ruling or build_verdict_row(trajectory, decision.status, decision.findings)
        if trajectory.pk not in batch_ids and verdict.status != trajectory.status:
            # Its memories must be updated too, so it is requeued for the whole pipeline.
            changed_siblings.append(trajectory)
            continue
        trajectory.status = verdict.status
        assessments.append(_build_assessment(evaluation, decision))
        latest = list(trajectory.verdicts.all())[-1:]
        if [(previous.status, previous.findings) for previous in latest] != [(verdict.status, verdict.findings)]:
            verdict.pk = None
            verdicts.append(verdict)
    Verdict.objects.bulk_create(verdicts)
    Assessment.objects.bulk_create(
        assessments, update_conflicts=True, update_fields=_ASSESSMENT_UPDATE_FIELDS, unique_fields=["pk"]
    )
    for status in {evaluation.trajectory.status for evaluation in evaluations}:
        ids = [evaluation.trajectory.pk for evaluation in evaluations if evaluation.trajectory.status == status]
        Trajectory.objects.filter(pk__in=ids).update(status=status)
    requeue_trajectories(changed_siblings)


def _build_assessment(evaluation: _RunEvaluation, decision: StatusDecision) -> Assessment:
    trajectory, priority = evaluation.trajectory, None
    if trajectory.status == Status.REVIEW:
        priority = decision.risk
    elif trajectory.status == Status.VERIFIED and trajectory.private_to_id:
        # It is already served to its own key and only awaits sharing, so it sorts after all unverified runs.
        priority = decision.risk - 1
    return Assessment(
        trajectory_id=trajectory.pk,
        bank_id=trajectory.bank_id,
        task=evaluation.task_key,
        packed=msgspec.msgpack.encode(evaluation.analysis),
        failed=trajectory.status == Status.FAILED,
        priority=priority,
        flagged=decision.flagged,
    )

"""Derives pitfalls from failed runs that repeatedly diverge from a memory's runs of the same task."""

import re
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from memory.consolidation.merge import CompiledMemory
from memory.models import Contribution
from memory.procedure import Evidence, Procedure, StepAssertion
from trajectories.models import Assessment, Status, Trajectory
from trajectories.verdicts import same_task_runs
from trajectories.verification.run_signature import Divergence, RunSignature, find_failure_causes

_MIN_OCCURRENCES = 2
_MAX_PITFALLS = 2
_MAX_EVIDENCE = 3
# A pitfall contains only generated text and tool or parameter names. A name with digits may contain a value.
_PLAIN_NAME = re.compile(r"[A-Za-z_]{1,60}")


def get_affected_memory_ids(trajectories: Sequence[Trajectory]) -> set[uuid.UUID]:
    """The memories whose pitfalls may change because one of `trajectories` has or had a failed verdict."""
    ever_failed = Assessment.objects.filter(trajectory__in=trajectories, trajectory__verdicts__status=Status.FAILED)
    tasks = set(ever_failed.values_list("task", flat=True))
    contributions = Contribution.objects.filter(trajectory__assessment__task__in=tasks)
    return set(contributions.values_list("memory_id", flat=True).distinct())


# Maps a verified run's id to its assessment and the assessments of failed runs of the same task.
type FailureContrasts = dict[int, tuple[Assessment, list[Assessment]]]


def load_contrasts(contributions: Iterable[Contribution]) -> FailureContrasts:
    assessments = Assessment.objects.filter(pk__in=[contribution.trajectory_id for contribution in contributions])
    failures_by_task: dict[int | None, list[Assessment]] = defaultdict(list)
    earliest_failures = same_task_runs.get_earliest_assessments(
        {task for (task,) in assessments.values_list("task") if task is not None}, failed=True
    )
    for failure in earliest_failures.select_related("trajectory").defer("trajectory__payload"):
        failures_by_task[failure.task].append(failure)
    return {
        assessment.pk: (assessment, failures_by_task[assessment.task])
        for assessment in assessments.filter(task__in=failures_by_task)
    }


def derive_pitfalls(
    procedure: Procedure, sample: Collection[Contribution], contrasts: FailureContrasts
) -> list[StepAssertion]:
    pairs = [contrasts[pk] for pk in sorted(contrasts.keys() & {contribution.trajectory_id for contribution in sample})]
    failures = {failure.pk: failure for _, task_failures in pairs for failure in task_failures}
    evidence_by_pitfall: dict[tuple[str, str], dict[str, Evidence]] = defaultdict(dict)
    for _, failure in sorted(failures.items()):
        external_id = failure.trajectory.external_id
        signatures: list[RunSignature] = [
            verified.analysis.outline for verified, _ in pairs if verified.task == failure.task
        ]
        for divergence in find_failure_causes(failure.analysis.outline, signatures):
            if pitfall := _describe_divergence(divergence, procedure):
                evidence_by_pitfall[pitfall].setdefault(external_id, Evidence(external_id, divergence.step))
    recurring = sorted(
        (pair for pair in evidence_by_pitfall.items() if len(pair[1]) >= _MIN_OCCURRENCES),
        key=lambda pair: -len(pair[1]),
    )
    return [
        StepAssertion(step=step, text=text, evidence=list(evidence.values())[:_MAX_EVIDENCE])
        for (step, text), evidence in recurring[:_MAX_PITFALLS]
    ]


def _describe_divergence(divergence: Divergence, procedure: Procedure) -> tuple[str, str] | None:
    """Returns the pitfall's (step id, text), or None if `divergence` yields no pitfall."""
    step = next((step for step in procedure.steps if step.tool == divergence.tool), None)
    if step is None:
        # A partial procedure omits calls that the run's other subtasks need, so it cannot prove a call unnecessary.
        is_unnecessary_call = (
            divergence.kind == "extra" and not procedure.part and _PLAIN_NAME.fullmatch(divergence.tool)
        )
        text = f"Runs that called {divergence.tool} for such a task failed; the verified ones did not call it."
        return (procedure.steps[-1].id, text) if is_unnecessary_call and procedure.steps else None
    if divergence.kind == "value":
        text = f"Runs have failed by passing the wrong {divergence.parameter} in {{step}}; check it against its source."
        is_safe_parameter = divergence.parameter in step.args and _PLAIN_NAME.fullmatch(divergence.parameter)
        return (step.id, text) if is_safe_parameter else None
    if divergence.kind == "extra":
        return step.id, "Runs have failed by doing {step} more often than the task called for."
    return step.id, "Runs that left out {step} failed."


def add_pitfalls(compiled: CompiledMemory, pitfalls: list[StepAssertion]) -> CompiledMemory:
    procedure = compiled.procedure
    return replace(compiled, procedure=replace(procedure, pitfalls=procedure.pitfalls + pitfalls))

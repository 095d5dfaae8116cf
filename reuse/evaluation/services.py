"""The service behind the `evaluate` command."""

from collections.abc import Sequence

from msgspec.structs import replace

from banks.models import Bank
from memory.embeddings.model_loader import get_encoder
from memory.embeddings.vector_search import AccessScope
from reuse.evaluation.holdout import HoldoutEvaluation
from reuse.evaluation.report import MIN_CASES, EvaluationReport, RegressionCase
from reuse.schemas import ParsedQuery
from reuse.services import compute_answer
from trajectories.models import Status, Trajectory, TrajectoryQuerySet
from trajectories.run import Run

MAX_RUNS = 1_000
MAX_BYTES = 256 << 20


def evaluate_bank(*, bank: Bank, regression_cases: Sequence[RegressionCase] = ()) -> EvaluationReport:
    """Evaluate `bank` without writing. `regression_cases` run against the current bank, including its curation."""
    verified = bank.trajectories.filter(status=Status.VERIFIED, superseded=False, private_to=None)
    runs = _sample_runs(verified)
    holdout = HoldoutEvaluation(get_encoder(), runs)
    has_enough_data = len(holdout.held_out) >= MIN_CASES
    return EvaluationReport(
        bank=bank.name,
        verified_runs=verified.count(),
        sampled_runs=len(runs),
        tasks=len(holdout.held_out),
        enough_data=has_enough_data,
        methods=holdout.compute_metrics() if has_enough_data else {},
        regression_cases=len(regression_cases),
        regressions=[case for case in regression_cases if _is_served(bank, case)],
    )


def _sample_runs(verified: TrajectoryQuerySet) -> list[Run]:
    """Sample in digest order, which is pseudorandom and deterministic."""
    sampled_ids = verified.order_by("digest", "pk").select_ids_within_limits(MAX_RUNS, MAX_BYTES)
    rows = Trajectory.objects.with_payload().filter(pk__in=sampled_ids).order_by("digest", "pk")
    return [replace(row.run, id=row.external_id, scope=row.scope) for row in rows.iterator(50)]


def _is_served(bank: Bank, case: RegressionCase) -> bool:
    _, answer = compute_answer(access_scope=AccessScope(bank.pk, case.scope), parsed_query=ParsedQuery(task=case.task))
    return any(source.memory == case.memory for source in answer.sources)

"""Runs a playbook search on a bank's labelled runs, and stages the result."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta

import msgspec
from django.db import connection, transaction
from django.db.models import OuterRef, Q, Subquery
from django.utils import timezone
from msgspec.structs import replace

from banks.errors import RequestRefusedError
from banks.models import Bank
from curation.editing import corrections
from curation.playbooks import enforcement, llm_proposer, versions
from curation.playbooks.evaluator import EvaluatorError
from curation.playbooks.proposals import EditProposal
from curation.playbooks.report import PlaybookEdit, SearchReport
from curation.playbooks.run_summary import RunSummary, summarize_run
from curation.playbooks.scoring import PlaybookScorer, ReplayScorer
from curation.playbooks.search import SearchConfig, run_search
from curation.playbooks.splitting import MAX_TASKS, split_by_task
from reuse.models import Improvement
from trajectories import llm_client
from trajectories.factories import create_redactor, load_eraser
from trajectories.models import Outcome, Status, Trajectory, TrajectoryQuerySet
from trajectories.serialization import sanitize_for_storage

State = Improvement.State

MAX_RUNS = 3_000
MAX_BYTES = 256 << 20
# A search without a progress update for this long is presumed dead. An evaluator may take hours for one edit.
_REPLAY_HEARTBEAT_TIMEOUT = timedelta(minutes=10)
_EVALUATOR_HEARTBEAT_TIMEOUT = timedelta(hours=6)
_MAX_EARLIER_SEARCHES = 50
_RUNS_PER_UPDATE = 200
# A loose index scan, because DISTINCT would read every run.
_SCOPES_SQL = """
    WITH RECURSIVE found(scope) AS (
        SELECT ''::text UNION ALL
        SELECT (
            SELECT run.scope FROM trajectories_trajectory run
            WHERE bank_id = %s AND NOT superseded AND run.scope > found.scope ORDER BY run.scope LIMIT 1
        ) FROM found WHERE scope IS NOT NULL
    ) SELECT scope FROM found WHERE scope <> '' LIMIT %s
"""


def get_labelled_runs(*, bank: Bank) -> TrajectoryQuerySet:
    """Runs with a known outcome, excluding those that are private to an agent key."""
    attested = Outcome.objects.filter(trajectory=OuterRef("pk"), attested=True).order_by("-pk").values("success")[:1]
    runs = Trajectory.objects.current().filter(bank=bank, private_to=None).alias(attested=Subquery(attested))
    # Includes attested successes that a check sent to review: only they can show that the check is obsolete.
    return runs.filter(Q(status__in=[Status.VERIFIED, Status.FAILED]) | Q(status=Status.REVIEW, attested=True))


def list_scopes(*, bank: Bank, limit: int = 50) -> list[str]:
    """The first `limit` non-empty scope names that have runs, in sort order."""
    with connection.cursor() as cursor:
        cursor.execute(_SCOPES_SQL, [bank.pk, limit])
        return [scope for (scope,) in cursor.fetchall()]


def is_in_progress(improvement: Improvement) -> bool:
    """Whether `improvement` is queued or running, and was updated within its heartbeat timeout."""
    is_replay = improvement.report.get("replayed", True)
    timeout = _REPLAY_HEARTBEAT_TIMEOUT if is_replay else _EVALUATOR_HEARTBEAT_TIMEOUT
    return improvement.state in (State.QUEUED, State.RUNNING) and timezone.now() - improvement.updated < timeout


@transaction.atomic
def enqueue_search(*, bank: Bank, scope: str, author: str) -> Improvement:
    """Queues a replay-scored search for a worker. If one is in progress for `scope`, returns that instead."""
    Bank.objects.select_for_update(no_key=True).get(pk=bank.pk)
    if scope and not get_labelled_runs(bank=bank).filter(scope=scope).exists():
        raise RequestRefusedError(f"Scope {scope!r} has no labelled runs.")
    latest = bank.improvements.filter(scope=scope).first()
    return latest if latest and is_in_progress(latest) else bank.improvements.create(scope=scope, author=author)


def run_queued_searches() -> None:
    for improvement in Improvement.objects.filter(state=State.QUEUED).select_related("bank").order_by("pk"):
        claim = Improvement.objects.filter(pk=improvement.pk, state=State.QUEUED)
        if claim.update(state=State.RUNNING):
            _execute_search(improvement, ReplayScorer(), (), MAX_TASKS, lambda report: None)


def improve_playbook(
    *,
    bank: Bank,
    scope: str = "",
    author: str,
    scorer: PlaybookScorer | None = None,
    proposed: Sequence[EditProposal] = (),
    max_tasks: int = MAX_TASKS,
    on_progress: Callable[[SearchReport], None] = lambda report: None,
) -> Improvement:
    """Runs a search in this process, without changing the playbook. `scorer` defaults to ReplayScorer."""
    improvement = bank.improvements.create(scope=scope, author=author, state=State.RUNNING)
    _execute_search(improvement, scorer or ReplayScorer(), proposed, max_tasks, on_progress)
    return improvement


def _execute_search(
    improvement: Improvement,
    scorer: PlaybookScorer,
    proposed: Sequence[EditProposal],
    max_tasks: int,
    on_progress: Callable[[SearchReport], None],
) -> None:
    bank, scope = improvement.bank, improvement.scope
    current = versions.get_active_version(bank=bank, scope=scope)
    report = SearchReport(replayed=scorer.is_replay, base=current.version, before=current.rules, after=current.rules)

    def save_progress(report: SearchReport) -> None:
        _save_report(improvement, State.RUNNING, report)
        on_progress(report)

    state = State.FAILED
    try:
        active_corrections = corrections.list_active_corrections(bank=bank)
        regression_tasks = [correction.task for correction in active_corrections if correction.scope == scope]
        split = split_by_task(_load_run_summaries(bank, scope, report, save_progress), regression_tasks, max_tasks)
        report.tasks = split.sizes
        redacted_proposals = [create_redactor().redact_value(msgspec.to_builtins(proposal)) for proposal in proposed]
        config = SearchConfig(
            scorer=scorer,
            inherited=versions.get_inherited_rules(bank=bank, scope=scope),
            enforced=enforcement.filter_enforced_rules(bank=bank, scope=scope, rules=current.rules),
            proposed=[EditProposal(**fields).build_edit(current.rules, "curator") for fields in redacted_proposals],
            rejected=_load_rejected_edits(improvement, report),
            proposer=llm_proposer.propose_edits if llm_client.is_configured() else None,
            on_progress=save_progress,
        )
        state = State.STAGED if run_search(split, report, config).has_changes else State.UNCHANGED
    except EvaluatorError as error:
        report.remarks.append(str(error))
    finally:
        _save_report(improvement, state, report)


def _load_run_summaries(
    bank: Bank, scope: str, report: SearchReport, on_progress: Callable[[SearchReport], None]
) -> Iterator[RunSummary]:
    """Selects the newest runs, because rules must match the current agent and tools."""
    run_ids = (
        get_labelled_runs(bank=bank).filter(scope=scope).order_by("-pk").select_ids_within_limits(MAX_RUNS, MAX_BYTES)
    )
    for row in Trajectory.objects.with_payload().filter(pk__in=run_ids).order_by("pk").iterator(50):
        if report.runs % _RUNS_PER_UPDATE == 0:
            report.stage, report.progress = f"Reading {len(run_ids):,} runs", 0.1 * report.runs / len(run_ids)
            on_progress(report)
        report.runs += 1
        yield summarize_run(replace(row.run, id=row.external_id), row.status != Status.FAILED)


def _load_rejected_edits(improvement: Improvement, report: SearchReport) -> list[PlaybookEdit]:
    """Edits that earlier searches rejected or pruned. Also sets `report.earlier_tests`.

    A rejection expires once the task count has doubled. A rejection by replay does not apply to an evaluator's search.
    """
    others = improvement.bank.improvements.filter(scope=improvement.scope).exclude(pk=improvement.pk)
    earlier_reports = [versions.decode_report(other) for other in others[:_MAX_EARLIER_SEARCHES]]
    report.earlier_tests = sum(1 for earlier in earlier_reports if earlier.test is not None)

    def still_applies(earlier: SearchReport) -> bool:
        if earlier.replayed and not report.replayed:
            return False
        return sum(report.tasks) < 2 * sum(earlier.tasks)

    return [
        result.edit if result.state == "rejected" else PlaybookEdit(result.edit.old)
        for earlier in filter(still_applies, earlier_reports)
        for result in earlier.tried
        if result.state in ("rejected", "pruned")
    ]


def _save_report(improvement: Improvement, state: str, report: SearchReport) -> None:
    # A value may have been erased since the runs were loaded.
    improvement.report = sanitize_for_storage(msgspec.to_builtins(load_eraser(improvement.bank_id).erase(report)))
    improvement.state = state
    improvement.save(update_fields=["state", "report", "updated"])

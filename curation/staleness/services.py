import logging
import math
import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, Max, OuterRef, Q, QuerySet
from django.utils import timezone

from banks.models import Bank
from curation.staleness import environment, missing_commands, outcome_checks
from curation.staleness.availability import has_missing_error
from curation.staleness.environment_requirements import EnvironmentSnapshot
from curation.staleness.reasons import UNUSED_REASON, StalenessFault
from memory.models import Contribution, Memory, MemoryQuerySet, MemoryState
from memory.services import set_state
from reuse.feedback import counters
from reuse.feedback.posterior import Posterior
from reuse.models import Adherence, Ledger, Record, Report
from reuse.queries import list_latest_reports
from trajectories.models import Status, Trajectory
from trajectories.serialization import sanitize_for_storage

logger = logging.getLogger(__name__)

UNUSED_DAYS = 90
SWEEP_INTERVAL_SECONDS = 120
MEMORIES_PER_PARTITION = 1_000
_BATCH_SIZE = 50
_MAX_RECENT_REPORTS = 100
_MAX_SNAPSHOTS = 200
_ENVIRONMENT_REASONS = ("tool_gone", "parameters", "result_path", "control")
# A later verified run of the same procedure clears these reasons. "retired" and "harmful" persist.
_REASONS_CLEARED_BY_RUN = ("failures", "replaced", *_ENVIRONMENT_REASONS)


def evaluate_due_memories() -> bool:
    """Updates the ranking boost and staleness of a batch of memories with new outcomes. False if none is due."""
    due_ids = list(Record.objects.filter(due=True).values_list("pk", flat=True)[:_BATCH_SIZE])
    for pk in due_ids:
        with transaction.atomic():
            for memory in Memory.objects.select_for_update(no_key=True).filter(pk=pk):
                Record.objects.filter(pk=pk).update(due=False)
                try:
                    _evaluate_memory(memory, Record.objects.get(pk=pk))
                except Exception:
                    # One failing memory must not block the queue.
                    logger.exception("Could not evaluate memory %s; it will be retried on its next outcome.", pk)
    return bool(due_ids)


@transaction.atomic
def _evaluate_memory(memory: Memory, record: Record) -> None:
    _as_queryset(memory).update(standing=Posterior(record.successes, record.failures).ranking_boost)
    if memory.state == MemoryState.STALE and memory.state_reason == "failures":
        _recheck_failures(memory, record)
    elif memory.runs and memory.state == MemoryState.ACTIVE and (fault := _detect_fault(memory, record)):
        _mark_stale(memory, fault)


def _as_queryset(memory: Memory) -> QuerySet[Memory]:
    return Memory.objects.filter(pk=memory.pk)


def _get_attested_reports(memory: Memory, since: datetime | None) -> list[Report]:
    """Filters out agents' claims before the limit, so that they cannot displace attested outcomes."""
    attested = Q(trusted=True) | Q(posted__isnull=False) | Q(judged__isnull=False)
    return list(
        list_latest_reports(memory=memory).filter(attested, asked__gt=since or counters.EPOCH)[:_MAX_RECENT_REPORTS]
    )


def _detect_fault(memory: Memory, record: Record) -> StalenessFault | None:
    reports = _get_attested_reports(memory, record.fresh_start)
    run_reports = [report for report in reports if report.trajectory_id and report.trusted]
    if any(
        not report.success or report.adherence != Adherence.FOLLOWED
        for report in run_reports[: environment.MIN_DIRECT_RUNS]
    ):
        last_confirming_run_id = memory.contributions.aggregate(last=Max("trajectory_id", default=0))["last"]
        newer_runs = Trajectory.objects.filter(
            pk__in=[report.trajectory_id for report in run_reports], pk__gt=last_confirming_run_id
        )
        if fault := environment.detect_direct_fault(
            memory, environment.load_snapshots(newer_runs, 2 * environment.MIN_DIRECT_RUNS)
        ):
            return fault
    return (
        outcome_checks.detect_failure_streak(record, reports)
        or outcome_checks.detect_negative_effect(record, reports)
        or outcome_checks.detect_replacement(memory, reports)
    )


def _recheck_failures(memory: Memory, record: Record) -> None:
    """Reinstates `memory` if a cited failure was relabelled and the failure streak no longer holds."""
    cited_reports = Report.objects.filter(pk__in=memory.state_evidence.get("recalls", []))
    is_corrected = any(counters.get_attributed_outcome(report) is not False for report in cited_reports)
    if is_corrected and not outcome_checks.detect_failure_streak(record, _get_attested_reports(memory, None)):
        reinstate_memories(memories=_as_queryset(memory))


@transaction.atomic
def _mark_stale(memory: Memory, fault: StalenessFault) -> None:
    now, last_run_id = timezone.now(), Trajectory.objects.aggregate(last=Max("pk", default=0))["last"]
    evidence = sanitize_for_storage(fault.evidence | {"at": now.isoformat(), "as_of": last_run_id})
    active = _as_queryset(memory).filter(state=MemoryState.ACTIVE)
    if set_state(memories=active, state=MemoryState.STALE, reason=fault.reason, evidence=evidence):
        Record.objects.update_or_create(memory=memory, defaults={"fresh_start": now})


def reinstate_memories(*, memories: QuerySet[Memory]) -> int:
    """Activates the stale `memories` and returns their count. Only new evidence can make them stale again."""
    return set_state(memories=memories.filter(state=MemoryState.STALE), state=MemoryState.ACTIVE)


def reinstate_confirmed_memories(trajectories: Sequence[Trajectory]) -> None:
    """Reinstates the stale memories to which one of `trajectories` contributed after `as_of`."""
    stale = Memory.objects.filter(state=MemoryState.STALE, state_reason__in=_REASONS_CLEARED_BY_RUN)
    contributions = Contribution.objects.filter(trajectory__in=trajectories, memory__in=stale)
    rows = contributions.values_list("memory_id", "trajectory_id", "memory__state_evidence")
    if confirmed_ids := [memory_id for memory_id, run_id, evidence in rows if run_id > evidence.get("as_of", run_id)]:
        reinstate_memories(memories=Memory.objects.filter(pk__in=confirmed_ids))


def sync_missing_commands(trajectories: Sequence[Trajectory]) -> None:
    """Marks the memories whose command one of `trajectories` shows to be gone, and reinstates them if it is back."""
    trusted_runs = [run for run in trajectories if not run.private_to_id]
    verified_runs = [run for run in trusted_runs if run.status == Status.VERIFIED and not run.superseded]
    stale = Memory.objects.with_runs().filter(
        bank__in={run.bank_id for run in trusted_runs},
        scope__in={run.scope for run in trusted_runs},
        state=MemoryState.STALE,
        state_reason=missing_commands.MISSING_REASON,
    )
    scopes = {(run.bank_id, run.scope) for run in verified_runs if has_missing_error(run.run)}
    # A superseded run's evidence holds for its longer version.
    retracted_ids = {run.pk for run in trusted_runs if run.status != Status.VERIFIED and not run.superseded}
    snapshots = [EnvironmentSnapshot(run.pk, run.external_id, run.scope, run.created, run.run) for run in verified_runs]
    scope_keys = {run.pk: (run.bank_id, run.scope) for run in verified_runs}
    reinstated_scopes = set()
    for memory in stale:
        key = (memory.bank_id, memory.scope)
        if memory.state_evidence.get("run") in retracted_ids or missing_commands.is_resolved(
            memory, [snapshot for snapshot in snapshots if scope_keys[snapshot.run_id] == key]
        ):
            reinstate_memories(memories=_as_queryset(memory))
            # Another command of it may still be missing, on evidence from before it became stale.
            Record.objects.filter(pk=memory.pk).update(fresh_start=None)
            reinstated_scopes.add(key)
    for bank_id, scope in sorted(scopes | reinstated_scopes):
        runs = Trajectory.objects.filter(bank_id=bank_id, scope=scope, status=Status.VERIFIED)
        if (bank_id, scope) not in reinstated_scopes:
            runs = runs.filter(pk__gte=min(scope_keys))
        _mark_missing_commands(bank_id, scope, environment.load_snapshots(runs, _MAX_SNAPSHOTS))


def _mark_missing_commands(bank_id: int, scope: str, snapshots: Sequence[EnvironmentSnapshot]) -> None:
    """`snapshots` are the latest verified runs of `scope`."""
    if not (missing := missing_commands.find_missing_invocations(snapshots)):
        return
    served = Memory.objects.served().filter(bank_id=bank_id, scope=scope).order_by("pk")
    fresh_starts = dict(Record.objects.filter(memory__in=served).values_list("pk", "fresh_start"))
    for memory in served.only("packed").iterator(200):
        since = fresh_starts.get(memory.pk) or counters.EPOCH
        recent = [entry for entry in missing if entry.snapshot.created > since]
        if recent and (entry := missing_commands.find_used_invocation(memory, recent)):
            _mark_stale(memory, entry.to_fault())
    missing_commands.withdraw_hints(bank_id, scope, missing)


def get_served_memories_using_tool(*, bank: Bank, tool: str) -> QuerySet[Memory]:
    """The memories that `retire_tool` would mark as stale."""
    return Memory.objects.served().filter(bank=bank, tools__contains=[sanitize_for_storage(tool)])


def retire_tool(*, bank: Bank, tool: str, author: str) -> int:
    """Marks the served memories that use `tool` as stale until a curator reinstates them. Returns their count."""
    evidence = sanitize_for_storage({"tool": tool, "author": author or "A curator", "at": timezone.now().isoformat()})
    return set_state(
        memories=get_served_memories_using_tool(bank=bank, tool=tool),
        state=MemoryState.STALE,
        reason="retired",
        evidence=evidence,
    )


def sweep_bank(*, bank: Bank) -> None:
    """The periodic job: detects staleness that no single outcome reveals."""
    counters.roll_up_recalls(bank_id=bank.pk)
    _flag_unused(bank)
    processed_runs = bank.trajectories.filter(due_at=None)
    last_run_id = processed_runs.aggregate(last=Max("pk", default=0))["last"]
    if Ledger.objects.filter(pk=bank.pk).exclude(surveyed=last_run_id).exists():
        memories, partition_count = _select_partition(Memory.objects.with_runs().filter(bank=bank))
        snapshots = environment.load_snapshots(processed_runs, _MAX_SNAPSHOTS)
        _scan_environment(memories, environment.EnvironmentScanner(snapshots))
        # An older run that is verified late can create a memory after the evidence against it was processed.
        verified_runs = processed_runs.filter(pk__in=[item.run_id for item in snapshots], status=Status.VERIFIED)
        verified_ids = set(verified_runs.values_list("pk", flat=True))
        for scope in {snapshot.scope for snapshot in snapshots}:
            _mark_missing_commands(
                bank.pk, scope, [item for item in snapshots if item.scope == scope and item.run_id in verified_ids]
            )
        if partition_count == 1:
            Ledger.objects.filter(pk=bank.pk).update(surveyed=last_run_id)


def _select_partition(memories: MemoryQuerySet) -> tuple[MemoryQuerySet, int]:
    """Returns one id range of `memories` per sweep, and the range count. A long sweep would delay new runs."""
    partition_count = max(1, math.ceil(memories.count() / MEMORIES_PER_PARTITION))
    partition_index = int(time.time() // SWEEP_INTERVAL_SECONDS) % partition_count
    start, end = (index * 2**128 // partition_count for index in (partition_index, partition_index + 1))
    return memories.filter(pk__range=(UUID(int=start), UUID(int=end - 1))), partition_count


def _scan_environment(memories: MemoryQuerySet, scanner: environment.EnvironmentScanner) -> None:
    memories = memories.filter(scope__in={snapshot.scope for snapshot in scanner.snapshots})
    for memory in memories.filter(state=MemoryState.STALE, state_reason__in=_ENVIRONMENT_REASONS):
        if scanner.is_fault_resolved(memory):
            reinstate_memories(memories=_as_queryset(memory).filter(state_reason=memory.state_reason))
    served = memories.served()
    last_run_ids: dict[UUID, int] = dict(served.values_list("pk").annotate(Max("contributions__trajectory_id")))
    fresh_starts = dict(Record.objects.filter(memory__in=served).values_list("pk", "fresh_start"))
    for memory in served.only("scope", "packed").iterator(200):
        if last_run_ids.get(memory.pk) and memory.packed:
            since = fresh_starts.get(memory.pk) or counters.EPOCH
            if fault := scanner.detect_fault(memory, last_run_ids[memory.pk], since):
                _mark_stale(memory, fault)


@transaction.atomic
def _flag_unused(bank: Bank) -> None:
    cutoff = timezone.now() - timedelta(days=UNUSED_DAYS)
    recalled = Record.objects.filter(memory=OuterRef("pk"), last_wanted__gte=cutoff)
    confirmed = Contribution.objects.filter(memory=OuterRef("pk"), trajectory__created__gte=cutoff)
    in_use = Q(pinned=True) | Q(created__gte=cutoff) | Q(Exists(recalled)) | Q(Exists(confirmed))
    # Rows that the pipeline has locked are left for the next sweep.
    served = Memory.objects.served().filter(bank=bank).select_for_update(no_key=True, skip_locked=True)
    to_flag, to_unflag = served.filter(~in_use, state_reason=""), served.filter(in_use, state_reason=UNUSED_REASON)
    for memories, reason, evidence in [(to_flag, UNUSED_REASON, {"days": UNUSED_DAYS}), (to_unflag, "", {})]:
        memory_ids = list(memories.values_list("pk", flat=True))
        Memory.objects.filter(pk__in=memory_ids).update(state_reason=reason, state_evidence=evidence)

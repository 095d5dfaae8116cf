"""Redacts, deduplicates and stores runs. The sender's key determines whether their outcomes are attested."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import Q, QuerySet
from msgspec import Struct
from msgspec.structs import replace

from banks.locks import BankLock, acquire_bank_lock
from banks.models import Bank, Key, Role
from trajectories import run as canonical
from trajectories.factories import create_redactor, load_eraser
from trajectories.formats.transcript import get_initial_request
from trajectories.ingestion.deduplication import (
    DAMAGED_PREFIX,
    VersionOrder,
    compare_versions,
    compute_prefix_digests,
    covers_run,
    is_incomplete_copy,
)
from trajectories.ingestion.outcome_history import copy_outcomes, inherit_attested_outcome, is_repeated_outcome
from trajectories.models import MAX_NAME_LENGTH, Outcome, Status, StoredSpan, Trace, Trajectory, Verdict
from trajectories.run import Run
from trajectories.serialization import get_unpacked_size, pack_payload, sanitize_for_storage
from trajectories.work_queue import mark_due, notify_worker

_MAX_CONFLICT_RETRIES = 20
_ERASURE_AUTHOR = "forget"


class StoreStatus(StrEnum):
    NEW = "new"
    LONGER = "longer"
    UNCHANGED = "unchanged"
    CONFLICT = "conflict"
    INVALID = "invalid"


class StoreResult(Struct):
    """The result of storing one run. Either `trajectory` or `error` is set."""

    status: StoreStatus
    trajectory: Trajectory | None = None
    error: str = ""


def is_trusted(key: Key | None) -> bool:
    """`key` is None for files imported with `ingest`, which are trusted."""
    return key is None or key.has_role(Role.HARNESS)


def build_outcome_row(trajectory: Trajectory, outcome: canonical.Outcome, key: Key | None) -> Outcome:
    verifier, evidence = sanitize_for_storage([outcome.verifier, outcome.evidence])
    return Outcome(
        trajectory=trajectory,
        success=outcome.success,
        attested=is_trusted(key),
        verifier=verifier,
        evidence=evidence,
        key=key,
    )


def build_content_fields(run: Run) -> dict[str, Any]:
    """Returns the `Trajectory` field values that derive from `run`: the payload and the denormalized columns."""
    payload = pack_payload(replace(run, has_derived_id=False, alternate_id=None))
    return {
        "format": run.format,
        "task": _get_task_column(run),
        "scope": run.scope,
        "subject": run.subject,
        "recall": run.recall,
        "metadata": sanitize_for_storage(run.metadata),
        "step_count": len(run.steps),
        "payload": payload,
        "size": get_unpacked_size(payload),
    }


def store_runs(
    *, bank: Bank, runs: Sequence[Run], key: Key | None = None, trace: Trace | None = None
) -> list[StoreResult]:
    """Returns one result per run. An invalid or conflicting run does not affect the others.

    With `trace`, a run replaces that trace's earlier run of the same id, since a late span can change any step.
    """
    redactor = create_redactor()
    redacted = [redactor.redact_run(run) for run in runs]
    with transaction.atomic():
        # An erasure takes this lock exclusively, so a run is either erased here or found by the erasure's scan.
        acquire_bank_lock(BankLock.ERASURES, bank.pk)
        eraser = load_eraser(bank.pk)
        incoming_runs = [_IncomingRun.from_run(eraser.erase_run(run), key) for run in redacted]
        results = _store_with_retries(bank, incoming_runs, key, trace)
        for incoming, result in zip(incoming_runs, results, strict=True):
            if result.trajectory and eraser.is_erased_run(incoming.run):
                reject_erased_run(result.trajectory)
                StoredSpan.objects.filter(trace=trace.pk if trace else None).delete()
    return results


def reject_erased_run(trajectory: Trajectory) -> None:
    """Rejects an erased subject's run, of which only the id remains, to keep it out of the review queue."""
    findings = [{"message": "Its subject was forgotten, so nothing of it is kept.", "steps": []}]
    if not trajectory.verdicts.filter(author=_ERASURE_AUTHOR).exists():
        Verdict.objects.create(trajectory=trajectory, status=Status.REJECTED, findings=findings, author=_ERASURE_AUTHOR)


def _store_with_retries(
    bank: Bank, incoming_runs: list[_IncomingRun], key: Key | None, trace: Trace | None
) -> list[StoreResult]:
    for _ in range(_MAX_CONFLICT_RETRIES):
        try:
            return _RunBatch(bank, key, trace).store_runs(incoming_runs)
        except IntegrityError:
            # A concurrent request inserted or superseded one of these ids. The retry reads its row.
            continue
    return _RunBatch(bank, key, trace).store_runs(incoming_runs)


class _IncomingRun(Struct):
    run: Run
    digest: str
    prefix_digests: list[str]
    # Appended to digests that serve as ids, so that deduplication does not reveal other agent keys' runs.
    id_suffix: str
    # Other ids under which the run may be stored, such as without its envelope fields.
    alternate_ids: list[str]

    @classmethod
    def from_run(cls, run: Run, key: Key | None) -> _IncomingRun:
        digests = compute_prefix_digests(run)
        id_suffix = "" if key is None or is_trusted(key) else f"-{key.pk}"
        alternate_ids = []
        if run.alternate_id:
            alternate_ids.append(sanitize_for_storage(run.alternate_id))
        elif run.alternate_id is not None:
            bare_run = replace(
                run, task=get_initial_request(run.steps), observation="", scope="", subject="", is_damaged=False
            )
            for recall in dict.fromkeys((run.recall, "")):
                alternate_ids.append(compute_prefix_digests(replace(bare_run, recall=recall))[-1] + id_suffix)
        if run.is_damaged and not run.id:
            alternate_ids.append(digests[-1].removeprefix(DAMAGED_PREFIX) + id_suffix)
        return cls(run, digests[-1], digests[:-1], id_suffix, alternate_ids)

    @property
    def digest_id(self) -> str:
        return self.digest + self.id_suffix

    @property
    def prefix_ids(self) -> list[str]:
        return [digest + self.id_suffix for digest in self.prefix_digests]

    def get_validation_error(self) -> str:
        for field in ("id", "format", "scope", "subject", "recall"):
            value = getattr(self.run, field)
            if len(value) > MAX_NAME_LENGTH:
                return f"`{field}` has {len(value):,} characters; the limit is {MAX_NAME_LENGTH}."
            if "\0" in value:
                return f"`{field}` contains a NUL character."
        return ""


class _RunBatch:
    """Stages all runs in memory, then writes them in bulk."""

    def __init__(self, bank: Bank, key: Key | None, trace: Trace | None) -> None:
        self.bank = bank
        self.key = key
        self.trace = trace
        self.latest_by_id: dict[str, Trajectory] = {}
        self.damaged_by_task: dict[str, list[Trajectory]] = {}
        # The next three are keyed by `id()` of a trajectory, which may have no primary key yet.
        self.stored_outcomes: dict[int, list[Outcome]] = {}
        self.staged_outcomes: dict[int, Outcome] = {}
        self.successors: dict[int, Trajectory] = {}
        self.new_trajectories: list[Trajectory] = []
        self.replacements: list[tuple[Trajectory, Trajectory]] = []
        self.newly_trusted: list[Trajectory] = []

    def store_runs(self, incoming_runs: list[_IncomingRun]) -> list[StoreResult]:
        external_ids: set[str] = set()
        tasks_without_id: set[str] = set()
        for incoming in incoming_runs:
            if incoming.get_validation_error():
                continue
            external_ids.update([incoming.run.id or incoming.digest_id, *incoming.alternate_ids])
            if not incoming.run.id or incoming.run.has_derived_id:
                external_ids.update([incoming.digest_id, *incoming.prefix_ids])
                tasks_without_id.add(_get_task_column(incoming.run))
        has_damaged_id = Q(external_id__gt=DAMAGED_PREFIX, external_id__lt=f"{DAMAGED_PREFIX}g")
        self._load_latest(Q(external_id__in=external_ids) | (has_damaged_id & Q(task__in=tasks_without_id)))
        results = [self._stage_run(incoming) for incoming in incoming_runs]
        new_outcomes = self._get_new_outcomes()
        if self.new_trajectories or new_outcomes or self.newly_trusted:
            self._write_rows(new_outcomes)
        return results

    def _get_rows(self) -> QuerySet[Trajectory]:
        return Trajectory.objects.filter(bank=self.bank).prefetch_related("outcomes")

    def _load_latest(self, condition: Q) -> None:
        for trajectory in self._get_rows().filter(condition).order_by("external_id", "-pk").distinct("external_id"):
            self._register_trajectory(trajectory, list(trajectory.outcomes.all()))

    def _register_trajectory(self, trajectory: Trajectory, outcomes: list[Outcome]) -> None:
        self.latest_by_id[trajectory.external_id] = trajectory
        self.stored_outcomes[id(trajectory)] = outcomes
        if trajectory.digest.startswith(DAMAGED_PREFIX) and trajectory.external_id.startswith(trajectory.digest):
            self.damaged_by_task.setdefault(trajectory.task, []).append(trajectory)

    def _stage_run(self, incoming: _IncomingRun) -> StoreResult:
        if error := incoming.get_validation_error():
            return StoreResult(StoreStatus.INVALID, error=error)
        run = incoming.run
        if run.id:
            result = self._stage_under_id(incoming, run.id)
            # Different runs may share a derived id. All but the first are identified by their content.
            if result.status is not StoreStatus.CONFLICT or not run.has_derived_id:
                return result
        return self._stage_under_id(incoming, incoming.digest_id)

    def _stage_under_id(self, incoming: _IncomingRun, external_id: str) -> StoreResult:
        run, stored = incoming.run, self.latest_by_id.get(external_id)
        if stored is None:
            return self._stage_unused_id(incoming, external_id)
        if not self._can_modify(stored):
            return StoreResult(
                StoreStatus.CONFLICT, error=f"The `id` {external_id!r} is taken by a run that another key sent."
            )
        if stored.digest == incoming.digest:
            return self._stage_duplicate(stored, run)
        if self.trace and stored.trace_id == self.trace.pk:
            return self._stage_trajectory(incoming, external_id, [stored, *self._find_traced_prefix_runs(incoming)])
        order = compare_versions(run, stored.run)
        if order is VersionOrder.EQUAL:
            return self._stage_duplicate(stored, run)
        if order is VersionOrder.OLDER:
            self._stage_failure(stored, run)
            return StoreResult(StoreStatus.UNCHANGED, stored)
        if order is VersionOrder.NEWER or (run.alternate_id == external_id and is_incomplete_copy(stored.run, run)):
            return self._stage_trajectory(incoming, external_id, [stored])
        return StoreResult(StoreStatus.CONFLICT, error=f"The `id` {external_id!r} is taken by a different run.")

    def _stage_unused_id(self, incoming: _IncomingRun, external_id: str) -> StoreResult:
        run = incoming.run
        has_own_id = bool(run.id) and not run.has_derived_id
        replaced = self._find_traced_prefix_runs(incoming)
        for stored in self._get_current([*incoming.alternate_ids, *([] if has_own_id else [incoming.digest_id])]):
            if not has_own_id and compare_versions(run, stored.run) is VersionOrder.EQUAL:
                return self._stage_duplicate(stored, run)
            if is_incomplete_copy(stored.run, run):
                replaced.append(stored)
        if not (has_own_id or self.trace):
            replaced += self._get_current(incoming.prefix_ids)
            damaged_ids = [stored.external_id for stored in self.damaged_by_task.get(_get_task_column(run), ())]
            replaced += [stored for stored in self._get_current(damaged_ids) if is_incomplete_copy(stored.run, run)]
        return self._stage_trajectory(incoming, external_id, list({id(old): old for old in replaced}.values()))

    def _get_current(self, external_ids: list[str]) -> list[Trajectory]:
        candidates = filter(None, map(self.latest_by_id.get, external_ids))
        return [trajectory for trajectory in candidates if not trajectory.superseded and self._can_modify(trajectory)]

    def _find_traced_prefix_runs(self, incoming: _IncomingRun) -> list[Trajectory]:
        """Returns prefixes of `incoming` from other traces. Each chat turn may be a trace with the history."""
        if not self.trace:
            return []
        traced_runs = Trajectory.objects.current().filter(key=self.key, trace__isnull=False).exclude(trace=self.trace)
        return list(traced_runs.filter(digest__in=incoming.prefix_digests))

    def _can_modify(self, trajectory: Trajectory) -> bool:
        return self.key is None or is_trusted(self.key) or trajectory.key_id == self.key.pk

    def _stage_duplicate(self, stored: Trajectory, run: Run) -> StoreResult:
        """A duplicate can add an outcome, and a duplicate from a trusted key shares an agent's private run."""
        if stored.superseded:
            self._stage_failure(stored, run)
        else:
            if not (self.trace and run.outcome == stored.run.outcome):
                self._stage_outcome(stored, run)
            if stored.private_to_id and is_trusted(self.key):
                self.newly_trusted.append(stored)
        return StoreResult(StoreStatus.UNCHANGED, stored)

    def _stage_failure(self, stored: Trajectory, shorter_run: Run) -> None:
        """A failure of a shorter copy applies to the current version. Its success says nothing of later steps."""
        if shorter_run.outcome and not shorter_run.outcome.success and (current := self._find_successor(stored)):
            self._stage_outcome(current, shorter_run)

    def _find_successor(self, trajectory: Trajectory) -> Trajectory | None:
        """Returns the current version of `trajectory`, which has another id if ids are digests."""
        while id(trajectory) in self.successors:
            trajectory = self.successors[id(trajectory)]
        if not trajectory.superseded:
            return trajectory
        candidates = self._get_rows().filter(
            superseded=False,
            scope=trajectory.scope,
            step_count__gte=trajectory.step_count,
            task__startswith=trajectory.task,
        )
        for candidate in candidates.order_by("pk").iterator(chunk_size=100):
            if self._can_modify(candidate) and covers_run(candidate.run, trajectory.run):
                if candidate.external_id not in self.latest_by_id:
                    self._register_trajectory(candidate, list(candidate.outcomes.all()))
                return self._find_successor(self.latest_by_id[candidate.external_id])
        return None

    def _stage_outcome(self, trajectory: Trajectory, run: Run) -> None:
        if run.outcome:
            self.staged_outcomes[id(trajectory)] = build_outcome_row(trajectory, run.outcome, self.key)

    def _get_new_outcomes(self) -> list[Outcome]:
        """Only the last outcome of each run counts, so that sending the same batch again changes nothing."""
        staged = self.staged_outcomes.items()
        return [row for key, row in staged if not is_repeated_outcome(row, self.stored_outcomes[key])]

    def _stage_trajectory(self, incoming: _IncomingRun, external_id: str, replaced: list[Trajectory]) -> StoreResult:
        run = incoming.run
        trajectory = Trajectory(
            bank=self.bank,
            external_id=external_id,
            key=self.key,
            trace=self.trace,
            digest=incoming.digest,
            private_to=None if is_trusted(self.key) else self.key,
            **build_content_fields(run),
        )
        for old in replaced:
            old.superseded = True
            self.successors[id(old)] = trajectory
            self.replacements.append((old, trajectory))
        self._register_trajectory(trajectory, [])
        self.new_trajectories.append(trajectory)
        # A late span repeats the trace's own outcome, which must not override a later label.
        if not any(self._is_same_trace(old) and old.run.outcome == run.outcome for old in replaced):
            self._stage_outcome(trajectory, run)
        return StoreResult(StoreStatus.LONGER if replaced else StoreStatus.NEW, trajectory)

    def _is_same_trace(self, trajectory: Trajectory) -> bool:
        return self.trace is not None and trajectory.trace_id == self.trace.pk

    @transaction.atomic
    def _write_rows(self, new_outcomes: list[Outcome]) -> None:
        rows = Trajectory.objects.all()
        relabelled_ids = [outcome.trajectory.pk for outcome in new_outcomes if outcome.trajectory.pk]
        if mark_due(rows.current().filter(pk__in=relabelled_ids), status=Status.PENDING) < len(relabelled_ids):
            raise IntegrityError("a run was superseded while its outcome was being stored")
        for outcome in new_outcomes:
            outcome.trajectory.status = Status.PENDING
        mark_due(rows.filter(pk__in=[old.pk for old, _ in self.replacements if old.pk]), superseded=True)
        mark_due(rows.filter(pk__in=[trajectory.pk for trajectory in self.newly_trusted]), private_to=None)
        # A consistent insertion order prevents deadlocks between batches that share ids.
        rows.bulk_create(sorted(self.new_trajectories, key=lambda trajectory: trajectory.external_id))
        if self.new_trajectories:  # a new row is due by default
            notify_worker()
        for old, new in self.replacements:
            _copy_rejection(old, new)
            if self._is_same_trace(old):
                copy_outcomes(list(Outcome.objects.filter(trajectory=old)), new)
        Outcome.objects.bulk_create(new_outcomes)
        for old, new in self.replacements:
            inherit_attested_outcome(old, new)


def _get_task_column(run: Run) -> str:
    return sanitize_for_storage(run.task[: settings.MAX_TASK_CHARS])


def _copy_rejection(old: Trajectory, new: Trajectory) -> None:
    """Appending a step must not undo a rejection."""
    ruling = old.verdicts.exclude(author="").last()
    if ruling and ruling.status == Status.REJECTED:
        Verdict.objects.create(trajectory=new, status=ruling.status, findings=ruling.findings, author=ruling.author)

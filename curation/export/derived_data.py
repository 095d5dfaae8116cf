"""Derives the data that an export omits. Runs are not verified again, so each keeps its exported verdict."""

import msgspec
from django.db.models import Max

from banks.models import Bank
from curation.export import format_1
from curation.retention.archive_purge import iter_batches
from memory import succession
from memory.models import Contribution, Memory
from memory.services import rederive_runs
from trajectories.models import Assessment
from trajectories.verdicts import rule_sets, same_task_runs
from trajectories.verification import analyze_run


def derive_omitted_data(bank: Bank, memberships: succession.Memberships | None) -> list[str]:
    """`memberships` is None for format 1. Returns a line for each curated memory that no run was assigned to."""
    legacy_memories = format_1.describe_exported_memories(bank) if memberships is None else []
    # This comes first, because a memory's pitfalls depend on the assessments of other memories' runs.
    _examine_runs(bank)
    run_ids = list(bank.trajectories.filter(superseded=False).order_by("pk").values_list("pk", flat=True))
    for batch in iter_batches(run_ids):
        rederive_runs(batch)
    warnings = []
    if memberships is None:
        warnings = format_1.restore_curation(bank, legacy_memories)
    else:
        new_memberships = succession.load_memberships(Contribution.objects.filter(memory__bank=bank))
        succession.apply_transitions(succession.find_transitions(memberships, new_memberships))
    _reset_staleness_watermarks(bank)
    return warnings


def _examine_runs(bank: Bank) -> None:
    rule_set = rule_sets.list_versions(bank=bank).first()
    assessments = Assessment.objects.filter(bank=bank, task__isnull=False)
    for batch in iter_batches(list(assessments.values_list("pk", flat=True))):
        rows = []
        for row in assessments.filter(pk__in=batch).select_related("trajectory").iterator(5):
            analysis = analyze_run(row.trajectory.run, rule_set.rules if rule_set else ())
            task_key = same_task_runs.compute_task_key(row.trajectory, analysis.task)
            rows.append(Assessment(pk=row.pk, task=task_key, packed=msgspec.msgpack.encode(analysis)))
        Assessment.objects.bulk_update(rows, ["task", "packed"])


def _reset_staleness_watermarks(bank: Bank) -> None:
    """`as_of` is a run's primary key in the source database; only later runs reinstate a memory."""
    last_run_id = bank.trajectories.aggregate(last=Max("pk", default=0))["last"]
    for pk, evidence in bank.memories.filter(state_evidence__has_key="as_of").values_list("pk", "state_evidence"):
        Memory.objects.filter(pk=pk).update(state_evidence=evidence | {"as_of": last_run_id})

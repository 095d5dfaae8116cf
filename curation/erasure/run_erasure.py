"""Rewrites stored runs without a forgotten value. A run keeps its verdict, unless its subject is forgotten."""

from collections.abc import Collection

import msgspec
from msgspec.structs import replace

from banks.models import Bank, Move
from memory.services import rederive_runs
from reuse.models import Recall
from trajectories.ingestion.deduplication import compute_prefix_digests
from trajectories.ingestion.run_store import build_content_fields, reject_erased_run
from trajectories.models import Assessment, Consultation, Status, StoredSpan, Trajectory
from trajectories.redaction.erasing import Eraser
from trajectories.run import Run
from trajectories.verdicts.same_task_runs import compute_task_key
from trajectories.verification import analyze_run
from trajectories.work_queue import mark_due


class RunEraser:
    """Erases from the runs with `external_ids`. One version of a run may name the subject that another lacks."""

    def __init__(self, bank: Bank, eraser: Eraser, external_ids: Collection[str]) -> None:
        self._bank, self._eraser = bank, eraser
        self._versions = Trajectory.objects.filter(bank=bank, external_id__in=external_ids).order_by("pk")
        self.forgotten_subjects = {
            external_id: subject
            for external_id, subject in self._versions.exclude(subject="").values_list("external_id", "subject")
            if eraser.is_forgotten_subject(subject)
        }

    def erase_content(self, row: Trajectory) -> Run:
        if not row.run.subject and (subject := self.forgotten_subjects.get(row.external_id)):
            return self._eraser.erase_run(replace(row.run, subject=subject))
        return self._eraser.erase_run(row.run)

    def save_runs(self, run_ids: list[int]) -> None:
        """Call it in a transaction, so that no data derived from the old text outlasts it."""
        for row in self._versions.filter(pk__in=run_ids).with_payload().select_for_update().iterator(5):
            erased_run = self.erase_content(row)
            self._save_content(row, erased_run)
            if self._eraser.is_erased_run(erased_run):
                self._reject_run(row)
            else:
                self._update_assessment(row, erased_run)
        rederive_runs(run_ids)
        # Last, because deriving finds the memories that cite a failed run through its verdicts and its task.
        for row in Trajectory.objects.filter(pk__in=run_ids, step_count=0).with_payload():
            if self._eraser.is_erased_run(row.run):
                row.verdicts.all().delete()
                reject_erased_run(row)
                Assessment.objects.filter(pk=row.pk).delete()
                mark_due(Trajectory.objects.filter(pk=row.pk))

    def _save_content(self, row: Trajectory, erased_run: Run) -> None:
        digest = compute_prefix_digests(erased_run)[-1]
        # The id that an import would now assign. The old digest would also let someone verify a guess of the value.
        external_id = erased_run.id or row.external_id.replace(row.digest, digest)
        duplicates = Trajectory.objects.current().filter(bank=self._bank, external_id=external_id).exclude(pk=row.pk)
        stored_row = Trajectory.objects.filter(pk=row.pk)
        if not row.superseded and duplicates.exists():
            mark_due(stored_row, superseded=True)
        stored_row.update(external_id=external_id, digest=digest, **build_content_fields(erased_run))
        Move.objects.filter(bank=self._bank, run=row.external_id).update(run=external_id)

    def _reject_run(self, row: Trajectory) -> None:
        """The recall, spans, outcomes and verifiers' answers of a subject's run also concern the subject."""
        Recall.objects.filter(bank=self._bank, pk=row.recall).delete()
        StoredSpan.objects.filter(trace=row.trace_id).delete()
        Consultation.objects.filter(trajectory=row).delete()
        row.outcomes.all().delete()
        Trajectory.objects.filter(pk=row.pk).update(status=Status.REJECTED)
        Assessment.objects.filter(pk=row.pk).update(failed=False, priority=None)

    def _update_assessment(self, row: Trajectory, erased_run: Run) -> None:
        """Replaces the checksums of the old text. The findings stay, since the verdict rests on them."""
        for assessment in Assessment.objects.filter(pk=row.pk, task__isnull=False):
            old_analysis = assessment.analysis
            analysis = replace(
                analyze_run(erased_run),
                findings=self._eraser.erase(old_analysis.findings),
                signals=old_analysis.signals,
            )
            Assessment.objects.filter(pk=row.pk).update(
                task=compute_task_key(row, analysis.task), packed=msgspec.msgpack.encode(analysis)
            )

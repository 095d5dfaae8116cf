"""Scans the tables of a bank in batches. Its state is serializable, so another process can resume it."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from django.db.models import Max, Model, Q, QuerySet
from msgspec import Struct

from banks.models import Bank, Forgotten
from curation import table_registry
from curation.erasure.row_erasure import compute_updates, erase_rows, get_content_columns
from curation.erasure.run_erasure import RunEraser
from curation.erasure.schemas import MatchedText, VerdictChange
from curation.models import Erasure
from memory.models import Contribution, Memory, OldValues, Rereading, Sighting, Vector
from reuse.models import Recall
from trajectories.models import Status, Trajectory
from trajectories.redaction.erasing import RecordingEraser

MAX_BATCH_ROWS = 50
_MAX_BATCH_BYTES = 1024 * 1024
_MAX_LISTED_RUNS = 20
_MAX_LISTED_VERDICT_CHANGES = 1_000
_MAX_LISTED_TEXTS = 50
_MAX_TEXT_LENGTH = 200
# These tables hold only digests, or data that is re-derived with its run.
_SKIPPED_MODELS = (Forgotten, Erasure, Contribution, Sighting, Vector, Rereading, OldValues)


class SweepState(Struct):
    """Stored in `Erasure.state`, so it must contain no text of the bank."""

    # Labels of the tables that remain. `last_id` is the last scanned primary key of the first.
    tables: list[str] = []
    # Later runs were erased when they were stored.
    max_run_id: int = 0
    total_rows: int = 0
    last_id: int | str | None = None
    scanned_rows: int = 0
    match_counts: dict[str, int] = {}
    memory_ids: set[str] = set()
    # The primary key and the old status of the first runs that are rejected.
    rejected_runs: list[tuple[int, str]] = []
    rejected_run_count: int = 0

    @property
    def places(self) -> dict[str, int]:
        counts = {"run": 0, **self.match_counts, "memory": len(self.memory_ids)}
        return {kind: count for kind, count in counts.items() if count}

    def get_verdict_changes(self) -> list[VerdictChange]:
        old_statuses = dict(self.rejected_runs)
        runs = Trajectory.objects.filter(pk__in=old_statuses).order_by("pk").values_list("pk", "external_id")
        return [VerdictChange(external_id, old_statuses[pk], Status.REJECTED.value) for pk, external_id in runs]


def _get_scanned_models() -> dict[str, type[Model]]:
    # Runs come first, because most other rows are derived from them.
    models: list[type[Model]] = [Trajectory, *table_registry.CONTENT_TABLES]
    return {model._meta.label: model for model in models if model not in _SKIPPED_MODELS and get_content_columns(model)}


def get_max_run_id(bank: Bank) -> int:
    return int(bank.trajectories.aggregate(last=Max("pk", default=0))["last"])


def create_sweep_state(bank: Bank) -> SweepState:
    models = _get_scanned_models()
    return SweepState(
        tables=list(models),
        max_run_id=get_max_run_id(bank),
        total_rows=sum(table_registry.get_bank_rows(model, bank).count() for model in models.values()),
    )


class ErasureSweep:
    """Counts the rows that match `eraser` in `state` and, if `write` is set, erases the matches."""

    def __init__(self, bank: Bank, eraser: RecordingEraser, state: SweepState, *, write: bool) -> None:
        self._bank, self._eraser, self._state, self._write = bank, eraser, state, write
        self._matched_texts: Counter[str] = Counter()
        self._similar_texts: Counter[str] = Counter()
        self.listed_run_ids: list[str] = []

    @property
    def matches(self) -> list[MatchedText]:
        return _list_texts(self._matched_texts)

    @property
    def similar(self) -> list[MatchedText]:
        return _list_texts(self._similar_texts)

    def process_batch(self) -> None:
        """Advances the state by one batch. With `write`, call it in the transaction that stores the state."""
        state, last_id = self._state, None
        # An upgrade may have removed the table.
        if model := _get_scanned_models().get(state.tables[0]):
            rows = table_registry.get_bank_rows(model, self._bank)
            if state.last_id is not None:
                rows = rows.filter(pk__gt=state.last_id)
            last_id = self._process_runs(rows) if model is Trajectory else self._process_rows(model, rows)
        state.last_id = last_id
        if last_id is None:
            del state.tables[0]

    def _process_runs(self, rows: QuerySet[Trajectory]) -> int | None:
        external_ids = dict(self._iter_batch(rows.filter(pk__lte=self._state.max_run_id)))
        run_eraser = RunEraser(self._bank, self._eraser, set(external_ids.values()))
        # A subject's versions are emptied together, because that removes the subject that identifies the others.
        subject_ids = list(run_eraser.forgotten_subjects) if self._write else []
        batch = rows.filter(Q(pk__in=external_ids) | Q(external_id__in=subject_ids))
        matching_ids = []
        for row in batch.iterator(5):
            erased_run = run_eraser.erase_content(row)
            self._count_texts()
            if erased_run != row.run:
                matching_ids.append(row.pk)
                self._count_run(row, is_emptied=self._eraser.is_erased_run(erased_run))
        memory_ids = Contribution.objects.filter(trajectory__in=matching_ids).values_list("memory", flat=True)
        self._state.memory_ids.update(map(str, memory_ids))
        if self._write and matching_ids:
            run_eraser.save_runs(matching_ids)
        self._state.scanned_rows += len(external_ids)
        return max(external_ids, default=None)

    @staticmethod
    def _iter_batch(rows: QuerySet[Trajectory]) -> Iterator[tuple[int, str]]:
        total_bytes = 0
        for pk, external_id, size in rows.values_list("pk", "external_id", "size")[:MAX_BATCH_ROWS]:
            yield pk, external_id
            if (total_bytes := total_bytes + size) >= _MAX_BATCH_BYTES:
                return

    def _count_run(self, row: Trajectory, *, is_emptied: bool) -> None:
        state = self._state
        self._add_matches("run", 1)
        if is_emptied:
            self._add_matches("deleted recall", Recall.objects.filter(bank=self._bank, pk=row.recall).count())
        if row.superseded:
            return
        if len(self.listed_run_ids) < _MAX_LISTED_RUNS:
            self.listed_run_ids.append(row.external_id)
        if is_emptied and row.status != Status.REJECTED:
            state.rejected_run_count += 1
            if len(state.rejected_runs) < _MAX_LISTED_VERDICT_CHANGES:
                state.rejected_runs.append((row.pk, row.status))

    def _process_rows(self, model: type[Model], rows: QuerySet[Any]) -> int | str | None:
        matching_ids, last_id = [], None
        for row in rows.values("pk", *get_content_columns(model))[:MAX_BATCH_ROWS].iterator(5):
            if compute_updates(model, row, self._eraser):
                matching_ids.append(row["pk"])
            self._count_texts()
            self._state.scanned_rows += 1
            last_id = row["pk"] if isinstance(row["pk"], int) else str(row["pk"])
        if model is Memory:
            self._state.memory_ids.update(map(str, matching_ids))
        else:
            self._add_matches(str(model._meta.verbose_name), len(matching_ids))
        if self._write and matching_ids:
            erase_rows(model, matching_ids, self._eraser)
        return last_id

    def _add_matches(self, kind: str, row_count: int) -> None:
        self._state.match_counts[kind] = self._state.match_counts.get(kind, 0) + row_count

    def _count_texts(self) -> None:
        """Counts the texts that the eraser recorded for one row."""
        for counts, texts in (
            (self._matched_texts, self._eraser.matched_texts),
            (self._similar_texts, self._eraser.similar_texts),
        ):
            counts.update(map(_format_text, sorted(texts)))
            texts.clear()


def _format_text(text: str) -> str:
    escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:_MAX_TEXT_LENGTH])
    return f"{escaped}…" if len(text) > _MAX_TEXT_LENGTH else escaped


def _list_texts(counts: Counter[str]) -> list[MatchedText]:
    return [MatchedText(text, row_count) for text, row_count in counts.most_common(_MAX_LISTED_TEXTS)]

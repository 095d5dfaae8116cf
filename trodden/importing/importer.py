from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from banks.errors import RequestRefusedError
from curation.export import is_export
from trajectories.factories import get_format_limits
from trajectories.formats import ReadProblem, find_trace_files, read_path
from trajectories.ingestion.run_store import StoreStatus
from trajectories.run import Run
from trodden.importing.destinations import ImportDestination
from trodden.importing.import_cache import FileSignature, ImportCache, get_file_signature

BATCH_RUNS = 500
BATCH_BYTES = 8 * 1024 * 1024


class ImportStats(Struct):
    file_count: int = 0
    files_read: int = 0
    files_skipped: int = 0
    problem_count: int = 0
    run_counts: Counter[StoreStatus] = msgspec.field(default_factory=Counter)


class Importer:
    """Keeps one batch of runs in memory at a time, regardless of file size."""

    def __init__(
        self,
        destination: ImportDestination,
        on_problem: Callable[[ReadProblem], None],
        *,
        include_unchanged: bool = False,
    ) -> None:
        self._destination = destination
        self._on_problem = on_problem
        self._include_unchanged = include_unchanged
        self._import_cache = ImportCache(destination.identity)
        # Unlike the import cache, this includes files with problems, so that --watch reports each problem once.
        self._processed_files: dict[Path, FileSignature] = {}

    def import_paths(self, paths: Sequence[Path], on_progress: Callable[[ImportStats], None]) -> ImportStats:
        """Import the new or changed files under `paths`."""
        signatures = {file: get_file_signature(file) for path in paths for file in find_trace_files(path)}
        explicit_paths = set(paths)
        pending_files = {
            file: signature
            for file, signature in signatures.items()
            if self._needs_import(file, signature, file in explicit_paths)
        }
        import_pass = _ImportPass(
            self._destination,
            self._on_problem,
            on_progress,
            ImportStats(len(pending_files), 0, len(signatures) - len(pending_files)),
        )
        try:
            for file in pending_files:
                import_pass.read_file(file)
            import_pass.flush_batch()
        finally:
            for file in import_pass.sent_files:
                self._processed_files[file] = pending_files[file]
                if file not in import_pass.failed_files:
                    self._import_cache.add_file(file, pending_files[file])
            if import_pass.sent_files:
                self._import_cache.save()
        return import_pass.stats

    def _needs_import(self, file: Path, signature: FileSignature, is_explicit: bool) -> bool:
        if self._processed_files.get(file) == signature:
            return False
        return is_explicit or self._include_unchanged or not self._import_cache.has_file(file, signature)


class _ImportPass:
    def __init__(
        self,
        destination: ImportDestination,
        on_problem: Callable[[ReadProblem], None],
        on_progress: Callable[[ImportStats], None],
        stats: ImportStats,
    ) -> None:
        self._destination = destination
        self._on_problem = on_problem
        self._on_progress = on_progress
        self._batch: list[tuple[Path, Run]] = []
        self._batch_bytes = 0
        self._unflushed_files: list[Path] = []
        self.stats = stats
        self.sent_files: list[Path] = []
        self.failed_files: set[Path] = set()

    def read_file(self, file: Path) -> None:
        if is_export(file):
            self._restore_export(file)
        else:
            self._read_runs(file)
        self._unflushed_files.append(file)
        self.stats.files_read += 1
        self._on_progress(self.stats)

    def _restore_export(self, file: Path) -> None:
        try:
            self.stats.run_counts.update(self._destination.restore_export(file))
        except RequestRefusedError as error:
            self._record_problem(file, ReadProblem(str(file), 0, str(error)))

    def _read_runs(self, file: Path) -> None:
        for item in read_path(file, get_format_limits()):
            if isinstance(item, ReadProblem):
                self._record_problem(file, item)
                continue
            self._batch.append((file, item))
            self._batch_bytes += len(msgspec.json.encode(item))
            if len(self._batch) >= BATCH_RUNS or self._batch_bytes >= BATCH_BYTES:
                self.flush_batch()

    def flush_batch(self) -> None:
        results = self._destination.send_runs([run for _, run in self._batch]) if self._batch else []
        for (file, _), result in zip(self._batch, results, strict=True):
            if result.error:
                self._record_problem(file, ReadProblem(str(file), 0, result.error))
            else:
                self.stats.run_counts[result.status] += 1
        self.sent_files += self._unflushed_files
        self._batch, self._batch_bytes, self._unflushed_files = [], 0, []
        self._on_progress(self.stats)

    def _record_problem(self, file: Path, problem: ReadProblem) -> None:
        self.failed_files.add(file)
        self.stats.problem_count += 1
        self._on_problem(problem)

import os
from argparse import ArgumentParser
from pathlib import Path
from time import sleep
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from banks.models import Bank
from banks.services import ensure_bank
from curation.audit.change_log import format_count
from trajectories import services
from trajectories.factories import create_redactor
from trajectories.formats import ReadProblem
from trajectories.ingestion.run_store import StoreStatus
from trodden import pipeline
from trodden.importing.destinations import (
    LocalDestination,
    RemoteDestination,
    RemoteServerError,
    RemoteUnavailableError,
)
from trodden.importing.importer import Importer, ImportStats
from trodden.management.review_output import format_next_steps, format_status_counts

WATCH_INTERVAL_SECONDS = 2


class Command(BaseCommand):
    help = "Import trace files and directories. In a directory, files unchanged since the last import are skipped."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="a trace file, or a directory of them")
        destination_group = parser.add_mutually_exclusive_group()
        destination_group.add_argument(
            "--bank", default="default", metavar="NAME", help="created if missing (default: default)"
        )
        destination_group.add_argument("--server", metavar="URL", help="send the runs to the key's bank on this server")
        parser.add_argument("--key", help="the key for --server; TRODDEN_KEY keeps it out of the process list")
        parser.add_argument("--watch", action="store_true", help="keep importing what is added, until interrupted")
        parser.add_argument("--again", action="store_true", help="also read files that have not changed")
        parser.add_argument("--retry", action="store_true", help="retry the runs whose processing failed")

    def handle(self, *, paths: list[Path], server: str | None, watch: bool, retry: bool, **options: Any) -> None:
        if not paths and not retry:
            raise CommandError("Specify a trace file or a directory.")
        if missing_paths := [str(path) for path in paths if not path.exists()]:
            raise CommandError(f"No such file or directory: {', '.join(missing_paths)}")
        if retry and server:
            raise CommandError("--retry requires a local bank. Run it on the server.")
        self.console = Console(stderr=True)
        try:
            self.destination = (
                self._open_remote_destination(server, options["key"])
                if server
                else self._open_local_destination(options["bank"], retry)
            )
            importer = Importer(self.destination, self._print_problem, include_unchanged=options["again"])
            stats = self._import_paths(importer, paths, quiet=False)
            if isinstance(self.destination, LocalDestination):
                self.stdout.write(format_next_steps(self.destination.bank), ending="")
                self.stdout.flush()
            while watch:
                self._poll_paths(importer, paths)
        except RemoteServerError as error:
            raise CommandError(error) from error
        if isinstance(self.destination, LocalDestination):
            _check_processed(self.destination.bank)
        if stats.problem_count:
            raise CommandError(f"{format_count(stats.problem_count, 'record')} could not be imported; see above.")
        if paths and not (stats.file_count or stats.files_skipped):
            raise CommandError("No trace files were found.")

    def _open_local_destination(self, name: str, retry: bool) -> LocalDestination:
        try:
            bank = ensure_bank(name=name)
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from error
        if retry:
            self.stdout.write(f"Trying {format_count(services.retry_dead_letters(bank=bank), 'run')} again.")
        return LocalDestination(bank)

    def _open_remote_destination(self, url: str, key_option: str | None) -> RemoteDestination:
        key = (key_option or os.environ.get("TRODDEN_KEY", "")).strip()
        if not (key and key.isascii() and key.isprintable()):
            raise CommandError("--server requires an API key of that server, in --key or TRODDEN_KEY.")
        server = RemoteDestination(url, key)
        self.stdout.write(f"Sending to the bank {server.fetch_bank_name()}.")
        return server

    def _print_problem(self, problem: ReadProblem) -> None:
        self.console.out(create_redactor().redact_text(str(problem)), highlight=False)

    def _poll_paths(self, importer: Importer, paths: list[Path]) -> None:
        sleep(WATCH_INTERVAL_SECONDS)
        try:
            self._import_paths(importer, paths, quiet=True)
        except RemoteUnavailableError as error:
            self.console.out(f"{error}. Trying again.", highlight=False)

    def _import_paths(self, importer: Importer, paths: list[Path], *, quiet: bool) -> ImportStats:
        columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
        with Progress(
            *columns, console=self.console, transient=True, disable=quiet or not self.console.is_terminal
        ) as progress_bar:
            task_id = progress_bar.add_task("Reading", total=None)

            def update_progress(stats: ImportStats) -> None:
                runs_label = format_count(stats.run_counts.total(), "run")
                label = f"Reading: {runs_label}, {stats.files_read:,} of {stats.file_count:,} files"
                total = stats.file_count if stats.file_count > 1 else None
                progress_bar.update(task_id, description=label, completed=stats.files_read, total=total)

            stats = importer.import_paths(paths, update_progress)
            if quiet and not stats.file_count:
                return stats
            if isinstance(self.destination, LocalDestination):
                _process_pending_runs(self.destination.bank, progress_bar)
        self._print_summary(stats)
        return stats

    def _print_summary(self, stats: ImportStats) -> None:
        counts = stats.run_counts
        skipped = f" Skipped {format_count(stats.files_skipped, 'unchanged file')}." if stats.files_skipped else ""
        self.stdout.write(
            f"Read {format_count(counts.total(), 'run')} from {format_count(stats.file_count, 'file')}: "
            f"{counts[StoreStatus.NEW]:,} new, {counts[StoreStatus.LONGER]:,} longer than before, "
            f"{counts[StoreStatus.UNCHANGED]:,} already there.{skipped}"
        )
        if isinstance(self.destination, LocalDestination):
            self.stdout.write(format_status_counts(self.destination.bank))
        self.stdout.flush()


def _process_pending_runs(bank: Bank, progress_bar: Progress) -> None:
    """Process the queue, concurrently with any worker, until the runs that `bank` has queued so far are done."""
    queued_runs = services.get_queued_runs(bank=bank)
    total = queued_runs.count()
    task_id = progress_bar.add_task("Learning", total=total)
    while remaining := queued_runs.count():
        progress_bar.update(
            task_id, description=f"Learning: {total - remaining:,} of {total:,} runs", completed=total - remaining
        )
        if not pipeline.process_batch():
            sleep(0.1)


def _check_processed(bank: Bank) -> None:
    failed_runs = services.get_dead_letter_runs(bank=bank)
    if example := failed_runs.first():
        raise CommandError(
            f"{format_count(failed_runs.count(), 'run')} in the bank could not be processed, "
            f"such as {example}: {example.error}\n"
            f"They are stored, and `ingest --retry --bank {bank}` tries them again."
        )

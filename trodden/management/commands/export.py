import gzip
import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path
from typing import IO, Any, cast

from django.core.management import BaseCommand, CommandError

from banks.models import Bank
from curation.audit.change_log import format_count
from curation.export import export_bank
from trodden.management.banks import add_bank_option, get_bank


class Command(BaseCommand):
    help = "Write a bank, with its runs, verdicts and curation, to a file that `ingest` restores."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "path", nargs="?", type=Path, metavar="PATH", help="gzipped if it ends in .gz (default: standard output)"
        )
        add_bank_option(parser)
        parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")

    def handle(self, *, path: Path | None, bank: str, overwrite: bool, **options: Any) -> None:
        selected_bank = get_bank(bank)
        if path and path.exists() and not (overwrite and path.is_file()):
            raise CommandError(f"{path} exists. Specify another path, or replace a file with --overwrite.")
        try:
            run_count = (
                _write_export(selected_bank, path)
                if path
                else export_bank(bank=selected_bank, output=sys.stdout.buffer)
            )
        except OSError as error:
            raise CommandError(f"Could not write {path or 'the export'}: {error.strerror}.") from error
        self.stderr.write(f"Exported {format_count(run_count, 'run')} of the bank {selected_bank}.", str)


def _write_export(bank: Bank, path: Path) -> int:
    """Write `path` atomically with mode 0600, and return the number of runs."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        temporary_path.touch(mode=0o600)
        with (
            gzip.open(temporary_path, "wb", 3) if path.suffix.lower() == ".gz" else temporary_path.open("wb") as output
        ):
            run_count = export_bank(bank=bank, output=cast(IO[bytes], output))
        temporary_path.replace(path)
    return run_count

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from trodden.backups import restore_backup


class Command(BaseCommand):
    help = "Restore a new installation from a directory that `backup` wrote."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("directory", type=Path, metavar="DIRECTORY")

    def handle(self, *, directory: Path, **options: Any) -> None:
        try:
            restore_backup(directory=directory.absolute())
        except OSError as error:
            raise CommandError(f"Cannot use {error.filename}: {error.strerror}.") from error
        self.stdout.write(f"Restored from {directory}.")

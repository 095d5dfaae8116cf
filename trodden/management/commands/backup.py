from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from trodden.backups import create_backup


class Command(BaseCommand):
    help = "Write every bank, key and user to a new directory. Trodden may be running."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("directory", type=Path, metavar="DIRECTORY")

    def handle(self, *, directory: Path, **options: Any) -> None:
        try:
            create_backup(directory=directory.absolute())
        except OSError as error:
            raise CommandError(f"Cannot write {directory}: {error.strerror}.") from error
        self.stdout.write(f"Backed up to {directory}. It contains all runs and the digest key, so keep it private.")

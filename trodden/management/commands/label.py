from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from curation.audit.change_log import format_count
from trajectories.ingestion.label_import import LabelError, apply_labels, read_labels
from trodden.management.banks import add_bank_option, get_bank
from trodden.management.review_output import process_pending_runs


class Command(BaseCommand):
    help = "Label stored runs from a CSV file with the columns id and success, and optionally verifier and evidence."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("path", type=Path, metavar="FILE")
        add_bank_option(parser)
        parser.add_argument("--encoding", default="utf-8-sig", help="such as cp1252 or utf-16 (default: UTF-8)")

    def handle(self, *, path: Path, bank: str, encoding: str, **options: Any) -> None:
        selected_bank = get_bank(bank)
        try:
            labels = read_labels(path.read_text(encoding))
            apply_labels(bank=selected_bank, labels=labels)
        except UnicodeError as error:
            raise CommandError(f"{path} is not valid {encoding}. Save it as CSV UTF-8, or set --encoding.") from error
        except (OSError, LookupError) as error:
            raise CommandError(error) from error
        except LabelError as error:
            raise CommandError(f"{error}\nNothing was labelled.") from error
        success_count = sum(label.outcome.success for label in labels)
        self.stdout.write(
            f"Labelled {format_count(len(labels), 'run')}: "
            f"{success_count:,} succeeded, {len(labels) - success_count:,} failed."
        )
        self.stdout.write(process_pending_runs(selected_bank))

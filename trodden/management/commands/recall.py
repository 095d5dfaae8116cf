from argparse import ArgumentParser
from typing import Any

import msgspec
from django.core.management import BaseCommand, CommandError

from reuse.schemas import Query
from reuse.services import handle_recall
from trajectories.formats import FormatError
from trodden.management.banks import add_bank_option, get_bank


class Command(BaseCommand):
    help = "Print the note for a task. With no note, the reason goes to standard error."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("task", metavar="TASK")
        add_bank_option(parser)
        parser.add_argument("--scope", default="", help="the repository, site or tenant")
        parser.add_argument("--json", action="store_true", help="print the full API response")

    def handle(self, *, task: str, bank: str, scope: str, json: bool, **options: Any) -> None:
        try:
            answer = handle_recall(bank_id=get_bank(bank).pk, query=Query(task=task, scope=scope))
        except (FormatError, UnicodeEncodeError) as error:
            raise CommandError(error) from error
        if json:
            self.stdout.write(msgspec.json.encode(answer).decode())
        elif answer.note:
            self.stdout.write(answer.note.text)
        else:
            self.stderr.write(f"No note. {answer.detail}")
            for hint in answer.hints:
                self.stdout.write(f"- {hint.text}")

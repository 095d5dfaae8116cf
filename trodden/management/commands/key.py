from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError

from banks.models import Role
from banks.services import create_key, ensure_bank


class Command(BaseCommand):
    help = "Print a new API key, creating its bank if needed. The key is shown only once."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--bank", required=True, metavar="NAME")
        parser.add_argument("--role", required=True, choices=Role.values)
        parser.add_argument("--name", default="", metavar="LABEL", help="what the key is for")
        parser.add_argument("--rate", type=int, metavar="N", help="requests a minute (default: TRODDEN_RATE_LIMIT)")

    def handle(self, *, bank: str, role: str, name: str, rate: int | None, **options: Any) -> None:
        try:
            _, secret = create_key(bank=ensure_bank(name=bank), role=role, name=name, rate_limit=rate)
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from error
        self.stdout.write(secret)

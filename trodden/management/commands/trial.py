from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError

from reuse.experiments import group_assignment
from trodden.management.banks import add_bank_option, get_bank


class Command(BaseCommand):
    help = "Show or set whether a bank withholds notes: a share of them at random, or all of them."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_bank_option(parser)
        parser.add_argument("--control", type=float, metavar="SHARE", help="withhold this share, from 0 (off) to 0.5")
        parser.add_argument("--shadow", choices=["on", "off"], help="log notes and checks, and serve none")

    def handle(self, *, bank: str, control: float | None, shadow: str | None, **options: Any) -> None:
        selected_bank = get_bank(bank)
        try:
            policy = group_assignment.set_policy(
                bank=selected_bank, control_share=control, shadow=shadow == "on" if shadow else None
            )
        except ValidationError as error:
            raise CommandError(error.messages[0]) from error
        if policy.shadow:
            self.stdout.write(f"{selected_bank} is in shadow mode: notes and checks are logged, and none is served.")
        elif policy.control_share:
            self.stdout.write(f"{selected_bank} withholds {policy.control_share * 100:g}% of its notes at random.")
        else:
            self.stdout.write(f"{selected_bank} serves every note.")

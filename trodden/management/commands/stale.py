from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from curation import staleness
from memory.models import Memory
from trodden.management.banks import add_bank_option, get_bank
from trodden.management.review_output import AUTHOR


class Command(BaseCommand):
    help = "Run the staleness sweep now, as the scheduled job does, and list the stale and flagged memories."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_bank_option(parser)
        parser.add_argument("--retire", metavar="TOOL", help="first mark every memory that uses this tool as stale")

    def handle(self, *, bank: str, retire: str | None, **options: Any) -> None:
        selected_bank = get_bank(bank)
        if retire and not staleness.retire_tool(bank=selected_bank, tool=retire, author=AUTHOR):
            self.stderr.write(f"No served memory uses {retire}.")
        staleness.sweep_bank(bank=selected_bank)
        memories = (
            Memory.objects.with_runs()
            .filter(bank=selected_bank, state_reason__in=staleness.STALE_REASONS)
            .defer("packed")
        )
        lines = [
            f"{memory.pk}  {memory.title}: {staleness.explain_staleness(memory)}"
            for memory in memories.order_by("title")
        ]
        self.stdout.write("\n".join(lines) or "No memory is stale.")

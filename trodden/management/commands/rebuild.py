from argparse import ArgumentParser
from functools import partial
from typing import Any

from django.core.management import BaseCommand
from rich.console import Console
from rich.progress import Progress

from banks.models import Bank
from memory.services import rebuild_memories
from trajectories.models import Status
from trodden.management.banks import get_bank


class Command(BaseCommand):
    help = "Re-derive all memories from the stored runs. Ids and curation are kept, and recall stays available."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--bank", metavar="NAME", help="(default: every bank)")

    def handle(self, *, bank: str | None, **options: Any) -> None:
        console = Console(stderr=True)
        for selected_bank in [get_bank(bank)] if bank else Bank.objects.all():
            run_count = selected_bank.trajectories.filter(status=Status.VERIFIED, superseded=False).count()
            with Progress(console=console, transient=True, disable=not console.is_terminal) as progress_bar:
                rebuild_memories(
                    bank=selected_bank,
                    progress=partial(progress_bar.advance, progress_bar.add_task(selected_bank.name, total=run_count)),
                )
            memory_count = selected_bank.memories.filter(runs__gt=0).count()
            self.stdout.write(f"{selected_bank}: verified runs {run_count:,}, memories {memory_count:,}.")

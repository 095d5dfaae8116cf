"""Helpers shared by the commands that change a run's status."""

import shlex
import sys
from pathlib import Path
from time import sleep

from banks.models import Bank
from curation.audit.change_log import format_count
from memory.consolidation import approval
from memory.models import Contribution, MemoryState
from trajectories import services
from trajectories.verdicts import review_queue
from trajectories.verdicts.review_queue import ProcedureGroup
from trodden import pipeline

AUTHOR = "command line"
_MAX_LISTED_GROUPS = 5
_MAX_TASK_LENGTH = 500


def sanitize_line(text: str, width: int = 100) -> str:
    """Return `text` as one line of at most `width` characters, without terminal control characters."""
    line = " ".join("".join(char if char.isprintable() else " " for char in text[: 4 * width]).split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def format_command(bank: Bank, *arguments: str) -> str:
    """Format a shell command for `bank`, using the same program as the current process."""
    program = [sys.executable, sys.argv[0]] if Path(sys.argv[0]).name == "manage.py" else ["trodden"]
    cwd = Path.cwd()
    relative_program = [
        str(Path(part).relative_to(cwd)) if Path(part).is_relative_to(cwd) else part for part in program
    ]
    bank_option = [] if bank.name == "default" else ["--bank", bank.name]
    return shlex.join([*relative_program, *arguments, *bank_option])


def process_pending_runs(bank: Bank) -> str:
    """Process the queued runs of `bank`, concurrently with any worker, and return its formatted status counts."""
    queued_runs = services.get_queued_runs(bank=bank)
    while queued_runs.exists():
        if not pipeline.process_batch():
            sleep(0.1)
    return format_status_counts(bank)


def format_status_counts(bank: Bank) -> str:
    counts_by_status, _ = services.count_runs(bank=bank)
    summary = ", ".join(f"{count:,} {status}" for status, count in counts_by_status.items() if count) or "no runs"
    return f"The bank {bank} now holds: {summary}."


def format_groups(groups: list[ProcedureGroup]) -> list[str]:
    lines = []
    for group in groups:
        flagged_suffix = f" ({group.flagged:,} flagged)" if group.flagged else ""
        lines.append(
            f"  {group.id}  {format_count(group.runs, 'run')}{flagged_suffix}  {sanitize_line(group.title, 80)}"
        )
        lines.append(f"{'':16}such as: {sanitize_line(group.task, 90)}")
    return lines


def format_recall_command(bank: Bank, task: str, scope: str) -> str:
    scope_option = [f"--scope={sanitize_line(scope, _MAX_TASK_LENGTH)}"] if scope else []
    return format_command(bank, "recall", sanitize_line(task, _MAX_TASK_LENGTH).lstrip("-"), *scope_option)


def format_next_steps(bank: Bank) -> str:
    """Format the commands that lead from the current state of `bank` to a served note."""
    lines = []
    if groups := review_queue.list_procedure_groups(bank=bank, limit=_MAX_LISTED_GROUPS):
        largest_group = groups[0]
        lines += ["", "The most repeated procedures that wait for review:", *format_groups(groups), ""]
        lines += ["Look at one, approve its runs, and try a note:"]
        lines += [f"  {format_command(bank, 'review', action, largest_group.id)}" for action in ("show", "approve")]
        lines += [f"  {format_recall_command(bank, largest_group.task, largest_group.scope)}"]
    elif waiting_count := review_queue.count_waiting_runs(bank=bank):
        lines += [
            "",
            f"To see the {format_count(waiting_count, 'run')} in review:",
            f"  {format_command(bank, 'review', 'queue')}",
        ]
    if held_count := approval.get_held_memories(bank=bank).count():
        lines += [
            "",
            f"To release the {format_count(held_count, 'held procedure')}:",
            f"  {format_command(bank, 'review')}",
        ]
    contributions = Contribution.objects.filter(
        memory__bank=bank, memory__state=MemoryState.ACTIVE, memory__private_to=None
    )
    if not groups and (
        example := contributions.order_by("-pk").values_list("trajectory__task", "trajectory__scope").first()
    ):
        lines += ["", "Try a note:", f"  {format_recall_command(bank, *example)}"]
    return "".join(f"{line}\n" for line in lines)

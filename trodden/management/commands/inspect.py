import signal
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import msgspec
from django.core.management import BaseCommand, CommandError

from trajectories.factories import create_redactor, get_format_limits
from trajectories.formats import ReadProblem, find_trace_files, read_path
from trajectories.run import Run


class Command(BaseCommand):
    help = "Print each parsed and redacted run of a trace as one JSON line. Stores nothing."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a trace file, or a directory of them")

    def run_from_argv(self, argv: list[str]) -> None:
        # Exit silently on a closed pipe, as with `| head`.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        super().run_from_argv(argv)

    def handle(self, *, paths: list[Path], **options: Any) -> None:
        redactor = create_redactor()
        run_count = problem_count = 0
        limits = get_format_limits()
        items = (item for path in paths for file in find_trace_files(path) for item in read_path(file, limits))
        for item in items:
            if isinstance(item, ReadProblem):
                problem_count += 1
                self.stderr.write(redactor.redact_text(str(item)))
            else:
                run_count += 1
                self.stdout.write(msgspec.json.encode(_summarize_run(redactor.redact_run(item))).decode())
        if problem_count:
            raise CommandError(f"{problem_count:,} record(s) could not be read.")
        if not run_count:
            raise CommandError("No runs were found.")


def _summarize_run(run: Run) -> dict[str, Any]:
    calls = [call for _, call in run.iter_calls() if not call.by_user]
    return {
        "format": run.format,
        "id": run.id or None,
        "scope": run.scope or None,
        "subject": run.subject or None,
        "damaged": run.is_damaged,
        "task": run.task,
        "calls": [{"tool": call.tool, "args": call.args, "result": call.result, "error": call.error} for call in calls],
        "success": run.outcome.success if run.outcome else None,
    }

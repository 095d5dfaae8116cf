"""Scores a playbook with a user-supplied command that runs the user's agent."""

import os
import signal
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean
from tempfile import TemporaryFile
from typing import IO, Any

import msgspec
from msgspec import Struct

from curation.playbooks.formatting import render_rules_markdown
from curation.playbooks.splitting import TaskCase
from reuse.notes.playbook_rules import PlaybookRule

TIMEOUT_SECONDS = 3_600


class EvaluatorError(Exception):
    """The message contains neither the command nor its output, so it is safe to store."""


class _TaskResult(Struct):
    id: str
    success: bool


class CommandEvaluator:
    is_replay = False

    def __init__(self, command: Sequence[str], timeout: float = TIMEOUT_SECONDS) -> None:
        self._command, self._timeout = command, timeout

    def compute_scores(self, rules: Sequence[PlaybookRule], cases: Sequence[TaskCase]) -> list[float]:
        tasks = [_serialize_task(case, number) for number, case in enumerate(cases, 1)]
        rule_objects = [{"family": rule.family, "text": rule.text, "waived": rule.waived} for rule in rules]
        with TemporaryFile() as request, TemporaryFile() as output:
            request.write(
                msgspec.json.encode({"playbook": render_rules_markdown(rules), "rules": rule_objects, "tasks": tasks})
            )
            request.seek(0)
            self._run_command(request, output)
            output.seek(0)
            results = _parse_results(output)
        if missing_count := sum(task["id"] not in results for task in tasks):
            raise EvaluatorError(f"The evaluator gave no result for {missing_count:,} of {len(tasks):,} tasks.")
        return [fmean(results[task["id"]]) for task in tasks]

    compute_regression_scores = compute_scores

    def _run_command(self, request: IO[bytes], output: IO[bytes]) -> None:
        try:
            process = subprocess.Popen(self._command, stdin=request, stdout=output, start_new_session=True)
        except OSError as error:
            raise EvaluatorError(f"The evaluator could not be started: {error.strerror}.") from error
        try:
            process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            raise EvaluatorError(f"The evaluator did not finish within {self._timeout:g} s.") from None
        finally:
            if process.returncode is None:
                # Kill the whole process group, or the agents that it started would keep incurring costs.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode:
            raise EvaluatorError(f"The evaluator exited with status {process.returncode}.")


def _serialize_task(case: TaskCase, number: int) -> dict[str, Any]:
    if not case.runs:
        return {"id": f"regression-case-{number}", "task": case.task, "observation": "", "metadata": {}}
    run = case.runs[0]
    return {"id": run.id, "task": run.task, "observation": run.observation, "metadata": run.metadata}


def _parse_results(output: IO[bytes]) -> dict[str, list[bool]]:
    """Maps each task id to its outcomes. Skips lines that are not JSON objects, since agents also print."""
    results = defaultdict(list)
    for line_number, line in enumerate(output, 1):
        try:
            payload = msgspec.json.decode(line.decode("utf-8-sig"), type=dict)
        except msgspec.DecodeError, UnicodeError, RecursionError:
            continue
        try:
            result = msgspec.convert(payload, _TaskResult)
        except msgspec.ValidationError as error:
            raise EvaluatorError(f"Line {line_number:,} of the evaluator's output: {error}.") from error
        results[result.id].append(result.success)
    return results

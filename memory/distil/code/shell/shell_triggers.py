"""Describes what preceded a command or an edit: a failure, or the user's consent."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from memory.distil.code.error_recovery import quote_error
from memory.distil.code.shell.shell_lines import ShellLine
from memory.distil.code.shell.shell_operations import OperationAnalyzer
from memory.distil.request_clauses import find_consent_step
from trajectories.run import Message

# The number of steps after a failure within which a command counts as a reaction to it.
_MAX_DISTANCE = 5


class Antecedent(NamedTuple):
    # A clause that follows "only if", or "".
    trigger: str = ""
    # Whether the user had just answered the agent's question with a yes.
    follows_consent: bool = False


class AntecedentFinder:
    def __init__(self, lines: Sequence[ShellLine], analyzer: OperationAnalyzer, source_values: Collection[str]) -> None:
        self.analyzer, self.builder, self.source_values = analyzer, analyzer.literals.builder, source_values
        # By step number, the last command of each call that does more than read.
        self._active_lines = {
            line.code_call.step_number: line for line in lines if line.command.purpose not in ("no_op", "read", "setup")
        }

    def find_antecedent(self, step_number: int) -> Antecedent:
        earlier_numbers = range(step_number - 1, max(0, step_number - _MAX_DISTANCE - 1), -1)
        previous_line = next(filter(None, map(self._active_lines.get, earlier_numbers)), None)
        trigger = self._describe_failure(previous_line) if previous_line and previous_line.code_call.failed else ""
        match self.builder.run.steps[max(0, step_number - 3) : step_number - 1]:
            case [Message(role="assistant", text=question), Message(role="user")] if "?" in question[-300:]:
                return Antecedent(trigger, bool(find_consent_step(self.builder.tracer, step_number)))
        return Antecedent(trigger)

    def _describe_failure(self, line: ShellLine) -> str:
        name = self.analyzer.literals.allow_text(self.analyzer.describe_operation(line.command).name)
        result = line.code_call.call.result or ""
        error = quote_error(result, self.source_values, self.builder.provenance, name.split())
        return f'{name} fails with "{error}"' if error else f"{name} fails"

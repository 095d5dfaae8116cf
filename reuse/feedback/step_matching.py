"""Matches a call with a step of a note or a procedure, by tool and operation."""

import re
from functools import lru_cache
from itertools import takewhile
from typing import Any, Protocol

from memory.distil.code.call_detection import detect_code_call
from memory.procedure import PLACEHOLDER
from trajectories.analysis.json_values import map_strings
from trajectories.analysis.operations import decode_arguments, find_operation, matches_operation
from trajectories.analysis.shell_commands import iter_commands
from trajectories.run import Call

_UNQUOTED_PLACEHOLDER = re.compile(rf"(?<=[:,\[])\s*({PLACEHOLDER.pattern})(?=\s*[,}}\]])")
_SUBCOMMAND = re.compile(r"[A-Za-z][A-Za-z_.:-]*")
_MAX_SUBCOMMAND_DEPTH = 2


class StepTemplate(Protocol):
    """An `Action` or a `NoteStep`."""

    tool: str | None
    operation: str
    args: dict[str, Any]


def unwrap_arguments(call: Call) -> dict[str, Any]:
    """Return the arguments of the operation of `call`, without the argument that selects it."""
    return find_operation(call).args


def unwrap_step_arguments(step: StepTemplate) -> dict[str, Any]:
    """Like `unwrap_arguments`, for JSON strings that may hold unquoted placeholders."""
    args = map_strings(step.args, lambda text: decode_arguments(_UNQUOTED_PLACEHOLDER.sub(r'"\1"', text)) or text)
    return unwrap_arguments(Call(step.tool or "", args))


def matches_call(step: StepTemplate, call: Call) -> bool:
    """Whether `call` runs the tool and operation of `step`, or for a shell, one of its commands."""
    if call.tool != step.tool:
        return False
    if expected_commands := list_commands(Call(call.tool, step.args)):
        commands = list_commands(call)
        return any(
            expected[: len(actual)] == actual[: len(expected)] for expected in expected_commands for actual in commands
        )
    return runs_operation(call, step.operation)


def runs_operation(call: Call, operation: str) -> bool:
    """Whether the arguments of `call` select `operation`. True if `operation` is empty or `call` runs code."""
    if not operation:
        return True
    if name := find_operation(call).name:
        return matches_operation(operation, name)
    # The source run had evidence for the selector, such as a schema, that a single call lacks.
    return operation.rpartition(" ")[2] in call.args.values() or detect_code_call(0, call) is not None


def list_commands(call: Call) -> tuple[tuple[str, ...], ...]:
    code_call = detect_code_call(0, call)
    return _parse_commands(code_call.text) if code_call and code_call.kind == "shell" else ()


@lru_cache(maxsize=256)
def _parse_commands(script: str) -> tuple[tuple[str, ...], ...]:
    """Return (program, subcommands...) for each command. A placeholder becomes 0, which is no subcommand."""
    commands = (
        command for command in iter_commands(PLACEHOLDER.sub("0", script)) if command.program not in ("", "cd", "0")
    )
    return tuple(
        (command.program, *takewhile(_SUBCOMMAND.fullmatch, command.words[1 : 1 + _MAX_SUBCOMMAND_DEPTH]))
        for command in commands
    )

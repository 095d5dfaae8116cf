"""Finds the commands and operations that a run shows to be missing or working. No Django."""

import re
from collections.abc import Iterator
from itertools import takewhile
from posixpath import basename
from typing import NamedTuple

from memory.distil.code.call_detection import detect_code_call
from memory.procedure import PLACEHOLDER, Action
from trajectories.analysis.language.words import make_word_set
from trajectories.analysis.operations import Operation, find_operation, find_operations, matches_operation
from trajectories.analysis.shell_commands import ShellCommand, iter_commands
from trajectories.run import Call, Run

_INTERPRETERS = make_word_set("python bash sh zsh node ruby perl php source .")
_SUBCOMMAND = re.compile(r"[A-Za-z][\w:-]*")
_RELATIVE_PREFIX = re.compile(r"\A(?:\.{1,2}/)+")
_PATH = r"[^\s:'\"`]{1,300}"
_MISSING_PROGRAM = re.compile(
    rf"(?:^|: )({_PATH}): (?:command not found|not found|no such file or directory)(?!:)"
    rf"|(?:command not found|no such file or directory): ({_PATH})"
    rf"|(?:can't open file|cannot find module|failed to run command) ['‘]({_PATH})['’]",
    re.IGNORECASE | re.MULTILINE,
)
_SUBCOMMAND_NOUN = r"(?:(?:sub)?command|script|task|target|recipe)"
_QUOTED_NAME = r"['\"`‘]?([\w:-]{1,80})['\"`’]?"
_MISSING_SUBCOMMAND = re.compile(
    rf"(?:(?:unknown|unrecogni[sz]ed|no such|missing|no rule to make) {_SUBCOMMAND_NOUN}|invalid choice):? "
    rf"{_QUOTED_NAME}"
    rf"|(?<![\w:-]){_QUOTED_NAME} is not an? \w+ command|{_SUBCOMMAND_NOUN} {_QUOTED_NAME} not found",
    re.IGNORECASE,
)
_OPERATION_NOUN = r"(?:tool|function|operation|action|method|procedure|endpoint|route)"
_MISSING_OPERATION = re.compile(
    rf"\b(?:unknown|no such|unrecogni[sz]ed|unsupported) (?:\w+ )?{_OPERATION_NOUN}\b(?! (?:for|on|in|while)\b)"
    rf"|\bno {_OPERATION_NOUN} (?:named|called)"
    rf"|\b{_OPERATION_NOUN} (?:\S+ )?(?:was |is |has been )?"
    r"(?:not found|does not exist|removed|no longer (?:exists|supported))",
    re.IGNORECASE,
)
_EXIT_CODE = re.compile(r"exit code:? [1-9]\b", re.IGNORECASE)
_MAX_ERROR_LENGTH = 300
_MAX_OUTPUT_LENGTH = 4_000
_MAX_SUBCOMMAND_DEPTH = 2


class Invocation(NamedTuple):
    """A program, script or subcommand of a shell, or an operation of a generic tool."""

    name: str
    # The generic tool of an action or route. Empty for a command and for a dispatched tool.
    tool: str = ""

    def matches(self, other: Invocation) -> bool:
        """Whether both name one thing. A path matches a longer path that ends in it."""
        shorter, longer = sorted((self.name, other.name), key=len)
        if self.tool or other.tool:
            return self.tool == other.tool and (
                matches_operation(shorter, longer) or matches_operation(longer, shorter)
            )
        return shorter == longer or longer.endswith(f"/{shorter}")


class Availability(NamedTuple):
    invocation: Invocation
    is_available: bool
    step: int


def list_step_invocations(step: Action) -> list[Invocation]:
    call = Call(step.tool or "", step.args)
    if commands := _parse_commands(call):
        return [invocation for command in commands for invocation in _iter_command_invocations(command)]
    operation = find_operation(call)
    return [_get_invocation(call, operation._replace(name=step.operation))] if step.operation else []


def has_missing_error(run: Run) -> bool:
    """A fast precondition for `iter_availability` to yield anything missing."""
    return any(
        _MISSING_PROGRAM.search(output) or _MISSING_SUBCOMMAND.search(output)
        if detect_code_call(number, call)
        else _MISSING_OPERATION.search(output[:_MAX_ERROR_LENGTH])
        for number, call in run.iter_calls()
        if (output := _get_output(call))
    )


def iter_availability(run: Run) -> Iterator[Availability]:
    """Yield what each conclusive call shows, in step order."""
    operations = find_operations(run)
    has_changed_directory = False
    for number, call in run.iter_calls():
        if call.result is None:
            continue
        commands = _parse_commands(call)
        if not commands and operations[number].kind not in ("", "sql"):
            is_short = call.error or len(call.result) <= _MAX_ERROR_LENGTH
            is_missing = is_short and _MISSING_OPERATION.search(call.result[:_MAX_ERROR_LENGTH])
            if is_missing or not call.error:
                yield Availability(_get_invocation(call, operations[number]), not is_missing, number)
        output = _get_output(call) if commands else ""
        programs, subcommands = (
            {name for groups in pattern.findall(output) for name in groups if name}
            for pattern in (_MISSING_PROGRAM, _MISSING_SUBCOMMAND)
        )
        for command in commands:
            if command.program == "cd":
                has_changed_directory = not "".join(command.operands).startswith(("/", "~"))
            for invocation in _iter_command_invocations(command):
                if _is_reported_missing(invocation, programs, subcommands):
                    # After a relative `cd`, the agent may only be in the wrong directory.
                    if not has_changed_directory or not re.search(r"[/. ]", invocation.name):
                        yield Availability(invocation, False, number)
                    break
                # A lone command that fails with its own exit code, as a test run does, still exists.
                if not call.error or (len(commands) == 1 and _EXIT_CODE.match(output)):
                    yield Availability(invocation, True, number)


def _is_reported_missing(invocation: Invocation, programs: set[str], subcommands: set[str]) -> bool:
    if " " in invocation.name:
        return invocation.name.rpartition(" ")[2] in subcommands
    return any(invocation.matches(Invocation(_RELATIVE_PREFIX.sub("", program))) for program in programs)


def _get_output(call: Call) -> str:
    result = call.result or ""
    is_short = len(result) <= 2 * _MAX_OUTPUT_LENGTH
    return result if is_short else f"{result[:_MAX_OUTPUT_LENGTH]}\n{result[-_MAX_OUTPUT_LENGTH:]}"


def _get_invocation(call: Call, operation: Operation) -> Invocation:
    if operation.kind in ("tool", "setup"):
        return Invocation(operation.name.rpartition(" ")[2])
    return Invocation(operation.name, call.tool)


def _parse_commands(call: Call) -> list[ShellCommand]:
    code_call = detect_code_call(0, call)
    if not code_call or code_call.kind != "shell":
        return []
    return [command for command in iter_commands(PLACEHOLDER.sub("0", code_call.text)) if command.words]


def _iter_command_invocations(command: ShellCommand) -> Iterator[Invocation]:
    """For `python manage.py migrate`, yield "python", "manage.py" and "manage.py migrate"."""
    program, *arguments = command.words
    name = _RELATIVE_PREFIX.sub("", program) if "/" in program else command.program
    yield Invocation(name)
    if command.program in _INTERPRETERS and arguments and not arguments[0].startswith("-"):
        name = _RELATIVE_PREFIX.sub("", arguments.pop(0))
        yield Invocation(name)
    name = basename(name)
    for subcommand in takewhile(_SUBCOMMAND.fullmatch, arguments[:_MAX_SUBCOMMAND_DEPTH]):
        name = f"{name} {subcommand}"
        yield Invocation(name)

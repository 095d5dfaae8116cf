"""Lists the shell commands of a run and the files that it edits."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from memory.distil.code import sql
from memory.distil.code.call_detection import CodeCall
from memory.distil.code.quoting import SQL, URL
from memory.distil.code.shell.shell_classifier import ClassifiedCommand, classify_script
from memory.distil.limits import enforce_limit
from trajectories.analysis.shell_parser import get_literal, get_stdout_path, iter_nodes

TEST_FILE = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*[._](?:test|spec)\.\w+|tests/[^/]*\.rs)$")
_MAX_COMMANDS = 20_000


class ShellLine(NamedTuple):
    code_call: CodeCall
    command: ClassifiedCommand
    # The `cd` into a relative directory that precedes the command in its call.
    directory_change: ClassifiedCommand | None = None

    @property
    def paths(self) -> list[str]:
        """The paths that the command writes, if it is an edit."""
        output_paths = [path for node in iter_nodes(self.command.node) if (path := get_stdout_path(node))]
        return output_paths or self.command.words[2:][-1:]


def parse_shell_lines(code_calls: Sequence[CodeCall]) -> tuple[list[ShellLine], list[int]]:
    """Return the commands of the shell calls, and the step numbers of the successful calls that do not fully parse."""
    lines: list[ShellLine] = []
    unparsed_steps = []
    for code_call in code_calls:
        if code_call.kind == "shell":
            script = classify_script(code_call.text)
            directory_change = None
            for command in script.commands:
                lines.append(ShellLine(code_call, command, directory_change))
                if command.words[:1] == ["cd"]:
                    is_relative = bool(re.fullmatch(r"cd (?:\./)?\w[\w./-]*", " ".join(command.words)))
                    directory_change = command if is_relative and not directory_change else None
            enforce_limit(len(lines), _MAX_COMMANDS, "shell commands")
            if not script.is_complete and not code_call.failed:
                unparsed_steps.append(code_call.step_number)
    return lines, unparsed_steps


def extract_command_values(command: ClassifiedCommand) -> list[str]:
    """Return the words of `command` other than options, and the values in its SQL statements and URLs."""
    words = [text for node in iter_nodes(command.node) if (text := get_literal(node)) and not text.startswith("-")]
    words += [value for word in command.words if re.match(r"\w+=", word) and (value := word.partition("=")[2])]
    sql_values = [value for word in words if SQL.match(word) for value in sql.extract_literals(word)]
    return words + sql_values + [piece for word in words if URL.match(word) for piece in re.split("[/?&=]", word)[3:]]


def find_file_edits(code_calls: Iterable[CodeCall], lines: Iterable[ShellLine]) -> list[tuple[int, str]]:
    """Return (step number, path) for each successful file edit. The path is "" if the call does not specify it."""
    tool_edits = [
        (code_call.step_number, path)
        for code_call in code_calls
        if code_call.kind == "edit" and not code_call.failed
        for path in code_call.paths or [""]
    ]
    command_edits = [
        (line.code_call.step_number, path)
        for line in lines
        if line.command.purpose == "edit" and not line.code_call.failed
        for path in line.paths or [""]
    ]
    return sorted(tool_edits + command_edits)


def find_temporary_files(file_edits: Iterable[tuple[int, str]], lines: Iterable[ShellLine]) -> set[str]:
    """Return the edited paths that the run removed or that are directly in /tmp."""
    removed = {word for line in lines if line.command.words[:1] == ["rm"] for word in line.command.words}
    return {path for _, path in file_edits if path in removed or (path.startswith("/tmp/") and path.count("/") == 2)}

"""Flattens a script's syntax tree into the simple commands that it runs and the files that they write."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tree_sitter import Node

from trajectories.analysis.language.words import make_word_set
from trajectories.analysis.shell_parser import (
    WORD_TYPES,
    WRAPPERS,
    ParsedScript,
    find_program_index,
    get_text,
    iter_nodes,
    parse_script,
    remove_quotes,
)

# Stands for the part of a script that did not parse. Like any unknown program, it may have changed something.
UNPARSED_PROGRAM = "<unparsed>"

# The operands of the program under xargs are unknown, so `xargs rm` must not pass for a bare `rm`.
_WRAPPERS = WRAPPERS - {"xargs"}
_LAUNCHERS = make_word_set("uv poetry pipenv pdm hatch bundle coverage")
_SHELLS = make_word_set("sh bash zsh")
_PYTHON_VERSION = re.compile(r"(?<=python)[\d.]+\Z")
_MAX_SHELL_DEPTH = 3

_SUBSTITUTION_TYPES = make_word_set("command_substitution process_substitution")
_COMPOSITE_WORD_TYPES = make_word_set("concatenation variable_assignment array")
_ARGUMENT_TYPES = _SUBSTITUTION_TYPES.union(
    WORD_TYPES,
    make_word_set("""
        simple_expansion expansion arithmetic_expansion brace_expression translated_string string_content regex
        variable_name variable_assignment export declare typeset readonly local unset
    """),
)
# The nodes whose children are the words of a command, unlike those of `for`, `case` or `[[`.
_ARGUMENT_PARENT_TYPES = make_word_set("""
    command command_name declaration_command unset_command file_redirect heredoc_redirect herestring_redirect ERROR
""")
_CONTROL_OPERATORS = {"&&": "&&", "||": "||", ";": ";", ";;": ";", "|": "|", "|&": "|", "&": "&"}
_OUTPUT_OPERATORS = make_word_set("> >> >| &> &>> >&")


@dataclass
class ShellCommand:
    words: list[str] = field(default_factory=list)
    # The words before the program: wrappers and VARIABLE=value.
    prefix: list[str] = field(default_factory=list)
    # Maps each redirection target to whether it is opened for appending.
    output_files: dict[str, bool] = field(default_factory=dict)
    heredoc: str = ""
    next_operator: str = ""

    @property
    def program(self) -> str:
        return _normalize_program(self.words[0]) if self.words else ""

    @property
    def operands(self) -> list[str]:
        return [word for word in self.words[1:] if not word.startswith("-")]

    @property
    def line(self) -> str:
        return " ".join([self.program, *self.words[1:]])


def iter_commands(script: str, shell_depth: int = 0) -> Iterator[ShellCommand]:
    """Yields the commands in source order, with `bash -c SCRIPT` replaced by the commands of SCRIPT."""
    parsed = parse_script(script.replace("\r\n", "\n"))
    for command in _collect_commands(parsed):
        _split_prefix(command)
        if command.program in _SHELLS and shell_depth < _MAX_SHELL_DEPTH and (inner := _get_inner_script(command)):
            nested = list(iter_commands(inner, shell_depth + 1))
            if nested:
                nested[-1].next_operator = command.next_operator
            yield from nested
        elif command.words or command.output_files:
            yield command
    if parsed.truncated or _has_unrecovered_error(parsed.root):
        yield ShellCommand([UNPARSED_PROGRAM])


def _has_unrecovered_error(root: Node) -> bool:
    """The grammar rejects the pipe in `cat <<E 2>&1 | tail`, but `_CommandBuilder` reads such an operator anyway."""
    return root.has_error and any(
        node.is_missing or (node.is_error and get_text(node) not in _CONTROL_OPERATORS) for node in iter_nodes(root)
    )


def _normalize_program(word: str) -> str:
    return _PYTHON_VERSION.sub("", word.rpartition("/")[2])


def _get_inner_script(command: ShellCommand) -> str:
    is_inline = len(command.words) > 2 and command.words[1] in ("-c", "-lc", "-ec")
    return command.words[2] if is_inline else command.heredoc


def _split_prefix(command: ShellCommand) -> None:
    """`CI=1 timeout 60 uv run python -m pytest` runs pytest."""
    words = command.words
    start = find_program_index(words, 0, _WRAPPERS)
    while start + 1 < len(words) and _is_launcher(_normalize_program(words[start]), words[start + 1]):
        start = find_program_index(words, start + 2, _WRAPPERS)
    command.prefix, command.words = words[:start], words[start:]


def _is_launcher(program: str, argument: str) -> bool:
    return (program in _LAUNCHERS and argument in ("run", "exec")) or (program, argument) == ("python", "-m")


class _CommandBuilder:
    """Builds the commands of a script or of one substitution from its tokens.

    Operators and newlines delimit commands, and the tree's own grouping does not: the grammar attaches a redirection
    to a whole list, and after a pipeline of three commands it can read the next line as more arguments.
    """

    def __init__(self, source: bytes, commands: list[ShellCommand], offset: int = 0) -> None:
        self._source, self._commands = source, commands
        self._open_command: ShellCommand | None = None
        self._heredoc_reader: ShellCommand | None = None
        self._output_operator = ""
        self._offset = offset

    def add_token(self, node: Node) -> None:
        previous_end = self._offset
        self._advance(node)
        if node.type in _CONTROL_OPERATORS:
            self._close_command(_CONTROL_OPERATORS[node.type])
        elif node.type in _OUTPUT_OPERATORS:
            self._output_operator = node.type
        elif node.type in ("[", "[["):
            self._get_command().words.append("[")
        elif node.type == "heredoc_start":
            self._heredoc_reader = self._get_command()
        elif node.type == "heredoc_body" and self._heredoc_reader:
            # The node omits leading whitespace.
            start = self._source.find(b"\n", previous_end, node.start_byte) + 1 or node.start_byte
            self._heredoc_reader.heredoc = self._source[start : node.end_byte].decode(errors="replace")

    def add_word(self, node: Node, substitutions: list[Node]) -> None:
        self._advance(node)
        # Substitutions are elided, or nested ones would be copied once per level.
        starts = [node.start_byte, *(part.end_byte for part in substitutions)]
        ends = [*(part.start_byte for part in substitutions), node.end_byte]
        text = b"$()".join(self._source[start:end] for start, end in zip(starts, ends, strict=True))
        if text.startswith(b"\n"):  # the grammar joins a line that starts with a backslash to the previous one
            self._close_command("\n")
        word = remove_quotes(text.decode(errors="replace").lstrip())
        operator, self._output_operator = self._output_operator, ""
        command = self._get_command()
        if not operator:
            command.words.append(word)
        elif not word.startswith("/dev/") and not (operator == ">&" and word.isdigit()):
            command.output_files[word] = operator.endswith(">>")

    def _advance(self, node: Node) -> None:
        if b"\n" in self._source[self._offset : node.start_byte].replace(b"\\\n", b""):
            self._close_command("\n")
        self._offset = node.end_byte

    def _get_command(self) -> ShellCommand:
        if self._open_command is None:
            self._open_command = ShellCommand()
            self._commands.append(self._open_command)
        return self._open_command

    def _close_command(self, operator: str) -> None:
        if self._open_command:
            self._open_command.next_operator = operator
        self._open_command, self._output_operator = None, ""


def _collect_commands(parsed: ParsedScript) -> list[ShellCommand]:
    commands: list[ShellCommand] = []
    stack = [(parsed.root, "", _CommandBuilder(parsed.source, commands))]
    while stack:
        node, parent_type, builder = stack.pop()
        if node.is_missing:
            continue
        if node.type in _ARGUMENT_TYPES:
            substitutions = _find_substitutions(node)
            if parent_type in _ARGUMENT_PARENT_TYPES or node.type == "variable_assignment":
                builder.add_word(node, substitutions)
            for part in reversed(substitutions):
                nested = _CommandBuilder(parsed.source, commands, part.start_byte)
                stack += [(child, part.type, nested) for child in reversed(part.children)]
        elif node.child_count and node.type != "heredoc_body":
            stack += [(child, node.type, builder) for child in reversed(node.children)]
        elif parent_type not in ("binary_expression", "unary_expression"):  # `>` compares there
            builder.add_token(node)
    return commands


def _find_substitutions(word: Node) -> list[Node]:
    """Returns the outermost unquoted substitutions, in order."""
    substitutions, stack = [], [word]
    while stack:
        node = stack.pop()
        if node.type in _SUBSTITUTION_TYPES:
            substitutions.append(node)
        elif node.type in _COMPOSITE_WORD_TYPES:
            stack += reversed(node.children)
    return substitutions

"""Parses shell scripts with tree-sitter, in linear time, and reads words and redirections from the syntax tree."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Point

from trajectories.analysis.language.words import make_word_set

WORD_TYPES = ("word", "number", "raw_string", "string", "concatenation", "ansi_c_string")
# Programs that run the command in their arguments.
WRAPPERS = make_word_set("bunx env exec nice npx sudo time timeout xargs xvfb-run")

# An assignment, a duration or an option.
_WRAPPER_ARGUMENT = re.compile(r"\w+=|\d+[smh]?\Z|-")
_QUOTING = re.compile(r"""'([^']*+)'?|"((?:\\.|[^"\\])*+)"?|\\(.)""", re.DOTALL)
_ESCAPE_IN_DOUBLE_QUOTES = re.compile(r'\\([\\"])')
_STDOUT_REDIRECT = re.compile(r"1?>>?[^&]")
_MAX_STATEMENT_DEPTH = 40
_MAX_UNMETERED_BYTES = 1_000
# tree-sitter reports progress every 100 operations. This allows about 1,000 simple commands.
_MAX_PROGRESS_REPORTS = 200
_READ_CHUNK_BYTES = 256
_MAX_READ_PASSES = 16
_MIN_READ_BUDGET_BYTES = 500_000


class ParsedScript(NamedTuple):
    root: Node
    # What the nodes' byte offsets index.
    source: bytes
    # Whether the parse budget ran out, so that the last lines are missing.
    truncated: bool


def parse_script(script: str) -> ParsedScript:
    source = f"{script}\n".encode(errors="replace")
    length = _measure_parsable_length(source) if len(source) > _MAX_UNMETERED_BYTES else len(source)
    prefix = source[: source.rfind(b"\n", 0, length) + 1]
    return ParsedScript(Parser(_load_language()).parse(prefix).root_node, prefix, len(prefix) < len(source))


@cache
def _load_language() -> Language:
    return Language(tree_sitter_bash.language())


def _measure_parsable_length(source: bytes) -> int:
    """Returns the length of the prefix that parses within budget.

    The grammar is quadratic on inputs such as "a|a|a|" and ")))", so both operations and rescanned bytes are capped.
    """
    offsets = [0]
    remaining_bytes = max(_MAX_READ_PASSES * len(source), _MIN_READ_BUDGET_BYTES)

    def read_chunk(offset: int, _point: Point) -> bytes:
        nonlocal remaining_bytes
        remaining_bytes -= _READ_CHUNK_BYTES
        return source[offset : offset + _READ_CHUNK_BYTES] if remaining_bytes > 0 else b""

    def should_cancel(offset: int, _has_error: bool) -> bool:
        if remaining_bytes > 0:
            offsets.append(offset)
        return remaining_bytes <= 0 or len(offsets) > _MAX_PROGRESS_REPORTS

    try:
        Parser(_load_language()).parse(read_chunk, progress_callback=should_cancel)
    except ValueError:  # cancelled
        return offsets[-1]
    return len(source) if remaining_bytes > 0 else offsets[-1]


def iter_nodes(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.children)


def iter_statements(root: Node) -> Iterator[Node]:
    """Yields each top-level pipeline or compound statement that is valid and shallow enough to recurse into."""
    return filter(is_usable_statement, iter_all_statements(root))


def iter_all_statements(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        node = stack.pop()
        if node.type in ("program", "list"):
            stack += reversed(node.named_children)
        elif node.type != "comment":
            yield node


def is_usable_statement(node: Node) -> bool:
    return not node.has_error and _is_shallow(node)


def _is_shallow(node: Node) -> bool:
    level = [node]
    for _ in range(_MAX_STATEMENT_DEPTH):
        level = [child for parent in level for child in parent.children]
    return not level


def get_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def remove_quotes(word: str) -> str:
    return _QUOTING.sub(lambda match: match[1] or match[3] or _ESCAPE_IN_DOUBLE_QUOTES.sub(r"\1", match[2] or ""), word)


def get_literal(node: Node) -> str | None:
    """Returns the unquoted text of a word, or None if `node` is no word or holds an expansion."""
    if node.type not in WORD_TYPES:
        return None
    if any("expansion" in part.type or "substitution" in part.type for part in iter_nodes(node)):
        return None
    return remove_quotes(get_text(node).lstrip())


def get_words(command: Node) -> list[str]:
    nodes = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    return [get_text(node) if (text := get_literal(node)) is None else text for node in nodes]


def get_stdout_path(node: Node) -> str:
    """Returns the file to which `node` redirects standard output, or ""."""
    if node.type != "file_redirect" or not _STDOUT_REDIRECT.match(get_text(node)):
        return ""
    target = node.child_by_field_name("destination")
    return "" if target is None or get_text(target) == "/dev/null" else get_literal(target) or get_text(target)


def find_program_index(words: list[str], start: int = 0, wrappers: frozenset[str] = WRAPPERS) -> int:
    """Returns the index of `pytest` in `env CI=1 timeout 60 pytest`, or `len(words)` if there is no program."""
    for index in range(start, len(words)):
        if words[index].rpartition("bin/")[2] not in wrappers and not _WRAPPER_ARGUMENT.match(words[index]):
            return index
    return len(words)

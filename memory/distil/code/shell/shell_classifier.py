"""Classifies each statement of a shell script by its purpose."""

import re
from typing import Literal, NamedTuple

from tree_sitter import Node

from memory.distil.code import sql
from memory.distil.code.quoting import SQL, URL
from memory.distil.code.vocabulary import (
    CHECK_PROGRAMS,
    INTERPRETERS,
    LAUNCHERS,
    NO_OP_PROGRAMS,
    OPERAND_PROGRAMS,
    READ_PROGRAMS,
)
from trajectories.analysis.language.clauses import find_tool_verb
from trajectories.analysis.language.words import make_word_set
from trajectories.analysis.shell_parser import (
    find_program_index,
    get_stdout_path,
    get_text,
    get_words,
    is_usable_statement,
    iter_all_statements,
    iter_nodes,
    parse_script,
)

# "run" executes a script of the project or the agent, whose side effects are unknown.
type CommandPurpose = Literal["no_op", "read", "setup", "check", "run", "edit", "effect"]
_PURPOSE_PRECEDENCE: list[CommandPurpose] = ["no_op", "read", "setup", "check", "run", "effect", "edit"]

_READ_SUBCOMMANDS = make_word_set(
    "status log diff show ls-files rev-parse blame grep describe list ls ps logs freeze info version get view"
)
_HTTP_WRITE_ARGUMENTS = make_word_set(
    "-d --data --data-raw --data-binary --json -F -T -o -O POST PUT PATCH DELETE -XPOST -XPUT -XPATCH -XDELETE"
)
_GIT_LIST_FLAGS = make_word_set("-l --list --points-at --contains --merged --no-merged")
_EDITORS = make_word_set("edit apply_patch patch create insert")


class ClassifiedCommand(NamedTuple):
    """A pipeline or a compound statement, with its redirections."""

    node: Node
    purpose: CommandPurpose
    # The words of its main program.
    words: list[str]


class ClassifiedScript(NamedTuple):
    commands: list[ClassifiedCommand]
    # False if a part that does not parse may do more than read.
    is_complete: bool


def classify_script(script: str) -> ClassifiedScript:
    root, _, is_truncated = parse_script(script)
    if (first_words := script.split()[:1]) and first_words[0] in _EDITORS and "\n" in script:
        # The remaining lines are file content.
        return ClassifiedScript([ClassifiedCommand(root, "edit", first_words)], True)
    commands, is_complete = [], not is_truncated
    for command in map(_classify_statement, iter_all_statements(root)):
        if is_usable_statement(command.node):
            commands.append(command)
        elif command.purpose not in ("no_op", "read"):
            is_complete = False
    return ClassifiedScript(commands, is_complete)


def _classify_statement(node: Node) -> ClassifiedCommand:
    descendants = list(iter_nodes(node))
    heredoc_bodies = [get_text(part) for part in descendants if part.type == "heredoc_body"]
    programs = [words + heredoc_bodies for part in descendants if part.type == "command" and (words := get_words(part))]
    main_words = max(programs, key=lambda words: _PURPOSE_PRECEDENCE.index(_classify_program(words)), default=[])
    purpose = _classify_program(main_words) if main_words else "setup"
    if node.type in ("variable_assignment", "declaration_command") and purpose == "read":
        purpose = "setup"
    if any(map(get_stdout_path, descendants)) and purpose in ("no_op", "read"):
        main_words = next((words for words in programs if _classify_program(words) != "no_op"), main_words)
        is_text = (
            main_words[:1] in (["cat"], ["echo"], ["printf"])
            and (heredoc_bodies or main_words[0] != "cat")
            and len(programs) < 3
        )
        purpose = "edit" if is_text else "effect"
    return ClassifiedCommand(node, purpose, main_words)


def find_main_program_index(words: list[str]) -> int:
    """Return the index of `pytest` in `sudo uv run pytest`, or `len(words)` if there is no program."""
    index = find_program_index(words)
    if tuple(words[index : index + 2]) in LAUNCHERS and re.match(r"[\w.]", "".join(words[index + 2 : index + 3])):
        return find_program_index(words, index + 2)
    return index


def strip_wrappers(words: list[str]) -> list[str]:
    """Return `words` without leading wrappers such as `sudo`, and without the program's `bin/` directory."""
    start = find_main_program_index(words)
    if start == len(words):  # a bare `env` is the program
        start = 0
    return [re.sub(r"^.*bin/|(?<=python3)\.\d+$", "", words[start]), *words[start + 1 :]]


def _classify_program(words: list[str]) -> CommandPurpose:
    program, *rest = strip_wrappers(words)
    operands = [word for word in rest if not word.startswith("-")]
    may_delegate = program not in OPERAND_PROGRAMS | {"git"}
    if program in NO_OP_PROGRAMS or not {"--help", "--version"}.isdisjoint(rest):
        return "no_op"
    if program in ("source", "."):
        return "setup"
    if program in ("sed", "perl") and any(re.match(r"-\w*i|--in-place", word) for word in rest):
        return "edit"
    if program in READ_PROGRAMS:
        return "effect" if program == "find" and "-delete" in rest else "read"
    if statements := [word for word in rest if SQL.match(word) or (program == "sqlite3" and re.match(r"\.\w+", word))]:
        return "effect" if any(map(sql.find_write_verb, statements)) else "read"
    if program in ("curl", "http") or (may_delegate and operands and URL.match(operands[0])):
        return "read" if _HTTP_WRITE_ARGUMENTS.isdisjoint(rest) else "effect"
    if program in CHECK_PROGRAMS or (may_delegate and any(map(_is_check, operands[:2]))):
        return "check"
    if program in OPERAND_PROGRAMS:
        return "effect"
    subcommands = operands[1:3] if program in INTERPRETERS else operands[:2]
    lists_git_refs = (
        program == "git"
        and rest[:1] in (["branch"], ["tag"], ["remote"])
        and (len(operands) == 1 or not _GIT_LIST_FLAGS.isdisjoint(rest))
    )
    if lists_git_refs or (subcommands and subcommands[0] in _READ_SUBCOMMANDS):
        return "read"
    verb = next(filter(None, (find_tool_verb(word) for word in subcommands if word.replace("-", "").isalpha())), None)
    if verb and not verb.is_write and program != "git" and subcommands[:1] != ["run"]:
        return "read"
    is_script = program in INTERPRETERS or "/" in program
    return "run" if "start" in subcommands or (is_script and not verb) else "effect"


def _is_check(word: str) -> bool:
    return word.partition(":")[0] in CHECK_PROGRAMS

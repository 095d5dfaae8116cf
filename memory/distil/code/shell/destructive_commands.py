"""Recognizes the commands that discard data or override a safeguard."""

import re

from memory.distil.code.quoting import SQL
from memory.distil.code.shell.shell_classifier import ClassifiedCommand, strip_wrappers
from trajectories.analysis.language.words import make_word_set
from trajectories.analysis.shell_parser import get_words, iter_nodes

_PROGRAMS = make_word_set("dd dropdb kill killall pkill rimraf rm shred truncate unlink")
_OVERRIDE_FLAG = re.compile(r"--(?:force|hard|no-verify|accept-data-loss|discard|purge|prune)\b|-delete\Z")
# A word of a subcommand, a target or a script's name, as in `db:reset` or `wipe_cache.sh`.
_DISCARD_WORDS = make_word_set("destroy drop flush flushall flushdb nuke prune purge reset truncate wipe")
_SQL_DISCARD = re.compile(r"\b(?:drop|truncate)\s|\bdelete\s+from\s+\S+\s*(?:;|\Z)", re.IGNORECASE)
_GIT_DISCARD = re.compile(
    r"(?:clean|restore(?! --staged)|stash (?:drop|clear)|filter-branch)\b"
    r"|(?:checkout|switch)\b.* (?:--|\.|-f)(?: |\Z)"
    r"|push\b.* (?:-[a-z]*[fd][a-z]*|--delete|--mirror|[+:]\S+)(?: |\Z)"
    r"|(?:branch|tag)\b.* (?:-[a-zA-Z]*[dDf]|--delete)(?: |\Z)"
)


def is_destructive(command: ClassifiedCommand) -> bool:
    """Whether any program of the pipeline or compound statement `command` is destructive."""
    if command.purpose not in ("effect", "run"):
        return False
    programs = (get_words(node) for node in iter_nodes(command.node) if node.type == "command")
    return any(_is_destructive_program(strip_wrappers(words)) for words in [command.words, *programs] if words)


def _is_destructive_program(words: list[str]) -> bool:
    program, *rest = words
    if statements := [word for word in rest if SQL.match(word) or word.lower().startswith("truncate ")]:
        return any(map(_SQL_DISCARD.search, statements))
    if program in _PROGRAMS or any(map(_OVERRIDE_FLAG.match, rest)):
        return True
    if program == "git":
        while rest[:1] in (["-C"], ["-c"]):
            rest = rest[2:]
        return bool(_GIT_DISCARD.match(" ".join(rest)[:500]))
    if program.startswith("docker") and ("rm" in rest[:2] or ("down" in rest and {"-v", "--volumes"} & {*rest})):
        return True
    names = [word for word in words[:4] if not word.startswith("-") and " " not in word]
    if program == "rsync":
        return any(word.startswith("--delete") for word in rest)
    # An operand such as `add_password_reset` or `src/drop.py` names something else.
    operation_names = [name for name in names if name == program or re.fullmatch(r"[a-z:-]+|\S+\.sh", name)]
    return any(not _DISCARD_WORDS.isdisjoint(re.split(r"[\W_]", name)) for name in operation_names)

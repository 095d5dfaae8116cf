"""Names the operation of a shell command, and decides whether it is part of the run's job."""

import re
from collections.abc import Sequence
from posixpath import basename
from typing import Literal, NamedTuple

from memory.distil.code import sql
from memory.distil.code.call_detection import CodeCall
from memory.distil.code.literal_templates import LiteralTemplater, is_personal_path
from memory.distil.code.quoting import SQL
from memory.distil.code.shell.destructive_commands import is_destructive
from memory.distil.code.shell.shell_classifier import ClassifiedCommand, strip_wrappers
from memory.distil.code.shell.shell_lines import TEST_FILE, ShellLine, find_file_edits, find_temporary_files
from memory.distil.code.shell.shell_templates import ShellTemplater, is_target
from memory.distil.code.vocabulary import INTERPRETERS, OPERAND_PROGRAMS
from trajectories.analysis.language.lexicon import NEGATIONS
from trajectories.analysis.language.words import get_stem, make_word_set, split_identifier

# "housekeeping" is what some runs of any job do: a commit, an installation, formatting.
type CommandRelevance = Literal["job", "housekeeping", "unrequested_destructive"]

# Verbs for the programs whose names are not verbs.
_PROGRAM_VERBS = {"rm": "remove", "mv": "move", "cp": "copy", "mkdir": "create", "tar": "archive", "zip": "archive"}
_GIT_HOUSEKEEPING = make_word_set("add checkout commit fetch pull push stash switch")
_HOUSEKEEPING_WORDS = make_word_set("""
    black build chmod ci clean download fmt format gofmt goimports install isort login mkdir prettier rustfmt
    sync tidy up
""")
_MODE_FLAGS = make_word_set("--check --delete --dry-run --remove --revert --rollback --undo")
_DISCARD_VERBS = make_word_set("clean clear discard drop empty kill prune purge reset restore revert stop undo wipe")


class CommandOperation(NamedTuple):
    # Safe to render.
    name: str
    # Equal for all spellings of the operation. Source data.
    key: str


class OperationAnalyzer:
    def __init__(self, code_calls: Sequence[CodeCall], lines: Sequence[ShellLine], literals: LiteralTemplater) -> None:
        self.literals = literals
        self.file_edits = find_file_edits(code_calls, lines)
        self.temporary_files = find_temporary_files(self.file_edits, lines)
        self.templater = ShellTemplater(literals, frozenset(path for _, path in self.file_edits))
        editor_words = (word for line in lines if line.command.purpose == "edit" for word in line.command.words)
        self._edited_names = set(map(basename, [*self.templater.created_paths, *editor_words]))
        self._has_git_commit = any(line.command.words[:2] == ["git", "commit"] for line in lines)

    def describe_operation(self, command: ClassifiedCommand) -> CommandOperation:
        if not command.words:
            return CommandOperation("run", "")
        program, *rest = strip_wrappers(command.words)
        shown_words = [_PROGRAM_VERBS.get(program, program) if self.templater.is_program(program) else "run"]
        if statement := next(filter(SQL.match, rest), ""):
            name = f"{shown_words[0]} {sql.find_write_verb(statement) or 'select'}"
            return CommandOperation(name, " ".join([program, *sql.describe_query(statement)]))
        key_words, position = [program], 0
        for previous_word, word in zip([program, *rest], rest[:8], strict=False):
            if word.startswith("-") or re.match(r"[A-Z_]+=", word):
                continue
            is_module = previous_word == "-m" and "python" in program
            if (
                self.templater.is_program(word)
                if is_module
                else (self.templater.is_subcommand(program, word, position, previous_word))
            ):
                shown_words.append(word)
                key_words.append(word)
            elif (
                is_module or is_target(program, previous_word) or (program in INTERPRETERS and previous_word == program)
            ):
                key_words.append(word)
            position += not is_module
        if len(key_words) > 1:
            key_words = [word for word in key_words if word not in INTERPRETERS and word != "run"]
        key_words += sorted(_MODE_FLAGS.intersection(rest)) + (["!"] if is_destructive(command) else [])
        return CommandOperation(
            *(" ".join(word.removeprefix("./") for word in words) for words in (shown_words, key_words))
        )

    def is_write(self, line: ShellLine) -> bool:
        """Whether `line` is a side effect, other than an edit, a trial of the edited code or a removal of its files."""
        words = line.command.words
        if (
            line.command.purpose == "run"
            and (self.file_edits or "-c" in words)
            and not self._runs_existing_script(words)
        ):
            return False
        is_staging_only = words[:2] == ["git", "add"] and not self._has_git_commit
        is_cleanup = not self.temporary_files.isdisjoint(words)
        return line.command.purpose in ("effect", "run") and not is_cleanup and not is_staging_only

    def _runs_existing_script(self, words: list[str]) -> bool:
        program, *rest = strip_wrappers(words)
        if program in INTERPRETERS and rest[:1] == ["-m"] and len(rest) > 1:
            script = f"{rest[1].replace('.', '/')}.py"
        else:
            script = "".join(rest[:1]) if program in INTERPRETERS else program
        is_path = bool(re.fullmatch(r"[\w./][\w./-]*[./][\w-]+", script))
        is_trial = basename(script) in self._edited_names or bool(TEST_FILE.search(script))
        return is_path and not is_trial and not is_personal_path(self.literals.to_relative_path(script))

    def classify_relevance(self, command: ClassifiedCommand) -> CommandRelevance:
        program, *rest = strip_wrappers(command.words or [":"])
        if is_destructive(command):
            return "job" if self._is_discard_requested(program, rest) else "unrequested_destructive"
        if program == "git":
            return "housekeeping" if not _GIT_HOUSEKEEPING.isdisjoint(rest[:1]) else "job"
        key_words = self.describe_operation(command).key.split()
        operands = [word for word in rest if not word.startswith("-") and word not in key_words]
        has_task_operand = any(self.literals.is_in_task(re.split(r"(?<=\w)[@=]", word)[0]) for word in operands)
        is_script = any("." in word or "/" in word for word in key_words)
        is_housekeeping = not (is_script or has_task_operand or _HOUSEKEEPING_WORDS.isdisjoint(key_words))
        return "housekeeping" if is_housekeeping or "--dry-run" in rest else "job"

    def _is_discard_requested(self, program: str, arguments: list[str]) -> bool:
        """Whether a clause of the task, without a negation, asks for this very command."""
        is_forced = any(re.match(r"--force|--no-verify|-f\Z|\+", word) for word in arguments) and program != "rm"
        command_stems = {get_stem(part) for word in [program, *arguments[:3]] for part in split_identifier(word)}
        negated_sentences = set()
        for clause in self.literals.task.parse.clauses:
            words = {word.text for word in clause.words}
            if not words.isdisjoint(NEGATIONS | {"keep", "no"}):
                negated_sentences.add(clause.sentence)
            if clause.sentence in negated_sentences:
                continue
            verbs = words & _DISCARD_VERBS
            requests_removal = bool(verbs) or any("delete" in verb.actions for verb in clause.requested_verbs)
            if is_forced and "force" in words:
                return True
            if requests_removal and not (is_forced and program == "git"):
                names_verb = not command_stems.isdisjoint(map(get_stem, verbs))
                names_operand = any(map(self.literals.is_in_task, arguments[program == "git" :]))
                takes_operands = program != "git" or arguments[:1] in (["branch"], ["tag"], ["push"])
                if names_operand or (not self.file_edits and (names_verb or takes_operands)):
                    return True
        return False


def is_generic_command(command: ClassifiedCommand) -> bool:
    """Whether the flags and operands of `command` say what it does, as those of `grep`, `curl` or a pipeline do."""
    if any(map(SQL.match, command.words)):
        return False
    return (
        not command.words
        or command.purpose == "read"
        or strip_wrappers(command.words)[0] in OPERAND_PROGRAMS | {"tar", "http"}
    )

"""Extracts facts about a run's environment. A candidate becomes a hint once independent runs agree on it."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from posixpath import dirname

from msgspec import Struct

from memory.distil.code import error_recovery, sql
from memory.distil.code.literal_templates import LiteralTemplater, get_relative_path, is_personal_path
from memory.distil.code.quoting import SQL
from memory.distil.code.shell.shell_classifier import strip_wrappers
from memory.distil.code.shell.shell_lines import TEST_FILE, ShellLine
from memory.distil.procedure_builder import ProcedureBuilder, may_be_constant
from trajectories.analysis.language.words import get_content_stems, split_identifier
from trajectories.run import Run

_MAX_CANDIDATES_PER_KIND = 12
_MAX_TEXT_LENGTH = 240
SIMPLE_NAME = re.compile(r"[\w./-]{1,60}")


class HintCandidate(Struct, frozen=True):
    text: str
    step: int
    # Word stems. The hint applies to a task that contains one of them.
    topics: tuple[str, ...]
    # Candidates with the same subject state the same fact at different levels of detail.
    subject: str
    # Whether the hint applies to every task in its scope.
    general: bool = False


def extract_topics(*names: str) -> tuple[str, ...]:
    return tuple(sorted(get_content_stems(word for name in names for word in split_identifier(name) if len(word) > 2)))


def deduplicate_candidates(*kinds: Iterable[HintCandidate]) -> list[HintCandidate]:
    by_kind = (
        {candidate.text: candidate for candidate in kind if len(candidate.text) <= _MAX_TEXT_LENGTH} for kind in kinds
    )
    return [candidate for by_text in by_kind for candidate in list(by_text.values())[-_MAX_CANDIDATES_PER_KIND:]]


def extract_check_hints(lines: Sequence[ShellLine], builder: ProcedureBuilder) -> Iterator[HintCandidate]:
    passed_checks = [line for line in lines if line.command.purpose == "check" and not line.code_call.failed]
    for line in passed_checks[-_MAX_CANDIDATES_PER_KIND:]:
        words = [word for word in strip_wrappers(line.command.words) if not word.startswith("-")]
        subject = next((word for word in words[:3] if "test" in word or "lint" in word), words[0])
        for keep_constants in (False, True):
            command = error_recovery.mask_command(line, builder, keep_constants)
            if subject in command and "\n" not in command:
                topics = extract_topics(subject, "test" if "test" in subject else "lint")
                text = f"Changes are checked with `{command}`."
                yield HintCandidate(text, line.code_call.step_number, topics, f"check {subject}", general=True)


def extract_path_hints(file_edits: Iterable[tuple[int, str]], literals: LiteralTemplater) -> Iterator[HintCandidate]:
    for step_number, full_path in file_edits:
        path = get_relative_path(full_path, literals.builder.run.scope)
        directory, is_test = dirname(path), bool(TEST_FILE.search(path))
        is_private = is_personal_path(path) or literals.has_instance_segment(path)
        if is_private or not SIMPLE_NAME.fullmatch(path) or not literals.builder.run.scope:
            continue
        if directory and may_be_constant(directory):
            text = f"Tests live in {directory}/." if is_test else f"Earlier changes were made under {directory}/."
            yield HintCandidate(text, step_number, extract_topics(directory), f"folder {directory}", is_test)
        if not is_test and may_be_constant(path) and not literals.is_in_task(path.rpartition("/")[2]):
            name = path.rpartition("/")[2].partition(".")[0]
            yield HintCandidate(f"Earlier tasks changed {path}.", step_number, extract_topics(name), f"file {path}")


def extract_schema_hints(statements: Iterable[tuple[int, str]], literals: LiteralTemplater) -> Iterator[HintCandidate]:
    for step_number, statement in statements:
        tables_and_joins = [
            names
            for names in sql.iter_tables_and_joins(statement)
            if all(SIMPLE_NAME.fullmatch(name) and may_be_constant(name) for name in names)
        ]
        tables = [names[0] for names in tables_and_joins if len(names) == 1]
        for names in tables_and_joins:
            if len(names) > 1:
                text = "Join {0} to {2} on {0}.{1} = {2}.{3}.".format(*names)
                yield HintCandidate(text, step_number, extract_topics(*tables), text)
            elif not any(value.text == names[0] for value in literals.task.parse.values) and len(tables_and_joins) == 1:
                yield HintCandidate(
                    f"The database has a table {names[0]}.", step_number, extract_topics(names[0]), f"table {names[0]}"
                )


def extract_recovery_hints(
    recoveries: Iterable[error_recovery.ErrorRecovery], general: bool, check_steps: Container[int] = ()
) -> Iterator[HintCandidate]:
    """A retry at one of `check_steps` is not general, since the hint for that check gives the same command."""
    for recovery in recoveries:
        if recovery.fix:
            topics = extract_topics(recovery.name.partition(".")[2] or recovery.name)
            subject = f"error {recovery.name} {recovery.error}"
            is_general = general and not (recovery.successful_step in check_steps and recovery.fix.endswith("`"))
            yield HintCandidate(
                recovery.format_message(recovery.name), recovery.failed_step, topics, subject, is_general
            )


def find_sql_arguments(run: Run) -> list[tuple[int, str]]:
    """Return (step number, SQL) for each SQL argument of a successful call."""
    arguments = (
        (step_number, value) for step_number, call in run.iter_calls() if not call.error for value in call.args.values()
    )
    return [
        (step_number, value)
        for step_number, value in arguments
        if isinstance(value, str) and len(value) < 8_000 and SQL.match(value)
    ]

"""Extracts hint candidates that summarize a chore, for a task whose wording selects no memory."""

from collections.abc import Iterable, Iterator, Sequence

from memory.distil.code import sql
from memory.distil.code.call_detection import CodeCall
from memory.distil.code.error_recovery import mask_command
from memory.distil.code.hint_extraction import SIMPLE_NAME, HintCandidate, extract_topics
from memory.distil.code.literal_templates import LiteralTemplater, is_personal_path
from memory.distil.code.quoting import SQL
from memory.distil.code.shell.destructive_commands import is_destructive
from memory.distil.code.shell.shell_classifier import strip_wrappers
from memory.distil.code.shell.shell_lines import TEST_FILE, ShellLine
from memory.distil.code.shell.shell_operations import OperationAnalyzer, is_generic_command
from memory.distil.procedure_builder import may_be_constant

_MAX_ITEMS = 4
_MAX_LINES = 200


def _is_repository_path(path: str, literals: LiteralTemplater) -> bool:
    is_plain = bool(SIMPLE_NAME.fullmatch(path)) and may_be_constant(path) and not is_personal_path(path)
    return is_plain and not literals.has_instance_segment(path) and not literals.is_in_task(path.rpartition("/")[2])


def extract_command_hints(
    code_calls: Sequence[CodeCall], lines: Sequence[ShellLine], literals: LiteralTemplater
) -> Iterator[HintCandidate]:
    """Yield the commands that followed the run's edits or, if there are none, the files that it changed together."""
    if not literals.builder.run.scope or len(lines) > _MAX_LINES:
        return
    analyzer = OperationAnalyzer(code_calls, lines, literals)
    edited_paths = dict.fromkeys(literals.to_relative_path(path) for _, path in analyzer.file_edits)
    paths = [path for path in edited_paths if _is_repository_path(path, literals) and not TEST_FILE.search(path)]
    writes = {
        analyzer.describe_operation(line.command).key: line
        for line in lines
        if not line.code_call.failed and analyzer.is_write(line) and not is_destructive(line.command)
        if not is_generic_command(line.command) and not any(map(SQL.match, line.command.words))
    }
    job_keys = [key for key, line in writes.items() if analyzer.classify_relevance(line.command) == "job"]
    verbs = [verb.stem for verb in literals.task.parse.verbs if verb.is_write]
    if not job_keys and 1 < len(paths) <= _MAX_ITEMS + 1:
        text = f"Earlier tasks changed these files together: {', '.join(sorted(paths))}."
        yield HintCandidate(text, analyzer.file_edits[0][0], extract_topics(*paths, *verbs), f"chore {text}", True)
    if not 0 < len(job_keys) <= _MAX_ITEMS:
        return
    # Without edits, a push publishes the job's own result.
    commands = [line for key, line in writes.items() if key in job_keys or (key == "git push" and not edited_paths)]
    names = ", ".join(analyzer.describe_operation(line.command).name for line in commands)
    topics = extract_topics(names, *paths[:1], *verbs)
    for keep_constants in (False, True):
        texts = [
            mask_command(line, literals.builder, keep_constants, analyzer.templater.created_paths) for line in commands
        ]
        subject = f"Earlier tasks that changed {paths[0]}" if paths and keep_constants else "Earlier tasks"
        text = f"{subject} ran {', then '.join(f'`{command}`' for command in texts)}."
        if "\n" not in text and not any(command.startswith("…") for command in texts):
            yield HintCandidate(text, commands[0].code_call.step_number, topics, f"chore {names}", general=True)


def extract_query_hints(
    lines: Sequence[ShellLine], statements: Iterable[tuple[int, str]], literals: LiteralTemplater
) -> Iterator[HintCandidate]:
    """Yield the database file and the standing filters of `statements`, which are (step number, SQL) pairs."""
    for step_number, statement in statements:
        filters = sorted(
            (table, column, test)
            for table, column, test in sql.iter_standing_filters(statement)
            if all(SIMPLE_NAME.fullmatch(name) and may_be_constant(name) for name in (table, column))
            if not any(map(literals.builder.provenance.is_instance_value, (table, column)))
        )
        topics = extract_topics(*(names[0] for names in sql.iter_tables_and_joins(statement)))
        if filters and not sql.find_write_verb(statement):
            conditions = " AND ".join(f"{table}.{column} {test}" for table, column, test in filters)
            text = f"Earlier answers counted only rows where {conditions}."
            yield HintCandidate(text, step_number, topics, f"filters {conditions}")
        for line in lines:
            if line.code_call.step_number == step_number and statement in line.command.words:
                program, *rest = strip_wrappers(line.command.words)
                paths = [word for word in rest if "." in word and _is_repository_path(word, literals)]
                if paths and program in ("sqlite3", "duckdb"):
                    text = f"The database is queried with `{program} {paths[0].removeprefix('./')}`."
                    yield HintCandidate(text, step_number, topics, f"database {paths[0]}")

"""Extracts error recoveries: the masked error of a failed call, and the change that made a retry succeed."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from memory.distil.code.literal_templates import LiteralTemplater
from memory.distil.code.python.python_flow import PythonSession, PythonStatement
from memory.distil.code.python.python_simplifier import PAGINATION_WORDS
from memory.distil.code.shell.destructive_commands import is_destructive
from memory.distil.code.shell.shell_classifier import strip_wrappers
from memory.distil.code.shell.shell_lines import ShellLine
from memory.distil.code.shell.shell_templates import ShellTemplater
from memory.distil.output_masking import MASK, quote_output
from memory.distil.procedure_builder import ProcedureBuilder
from memory.distil.provenance import Provenance
from memory.distil.technical_words import is_technical_word
from memory.procedure import PLACEHOLDER
from trajectories.analysis.language.words import split_identifier
from trajectories.analysis.shell_parser import get_text, iter_nodes

_MAX_FAILURES = 20
_ERROR_LINE = re.compile(r"error|exception|fatal|not found|no such|denied|cannot|must|missing", re.IGNORECASE)
_EXCEPTION = re.compile(r"(?:Error|Exception): ")
_MESSAGE = re.compile(r"""["'](?:message|detail|error)["']: ?["']([^"\n]{1,300})["']""")


class ErrorRecovery(NamedTuple):
    # The function or program that failed.
    name: str
    failed_step: int
    successful_step: int
    error: str
    fix: str

    def format_message(self, subject: str) -> str:
        fix_clause = f"; {self.fix} fixed it" if self.fix else ""
        return f'{subject} has failed with "{self.error}"{fix_clause}.'


def quote_error(
    result: str, source_values: Collection[str], provenance: Provenance, vocabulary: Collection[str]
) -> str:
    tail = result[-4_000:]
    lines = _MESSAGE.findall(tail)[-1:] or [line for line in tail.splitlines() if _ERROR_LINE.search(line)][::-1]
    lines.sort(key=lambda line: not _EXCEPTION.search(line))
    # The note shows `vocabulary`, so the directory `shop` need not mask a part of SHOP_ENV.
    shown_words = {word for name in vocabulary for word in split_identifier(name)}
    source_values = [value for value in source_values if value not in shown_words and not is_technical_word(value)]
    cleaned = (
        re.sub(r"^(?:E\s+|[\w.]+: (?=[\w.]+: ))", "", line.strip())
        for line in lines[:4]
        if not line.startswith(("=", "!", "_"))
    )
    return next(filter(None, (quote_output(line, source_values, provenance, vocabulary) for line in cleaned)), "")


def find_python_recoveries(
    session: PythonSession, source_values: Collection[str], provenance: Provenance
) -> Iterator[ErrorRecovery]:
    failures = [
        statement
        for statement in session.statements
        if not statement.executed and statement.functions and not statement.has_purpose("docs")
    ]
    reported_steps = set()
    for failure in failures[:_MAX_FAILURES]:
        step_number = failure.code_call.step_number
        for name in failure.functions:
            later_successes = (
                statement
                for statement in session.statements
                if statement.executed and statement.code_call.step_number > step_number and name in statement.functions
            )
            if step_number not in reported_steps and (success := next(later_successes, None)):
                failed_keywords, successful_keywords = (
                    _get_keyword_names(session, failure, name),
                    _get_keyword_names(session, success, name),
                )
                if error := quote_error(
                    failure.code_call.call.result or "", source_values, provenance, {*successful_keywords, name}
                ):
                    reported_steps.add(step_number)
                    fix = _describe_keyword_fix(failed_keywords, successful_keywords)
                    yield ErrorRecovery(name, step_number, success.code_call.step_number, error, fix)


def _describe_keyword_fix(failed_keywords: set[str], successful_keywords: set[str]) -> str:
    new_keywords = successful_keywords - failed_keywords
    if added := sorted(name for name in new_keywords if PAGINATION_WORDS.isdisjoint(split_identifier(name))):
        return f"passing {' and '.join(added)}"
    return "passing only the arguments shown" if failed_keywords - successful_keywords else ""


def _get_keyword_names(session: PythonSession, statement: PythonStatement, name: str) -> set[str]:
    calls = [node for node in ast.walk(statement.node) if session.external_calls.get(node) == name]
    return {keyword.arg for call in calls for keyword in getattr(call, "keywords", []) if keyword.arg}


def mask_command(
    line: ShellLine, builder: ProcedureBuilder, keep_constants: bool, edited_paths: frozenset[str] = frozenset()
) -> str:
    """Return the command of `line` with its values masked. `keep_constants` keeps the candidates for constants."""
    temporary_builder = ProcedureBuilder(builder.run, builder.tracer)
    templater = ShellTemplater(LiteralTemplater(temporary_builder, line.code_call.step_number), edited_paths)
    text = " && ".join(templater.template_node(part.node) for part in (line.directory_change, line.command) if part)
    text = re.sub(r"(?: 2>&1)?(?: \| (?:head|tail)\b[^|]*)?$", "", text)

    def mask_placeholder(match: re.Match[str]) -> str:
        slot = temporary_builder.slots.get(match[1])
        value = slot.candidate if keep_constants and slot and slot.is_environment else None
        return str(value) if value is not None and re.fullmatch(r"[\w./:=-]+", str(value)) else MASK

    return PLACEHOLDER.sub(mask_placeholder, text)


def find_shell_recoveries(
    lines: Sequence[ShellLine], builder: ProcedureBuilder, source_values: Collection[str], keep_constants: bool = False
) -> Iterator[ErrorRecovery]:
    """Yield failures that an option or a preceding command fixed. A failure that an edit fixed is the task itself."""
    active_lines = [line for line in lines if line.command.purpose not in ("no_op", "read")]
    failures = [
        (index, line) for index, line in enumerate(active_lines) if line.code_call.failed and line.command.words
    ]
    for index, failure in failures[:_MAX_FAILURES]:
        words = strip_wrappers(failure.command.words)
        program = words[2] if words[1:2] == ["-m"] and len(words) > 2 else words[0].removeprefix("./")
        later_successes = [line for line in active_lines[index + 1 : index + 8] if not line.code_call.failed]
        retries = [line for line in later_successes if not {program, f"./{program}"}.isdisjoint(line.command.words[:3])]
        if not retries:
            continue
        success = next((line for line in retries if line.command.words[1:2] == failure.command.words[1:2]), retries[0])
        if success.command.purpose != failure.command.purpose:
            continue
        if {program, f"./{program}"}.isdisjoint(mask_command(success, builder, keep_constants=False).split()):
            continue
        setup_lines = [
            line
            for line in later_successes[: later_successes.index(success)]
            if line.command.purpose in ("setup", "effect")
        ]
        if any(is_destructive(line.command) for line in [*setup_lines, success]):
            fix = ""
        elif _get_options(success) - _get_options(failure):
            fix = f"running it as `{mask_command(success, builder, keep_constants)}`"
        elif setup_lines:
            fix = f"running `{mask_command(setup_lines[-1], builder, keep_constants)}` first"
        elif (
            success.command.purpose != "check"
            and success.code_call.step_number == failure.code_call.step_number + 1
            and success.command.words != failure.command.words
        ):
            fix = ""  # an operand was wrong, and the error says how
        else:
            continue
        vocabulary = {program, *fix.replace("=", " ").replace("`", " ").split()}
        if error := quote_error(failure.code_call.call.result or "", source_values, builder.provenance, vocabulary):
            yield ErrorRecovery(program, failure.code_call.step_number, success.code_call.step_number, error, fix)


def _get_options(line: ShellLine) -> set[str]:
    assignments = {get_text(node) for node in iter_nodes(line.command.node) if node.type == "variable_assignment"}
    return assignments | {word for word in line.command.words if word.startswith("-")}

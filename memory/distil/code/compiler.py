"""Compiles the procedures and hint candidates of runs that execute Python or shell commands."""

import ast
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from memory.distil import value_collection
from memory.distil.api.unwrapped_run import UnwrappedRun
from memory.distil.code import chore_hints, error_recovery, hint_extraction, sql
from memory.distil.code.call_detection import (
    MAX_CODE_LENGTH,
    detect_code_call,
    has_oversized_code,
    unwrap_python_script,
)
from memory.distil.code.literal_templates import LiteralTemplater, get_relative_path
from memory.distil.code.outputs import parse_printed_fields
from memory.distil.code.python.python_flow import PythonSession
from memory.distil.code.python.python_steps import PythonStepBuilder
from memory.distil.code.quoting import SQL
from memory.distil.code.shell.shell_lines import (
    extract_command_values,
    find_file_edits,
    find_temporary_files,
    parse_shell_lines,
)
from memory.distil.code.shell.shell_steps import ShellStepBuilder
from memory.distil.code.vocabulary import SOURCE_EXTENSIONS
from memory.distil.limits import ProcedureLimitError, enforce_step_limit
from memory.distil.origins import MAX_REQUEST_LENGTH, ValueTracer
from memory.distil.procedure_builder import ProcedureBuilder, extract_scalars
from memory.distil.request_clauses import find_request_clause
from memory.procedure import PLACEHOLDER, Action, Procedure, StepAssertion
from trajectories.analysis.call_classifier import classify_calls
from trajectories.analysis.language.words import normalize_text, split_identifier
from trajectories.run import Call, Run

_TITLE_OVERRIDES = dict.fromkeys(["execute", "fetchall", "fetchone"], "query the database")
_MAX_PITFALLS = 2
_MIN_LOOP_CALLS = 4
_MAX_SQL_STATEMENTS = 40
_MAX_ANSWER_STATEMENTS = 3
_MAX_DOCS_LENGTH = 200_000


class CodeRunCompiler:
    """`extract_hint_candidates` accepts any run. `compile_procedures` and `used_values` require `is_code_run`."""

    def __init__(self, run: Run) -> None:
        code_calls = [
            code_call for step_number, call in run.iter_calls() if (code_call := detect_code_call(step_number, call))
        ]
        self.lines, unparsed_script_steps = parse_shell_lines(code_calls)
        self.file_edits = find_file_edits(code_calls, self.lines)
        # In a run with file edits, a Python script only tests the code being edited.
        self.code_calls = (
            code_calls if self.file_edits else [unwrap_python_script(code_call) for code_call in code_calls]
        )
        python_script_steps = {code_call.step_number for code_call in self.code_calls if code_call.via_shell}
        self.lines = [line for line in self.lines if line.code_call.step_number not in python_script_steps]
        self.session = PythonSession(code_call for code_call in self.code_calls if code_call.kind == "python")
        self._unparsed_steps = {*unparsed_script_steps} - python_script_steps | {*self.session.unparsed_steps}
        docs_steps = {
            statement.code_call.step_number for statement in self.session.statements if statement.has_purpose("docs")
        }
        docs_steps -= {
            statement.code_call.step_number
            for statement in self.session.statements
            if statement.transitive_functions and statement.prints_output
        }
        self.docs = normalize_text(
            "\n".join(code_call.call.result or "" for code_call in code_calls if code_call.step_number in docs_steps)[
                :_MAX_DOCS_LENGTH
            ]
        )
        # Documentation examples and error messages must not be value origins, so mark their steps as failed.
        excluded_steps = docs_steps | {code_call.step_number for code_call in self.code_calls if code_call.failed}
        self.run = replace(
            run,
            steps=[
                replace(step, error=True) if step_number in excluded_steps else step
                for step_number, step in enumerate(run.steps, 1)
            ],
        )

    def require_complete_code(self) -> None:
        """Raise ProcedureLimitError if the run executed code that was not parsed, since that may hold a write."""
        code_steps = {code_call.step_number for code_call in self.code_calls}
        code_tools = {code_call.call.tool for code_call in self.code_calls}
        for step_number, call in self.run.iter_calls():
            if step_number in self._unparsed_steps:
                raise ProcedureLimitError(f"the code of step {step_number} cannot be parsed in full")
            if step_number not in code_steps and not call.error and has_oversized_code(call, call.tool in code_tools):
                raise ProcedureLimitError(
                    f"the code of step {step_number} has more than {MAX_CODE_LENGTH:,} characters"
                )

    @cached_property
    def _other_effects(self) -> dict[int, Call]:
        code_steps, call_kinds = {code_call.step_number for code_call in self.code_calls}, classify_calls(self.run)
        other_calls = (
            (step_number, call)
            for step_number, call in self.run.iter_calls()
            if step_number not in code_steps and not call.error and call.args
        )
        return {step_number: call for step_number, call in other_calls if call_kinds[step_number] == "effect"}

    @cached_property
    def _unwrapped(self) -> UnwrappedRun:
        return UnwrappedRun(self.run)

    @property
    def is_code_run(self) -> bool:
        """Whether the run mainly executes code. Using Python only for arithmetic between API calls does not count."""
        has_active_commands = any(line.command.purpose not in ("no_op", "read") for line in self.lines)
        has_code_calls = has_active_commands or bool(self.session.external_calls)
        edits_repository = any(get_relative_path(path, self.run.scope) != path for _, path in self.file_edits)
        uses_shell_or_source = bool(self.lines) or any(
            path.rpartition(".")[2] in SOURCE_EXTENSIONS for _, path in self.file_edits
        )
        return has_code_calls or edits_repository or (uses_shell_or_source and not self._other_effects)

    @cached_property
    def tracer(self) -> ValueTracer:
        tracer = ValueTracer(self.run)
        tracer.provenance.add_interface_names(self.session.external_calls.values())
        tracer.provenance.add_interface_names(
            keyword.arg or "" for node in self.session.external_calls for keyword in getattr(node, "keywords", [])
        )
        for code_call in self.code_calls:
            if code_call.kind == "python" and (source := tracer.results.get(code_call.step_number)):
                source.fields = parse_printed_fields(source.text)
        return tracer

    @cached_property
    def used_values(self) -> set[str]:
        """The run's values, including literals in code. The code itself is excluded, since a note repeats it."""
        values_by_step: dict[int, list[Any]] = {
            code_call.step_number: [*code_call.paths] for code_call in self.code_calls
        }
        for line in self.lines:
            values_by_step[line.code_call.step_number] += extract_command_values(line.command)
        for statement in self.session.statements:
            constants = [node.value for node in ast.walk(statement.node) if isinstance(node, ast.Constant)]
            values_by_step[statement.code_call.step_number] += [
                value for value in constants if isinstance(value, str | int | float)
            ]
        for values in values_by_step.values():
            statements = dict.fromkeys(value for value in values if isinstance(value, str) and SQL.match(value))
            sql_values = [value for sql_text in statements for value in sql.extract_literals(sql_text)]
            values[:] = [value for value in values if value not in statements] + sql_values
        steps = [
            Call("code", {str(index): value for index, value in enumerate(values_by_step[step_number])})
            if step_number in values_by_step
            else step
            for step_number, step in enumerate(self.run.steps, 1)
        ]
        return value_collection.collect_used_values(replace(self.run, steps=steps), self.tracer)

    @cached_property
    def _python_recoveries(self) -> list[error_recovery.ErrorRecovery]:
        return list(error_recovery.find_python_recoveries(self.session, self.used_values, self.tracer.provenance))

    def extract_hint_candidates(self) -> list[hint_extraction.HintCandidate]:
        """Call this before `compile_procedures`, which rewrites the session's syntax trees in place."""
        statements = hint_extraction.find_sql_arguments(self.run)
        if not self.code_calls and not statements:
            return []
        literals = LiteralTemplater(ProcedureBuilder(self.run, self.tracer))
        statements += [
            (line.code_call.step_number, word)
            for line in self.lines
            if not line.code_call.failed
            for word in line.command.words
            if SQL.match(word)
        ]
        statements += [
            (statement.code_call.step_number, node.value)
            for statement in self.session.statements
            for node in ast.walk(statement.node)
            if statement.executed
            and isinstance(node, ast.Constant)
            and isinstance(node.value, str)
            and SQL.match(node.value)
        ]
        temporary_files = find_temporary_files(self.file_edits, self.lines)
        check_steps = {line.code_call.step_number for line in self.lines if line.command.purpose == "check"}
        shell_recoveries = (
            recovery
            for keep_constants in (False, True)
            for recovery in error_recovery.find_shell_recoveries(
                self.lines, literals.builder, self.used_values, keep_constants
            )
        )
        return hint_extraction.deduplicate_candidates(
            hint_extraction.extract_check_hints(self.lines, literals.builder),
            hint_extraction.extract_recovery_hints(shell_recoveries, general=True, check_steps=check_steps),
            hint_extraction.extract_recovery_hints(self._python_recoveries, general=False),
            hint_extraction.extract_path_hints(
                [(step_number, path) for step_number, path in self.file_edits if path not in temporary_files], literals
            ),
            chore_hints.extract_command_hints(self.code_calls, self.lines, literals),
            chore_hints.extract_query_hints(self.lines, statements[-_MAX_ANSWER_STATEMENTS:], literals),
            hint_extraction.extract_schema_hints(statements[-_MAX_SQL_STATEMENTS:], literals),
        )

    def compile_procedures(self) -> Iterator[Procedure]:
        builder = ProcedureBuilder(self.run, self.tracer)
        recoveries = [
            *self._python_recoveries,
            *error_recovery.find_shell_recoveries(self.lines, builder, self.used_values),
        ]
        literals = LiteralTemplater(builder)
        python_steps = PythonStepBuilder(self.session, literals, self.docs)
        shell_steps = ShellStepBuilder(self.code_calls, self.lines, literals, self.used_values)
        cells = [] if self.file_edits else python_steps.select_steps()
        commands = shell_steps.select_steps(requires_answer=not cells)
        if not cells and not commands:
            return
        if self.file_edits and any(
            statement.executed and statement.has_purpose("effect") for statement in self.session.statements
        ):
            cells = python_steps.select_steps()
        api_writes = self._group_api_writes(literals)
        step_numbers = sorted({*cells, *commands, *api_writes})
        enforce_step_limit(len(step_numbers))
        command_steps: dict[int, list[Action]] = {}
        for step_number in step_numbers:
            if step_number in cells:
                python_steps.add_step(step_number)
            elif step_number in commands:
                command_steps[step_number] = shell_steps.add_steps(step_number)
            else:
                step = self._add_call(builder, step_number)
                step.loop = step.id if api_writes[step_number] else ""
        python_steps.render_steps()
        checks = [*python_steps.build_verification(), *shell_steps.build_verification()]
        steps = [step for number, action in builder.actions.items() for step in command_steps.get(number, [action])]
        for step in steps:
            _escape_literal_braces(step, builder)
        used_slot_names = {name for step in steps for name in step.slots}
        pitfalls = _build_pitfalls(recoveries, builder, command_steps)
        yield Procedure(
            request_text=self.run.task[:MAX_REQUEST_LENGTH],
            title=_build_title(steps, self.session),
            steps=steps,
            slots=[slot for slot in builder.slots.values() if slot.name in used_slot_names],
            verification=checks or [_build_default_verification(steps)],
            pitfalls=pitfalls,
            vocabulary=sorted({*builder.vocabulary, *used_slot_names} - {""}),
        )

    def _group_api_writes(self, literals: LiteralTemplater) -> dict[int, bool]:
        """Map each API write to whether it stands for a loop: calls that differ only in values that the task lacks."""
        groups: dict[tuple[str, ...], dict[str, int]] = {}
        for step_number, call in self._other_effects.items():
            task_values = filter(literals.is_in_task, extract_scalars(call.args))
            key = (call.tool, self._unwrapped.operations[step_number].name, *sorted(call.args), *task_values)
            groups.setdefault(key, {}).setdefault(repr(call.args), step_number)
        api_writes: dict[int, bool] = {}
        for calls in groups.values():
            is_loop = len(calls) >= _MIN_LOOP_CALLS
            api_writes |= dict.fromkeys(list(calls.values())[: 1 if is_loop else None], is_loop)
        return api_writes

    def _add_call(self, builder: ProcedureBuilder, step_number: int) -> Action:
        call = self._other_effects[step_number]
        request_clause = find_request_clause(self.tracer, step_number, call)
        operation = self._unwrapped.operations[step_number]
        templates = builder.template_arguments(step_number, replace(call, args=operation.args))
        name = self._unwrapped.get_safe_operation(step_number, templates)
        builder.vocabulary += [name, *templates] if name else []
        return builder.add_step(
            step_number,
            call,
            self._unwrapped.wrap_arguments(step_number, templates, builder.slots),
            label=name,
            operation=name,
            role="effect",
            request_text=request_clause.text if request_clause else "",
        )


def _escape_literal_braces(step: Action, builder: ProcedureBuilder) -> None:
    """Add spaces inside the code's own double braces, so that they do not match `PLACEHOLDER`."""
    for name, text in step.args.items():
        if isinstance(text, str):
            step.args[name] = PLACEHOLDER.sub(
                lambda match: match[0] if match[1] in builder.slots else f"{{{{ {match[1]} }}}}", text
            )


def _build_pitfalls(
    recoveries: list[error_recovery.ErrorRecovery], builder: ProcedureBuilder, command_steps: dict[int, list[Action]]
) -> list[StepAssertion]:
    pitfalls = {}
    for recovery in recoveries:
        commands = command_steps.get(recovery.successful_step, [])
        name = recovery.name if commands else recovery.name.rpartition(".")[2]
        matching_ids = (command.id for command in commands if name in command.calls)
        if step := next(matching_ids, "") or builder.get_step_id(recovery.successful_step):
            text = recovery.format_message(f"In {{step}}, {name}")
            builder.vocabulary += [recovery.name, recovery.fix]
            error = f"{name}: {recovery.error}"
            pitfalls[text] = StepAssertion(
                step=step, text=text, error=error, evidence=builder.build_evidence(recovery.failed_step)
            )
    return list(pitfalls.values())[:_MAX_PITFALLS]


def _build_default_verification(steps: list[Action]) -> StepAssertion:
    if effects := [step for step in steps if step.role == "effect"]:
        return StepAssertion(step=effects[-1].id, text="{step} gives no error.", evidence=effects[-1].evidence)
    last_step = ([step for step in steps if step.role != "answer"] or steps)[-1]
    return StepAssertion(
        step=last_step.id, text="Your answer rests on what {step} gives now.", evidence=last_step.evidence
    )


def _build_title(steps: list[Action], session: PythonSession) -> str:
    purposes = {name: purpose for statement in session.statements for name, purpose in statement.functions.items()}
    steps = [step for step in steps if not step.is_incidental] or steps
    called = [(step, name) for step in steps for name in (step.calls or step.tool or "").split(", ") if name]
    effects = [name for step, name in called if step.role == "effect" and purposes.get(name, "effect") == "effect"]
    names = list(dict.fromkeys(effects))[:3] or [name for _, name in called if purposes.get(name) != "answer"][-1:]
    phrases = (" ".join(split_identifier(name.rpartition(".")[2])) if name in purposes else name for name in names)
    title = ", ".join(dict.fromkeys(_TITLE_OVERRIDES.get(name, name) for name in phrases))
    return (title if re.match(r"\w*[./]", title) else title[:1].upper() + title[1:]) or "Work it out in code"

"""Builds the steps of a run that executes shell commands and edits files. Each command is a step of its own."""

import re
from collections.abc import Collection, Sequence
from itertools import groupby

from memory.distil.code.call_detection import CodeCall
from memory.distil.code.edit_steps import EditStepBuilder
from memory.distil.code.literal_templates import LiteralTemplater
from memory.distil.code.shell.shell_classifier import ClassifiedCommand, strip_wrappers
from memory.distil.code.shell.shell_lines import ShellLine, extract_command_values
from memory.distil.code.shell.shell_operations import OperationAnalyzer, is_generic_command
from memory.distil.code.shell.shell_triggers import AntecedentFinder
from memory.distil.limits import MAX_STEPS, enforce_limit
from memory.distil.origins import MAX_REQUEST_LENGTH
from memory.distil.output_masking import MASK, quote_output
from memory.distil.request_clauses import find_request_clause
from memory.procedure import EDIT_OPERATION, PLACEHOLDER, Action, StepAssertion, StepRole
from trajectories.analysis.language.words import contains_whole_value, get_content_stems, make_word_set, split_words
from trajectories.analysis.shell_parser import get_text, iter_nodes
from trajectories.run import Call

_MAX_SELECTED_COMMANDS = 300
_MAX_CHECKS = 3
_VIEWER_PROGRAMS = make_word_set("cat ls head tail sed find grep rg pwd echo open find_file nl tree which git")
_SUCCESS_MARKER = re.compile(r"\b(?:passed|passing|PASS|OK|ok)\b")
_OUTPUT_TRIMMING = re.compile(r"(?: 2>&1)?(?: \| (?:head|tail)\b[^|&;]*)?$")
_BLOCKED_TRIGGER = "the task cannot be done without it"


class ShellStepBuilder:
    def __init__(
        self,
        code_calls: Sequence[CodeCall],
        lines: Sequence[ShellLine],
        literals: LiteralTemplater,
        source_values: Collection[str],
    ) -> None:
        self.literals, self.builder, self.source_values = literals, literals.builder, source_values
        self.lines = [line for line in lines if not line.code_call.failed and line.command.purpose != "no_op"]
        self.analyzer = OperationAnalyzer(code_calls, lines, literals)
        self.edits = EditStepBuilder(code_calls, self.analyzer)
        self.antecedents = AntecedentFinder(lines, self.analyzer, source_values)
        # These hold indexes in `lines`. A repeated line represents several commands with different operands.
        self._selected_indexes: set[int] = set()
        self._repeated_indexes: set[int] = set()
        self._answer_index: int | None = None
        self._confirmation_index: int | None = None
        self._has_job_write = False
        self._added_steps: list[tuple[Action, ShellLine]] = []

    def select_steps(self, requires_answer: bool) -> list[int]:
        """Return the step numbers of the relevant calls, or [] for a generic read, edit and test cycle."""
        writes = self._find_writes()
        edit_steps = self.edits.first_edit_steps
        is_checked_multi_file_edit = len(edit_steps) > 1 and any(line.command.purpose == "check" for line in self.lines)
        has_significant_write = any(self.lines[index].command.words[:1] != ["mkdir"] for index in writes)
        if self.analyzer.file_edits and not (
            has_significant_write or is_checked_multi_file_edit or self._writes_task_value()
        ):
            return []
        self._has_job_write = bool(edit_steps) or any(
            self.analyzer.classify_relevance(self.lines[index].command) == "job" for index in writes
        )
        pending_indexes = [*writes, *(index for index, line in enumerate(self.lines) if self._is_first_edit(line))]
        pending_indexes += self._find_checks()
        if requires_answer and not pending_indexes and not self.analyzer.file_edits:
            self._answer_index = self._find_answer_query()
        elif writes:
            self._confirmation_index = self._find_confirmation(writes)
        pending_indexes += [index for index in (self._answer_index, self._confirmation_index) if index is not None]
        while pending_indexes:
            if (index := pending_indexes.pop()) not in self._selected_indexes:
                self._selected_indexes.add(index)
                enforce_limit(len(self._selected_indexes), _MAX_SELECTED_COMMANDS, "commands in its procedure")
                pending_indexes += self._find_dependencies(index)
        selected_steps = (self.lines[index].code_call.step_number for index in self._selected_indexes)
        return sorted({*selected_steps, *self.edits.edit_calls})

    def _find_writes(self) -> list[int]:
        """Return the indexes of the distinct side effects. A command that was run again after edits counts there."""
        index_by_signature: dict[tuple[str, ...], int] = {}
        for index, line in enumerate(self.lines):
            if self.analyzer.is_write(line):
                words = line.command.words
                task_values = filter(self.literals.is_in_task, extract_command_values(line.command))
                directory = line.directory_change.words if line.directory_change else []
                key = self.analyzer.describe_operation(line.command).key
                signature = (key, str(len(words)), *directory, *task_values)
                first_index = index_by_signature.setdefault(signature, index)
                if self.lines[first_index].command.words[1:] != words[1:]:
                    self._repeated_indexes.add(first_index)
                elif self.analyzer.file_edits and first_index not in self._repeated_indexes:
                    index_by_signature[signature] = index
        return sorted(index_by_signature.values())

    def _find_checks(self) -> list[int]:
        """Return the index of the last pass of each check. One before the first edit only sets a baseline."""
        first_edit_step = min(self.edits.first_edit_steps.values(), default=0)
        index_by_key = {
            self.analyzer.describe_operation(line.command).key: index
            for index, line in enumerate(self.lines)
            if line.command.purpose == "check" and line.code_call.step_number >= first_edit_step
        }
        return sorted(index_by_key.values())[-_MAX_CHECKS:]

    def _find_answer_query(self) -> int | None:
        """Return the index of the last query whose first value the answer repeats, or else of the last query."""
        indexes = [index for index, line in enumerate(self.lines) if self._is_query(line)]
        answer = " ".join(message.text for _, message in list(self.builder.run.iter_messages("assistant"))[-1:])
        for index in reversed(indexes[-10:]):
            values = re.findall(r"\w[\w.]*", (self.lines[index].code_call.call.result or "")[:200])
            if values and sum(contains_whole_value(answer, value) for value in values) * 2 >= len(values):
                return index
        return indexes[-1] if indexes else None

    def _find_confirmation(self, writes: list[int]) -> int | None:
        """Return the index of a read after the last write whose output has a value that a write was given."""
        operands = (value for index in writes[-5:] for value in extract_command_values(self.lines[index].command)[1:])
        values = [
            value for value in operands if len(value) > 2 and (value in self.literals.task_values or value[0].isdigit())
        ]
        last_write_step = self.lines[writes[-1]].code_call.step_number
        for index, line in list(enumerate(self.lines))[writes[-1] + 1 :][:5]:
            is_later_read = line.command.purpose == "read" and line.code_call.step_number > last_write_step
            if is_later_read and any(value in (line.code_call.call.result or "")[:200] for value in values):
                return index if "log" not in line.command.words[:2] else None
        return None

    def _is_first_edit(self, line: ShellLine) -> bool:
        return line.command.purpose == "edit" and any(
            self.edits.first_edit_steps.get(path) == line.code_call.step_number for path in line.paths
        )

    def _is_query(self, line: ShellLine) -> bool:
        """Whether `line` is a read that queries or counts, rather than one that only displays a file."""
        words = line.command.words
        if line.command.purpose != "read" or not words:
            return False
        command_count = sum(node.type == "command" for node in iter_nodes(line.command.node))
        is_viewer = strip_wrappers(words)[0] in _VIEWER_PROGRAMS
        return command_count > 2 or not is_viewer or "wc" in get_text(line.command.node).split()

    def _writes_task_value(self) -> bool:
        texts = [code_call.text for code_call in self.edits.edit_calls.values()]
        texts += [" ".join(line.command.words) for line in self.lines if self._is_first_edit(line)]
        return any(map(self.edits.find_task_values, texts))

    def _find_dependencies(self, index: int) -> list[int]:
        """Return the indexes of the earlier lines that set a variable or return a value that line `index` uses."""
        line = self.lines[index]
        variables = {get_text(node) for node in iter_nodes(line.command.node) if node.type == "variable_name"}
        values = extract_command_values(line.command)[1:]
        self.builder.tracer.budget.spend(operations=index)
        traces = [self.builder.tracer.trace_value(value[:2_000], line.code_call.step_number, "id") for value in values]
        source_steps = {
            trace.step_number
            for value, trace in zip(values, traces, strict=True)
            if trace.kind == "step" and "/" not in value
        }
        return [
            earlier_index
            for earlier_index, earlier_line in enumerate(self.lines[:index])
            if (earlier_line.command.purpose == "setup" and _affects_variables(earlier_line.command, variables))
            or (earlier_line.code_call.step_number in source_steps and self._is_query(earlier_line))
        ]

    def add_steps(self, step_number: int) -> list[Action]:
        self.literals.step_number = step_number
        if step_number in self.edits.edit_calls:
            steps = self.edits.add_steps(step_number)
            for step in steps:
                step.request_text = self._find_request_text(
                    step_number, "edit", self.edits.edit_calls[step_number].paths
                )
                step.fallback_trigger = self.antecedents.find_antecedent(step_number).trigger
            return steps
        indexes = [
            index for index in sorted(self._selected_indexes) if self.lines[index].code_call.step_number == step_number
        ]
        return [self._add_command_step(group) for group in self._split_call(indexes)]

    def _split_call(self, indexes: list[int]) -> list[list[int]]:
        """Group the lines of one call into steps. Lines that set variables are repeated in each later step."""
        setup_indexes = [index for index in indexes if self.lines[index].command.purpose == "setup"]
        groups = [
            [*(setup_index for setup_index in setup_indexes if setup_index < index), index]
            for index in indexes
            if index not in setup_indexes or index == indexes[-1]
        ]
        # A computed variable must be evaluated once.
        has_substitution = any("$(" in get_text(self.lines[index].command.node) for index in setup_indexes)
        is_too_long = len(self._selected_indexes) + len(self.edits.first_edit_steps) > MAX_STEPS
        return [indexes] if has_substitution or is_too_long else groups

    def _add_command_step(self, indexes: list[int]) -> Action:
        lines = [self.lines[index] for index in indexes]
        main_lines = [line for line in lines if line.command.purpose != "setup"] or lines
        code_call, purposes = lines[0].code_call, {line.command.purpose for line in lines}
        edited_paths = [path for line in lines if line.command.purpose == "edit" for path in line.paths]
        for path in edited_paths:
            self.edits.template_file(path, may_split=False)
        commands = [command for command in [lines[0].directory_change, *(line.command for line in lines)] if command]
        templates = (self.analyzer.templater.template_node(command.node) for command in commands)
        text = " && ".join(template for template, _ in groupby(templates))
        operations = [self.analyzer.describe_operation(line.command) for line in main_lines]
        is_edit = purposes - {"setup"} == {"edit"}
        calls = EDIT_OPERATION if is_edit else ", ".join(dict.fromkeys(operation.name for operation in operations))
        is_write = bool(purposes & {"effect", "run", "edit"})
        is_verification = "check" in purposes or self._confirmation_index in indexes
        role: StepRole = "effect" if is_write else "verify" if is_verification else "read"
        if "check" in purposes:
            text = _OUTPUT_TRIMMING.sub("", text, count=1)
        dependencies = [step.id for step in self.builder.actions.values() if step.role == "read"]
        step = self.builder.add_step(
            code_call.step_number,
            code_call.call,
            {code_call.parameter: text},
            calls=calls,
            role=role,
            language="shell",
            dependencies=dependencies,
        )
        if is_edit:
            self.edits.identify_step(step, edited_paths)
            if "{{script" in text and (values := self.edits.find_task_values(get_text(main_lines[0].command.node))):
                placeholders = (self.literals.template_as_slot(value, "value") for value in values)
                step.args[code_call.parameter] += f"  # writing {', '.join(placeholders)}"
        else:
            keys = [operation.key for operation in operations]
            # In a job of git commands alone, `commit --amend` is not another spelling of `commit`.
            if any(is_generic_command(line.command) for line in main_lines) or (is_write and not self._has_job_write):
                keys.append(PLACEHOLDER.sub("", text))
            step.id = self.builder.generate_step_id("command", *([] if self._confirmation_index in indexes else keys))
            step.is_incidental = role == "read" and self._answer_index not in indexes
        step.loop = step.id if self._repeated_indexes.intersection(indexes) else ""
        if is_write:
            values = [value for line in lines for value in extract_command_values(line.command)]
            step.request_text = self._find_request_text(code_call.step_number, calls, values)
            self._set_trigger(step, main_lines)
        elif self._confirmation_index in indexes:
            step.fallback_trigger = "you want to confirm the result"
        self._added_steps.append((step, main_lines[-1]))
        return step

    def _set_trigger(self, step: Action, lines: list[ShellLine]) -> None:
        antecedent = self.antecedents.find_antecedent(lines[0].code_call.step_number)
        step.fallback_trigger = antecedent.trigger
        if step.calls == EDIT_OPERATION:
            return
        relevances = {self.analyzer.classify_relevance(line.command) for line in lines}
        step.needs_consent = antecedent.follows_consent
        if "unrequested_destructive" in relevances:
            step.is_incidental = step.needs_consent = True
            step.trigger = antecedent.trigger or _BLOCKED_TRIGGER
        elif relevances == {"housekeeping"} and self._has_job_write:
            step.is_incidental = True
            step.trigger = antecedent.trigger
            if step.calls in ("git add", "git commit"):
                step.trigger, step.fallback_trigger = "", "the task asks for a commit"

    def build_verification(self) -> list[StepAssertion]:
        """Say what to look for in the output of each check, of a confirming read, and of the last write."""
        writes = [step for step, _ in self._added_steps if step.role == "effect" and not step.is_incidental]
        assertions = []
        for step, line in self._added_steps:
            result, text = line.code_call.call.result or "", ""
            is_whole_call = step is self.builder.actions[line.code_call.step_number]
            if line.command.purpose == "check":
                marker = _SUCCESS_MARKER.search(result[-500:]) if is_whole_call else None
                text = f'{{step}} prints "{marker[0]}" and no failure.' if marker else "{step} exits with status 0."
            elif step.role == "verify":
                text = "{step} shows the value that you passed."
            elif writes and step is writes[-1] and is_whole_call:
                quotation = quote_output(result, self.source_values, self.builder.provenance)
                prefix, mask, _ = quotation.partition(MASK)
                text = f'{{step}} prints "{prefix}{mask}".' if get_content_stems(split_words(prefix)) else ""
            if text:
                assertions.append(StepAssertion(step=step.id, text=text, evidence=step.evidence))
        return assertions

    def _find_request_text(self, step_number: int, name: str, values: Sequence[str]) -> str:
        request_clause = find_request_clause(self.builder.tracer, step_number, Call(name, {"values": list(values)}))
        return request_clause.text if request_clause else self.builder.run.task[:MAX_REQUEST_LENGTH]


def _affects_variables(command: ClassifiedCommand, variables: set[str]) -> bool:
    if command.node.type != "variable_assignment":
        return True  # an export or a sourced file affects every later command
    return get_text(command.node.children[0]) in variables

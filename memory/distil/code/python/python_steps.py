"""Builds the steps of a Python session from the statements that its side effects and its answer depend on."""

import ast
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise

from memory.distil.code.literal_templates import LiteralTemplater
from memory.distil.code.outputs import add_record_selector
from memory.distil.code.python import python_outline
from memory.distil.code.python.python_flow import PythonSession, PythonStatement
from memory.distil.code.python.python_simplifier import inline_assignment, is_print, remove_prints
from memory.distil.code.python.python_templates import PythonLiteralExtractor, PythonTemplater
from memory.distil.code.quoting import SQL, URL
from memory.distil.limits import enforce_step_limit
from memory.distil.origins import MAX_REQUEST_LENGTH, ValueTrace, list_spellings
from memory.distil.procedure_builder import extract_scalars
from memory.distil.request_clauses import find_request_clause
from memory.procedure import Action, Slot, StepAssertion, StepRole
from trajectories.analysis.language.words import contains_whole_value, normalize_text
from trajectories.run import Call

_MAX_CONSULTED_PRINTS = 3


class PythonStepBuilder:
    def __init__(self, session: PythonSession, literals: LiteralTemplater, docs: str) -> None:
        self.session, self.literals, self.builder = session, literals, literals.builder
        session.mark_requested_writes(literals.task.parse)
        self.extractor = PythonLiteralExtractor(session, literals, docs)
        self.statement_indexes = {statement: index for index, statement in enumerate(session.statements)}
        self.print_statements = [
            statement
            for statement in session.statements
            if statement.executed
            and statement.prints_output
            and statement.transitive_functions
            and not statement.has_purpose("docs")
        ]
        self.selected_statements: set[PythonStatement] = set()
        # The print statements whose output the agent used.
        self.consulted_prints: set[PythonStatement] = set()
        # The statements that represent several similar statements.
        self.repeated_statements: set[PythonStatement] = set()
        self.cells: dict[int, list[PythonStatement]] = {}
        self.actions: dict[int, Action] = {}

    def select_steps(self) -> list[int]:
        """Return the step numbers of the relevant cells. Without another target, the last cell that prints is one."""
        executed = [statement for statement in self.session.statements if statement.executed]
        targets = self._deduplicate_statements(
            statement for statement in executed if statement.has_purpose("effect") or statement.has_purpose("answer")
        )
        has_computed_target = any(
            statement.has_purpose("effect") or statement.transitive_functions - {*statement.functions}
            for statement in targets
        )
        if self.print_statements and not has_computed_target:
            has_literal_answer = any(any(self.extractor.iter_literals(statement.node)) for statement in targets)
            last_prints = [
                statement
                for statement in self.print_statements
                if statement.code_call is self.print_statements[-1].code_call and not has_literal_answer
            ]
            self.consulted_prints.update(last_prints)
            targets += last_prints
        self.reached_functions = frozenset().union(*(target.transitive_functions for target in targets))
        while targets:
            statement = targets.pop()
            if statement not in self.selected_statements:
                self.selected_statements.add(statement)
                targets += self._find_source_prints(statement) + statement.dependencies
        # A cell without an external call or a consulted print is merged into the next cell that has one.
        steps = sorted(
            {
                statement.code_call.step_number
                for statement in self.selected_statements
                if statement.functions or statement in self.consulted_prints
            }
        )
        enforce_step_limit(len(steps))
        for statement in sorted(self.selected_statements, key=self.statement_indexes.__getitem__):
            self.cells.setdefault(steps[bisect_left(steps, statement.code_call.step_number)], []).append(statement)
        return steps

    def _deduplicate_statements(self, statements: Iterable[PythonStatement]) -> list[PythonStatement]:
        """Keep the first of any statements that differ only in values that are not in the task (a loop)."""
        first_by_signature: dict[tuple[str, ...], PythonStatement] = {}
        for statement in statements:
            literals = list(self.extractor.iter_literals(statement.node))
            calls = [node for node in ast.walk(statement.node) if node in self.session.external_calls]
            node_types = [type(node).__name__ + getattr(node, "id", "") for call in calls for node in ast.walk(call)]
            task_values = [str(literal.value) for literal in literals if self.literals.is_in_task(str(literal.value))]
            dependency_indexes = [str(self.statement_indexes[dependency]) for dependency in statement.dependencies]
            representative = first_by_signature.setdefault(
                (*statement.functions, *node_types, *task_values, *dependency_indexes), statement
            )
            if ast.dump(representative.node) != ast.dump(statement.node):
                self.repeated_statements.add(representative)
        return list(first_by_signature.values())

    def _find_source_prints(self, statement: PythonStatement) -> list[PythonStatement]:
        """Return the print statements from whose output the agent copied or derived a literal of `statement`."""
        step_number, source_prints = statement.code_call.step_number, []
        earlier_prints = [
            statement for statement in self.print_statements if statement.code_call.step_number < step_number
        ]
        for literal in list(self.extractor.iter_literals(statement.node)):
            self.builder.tracer.budget.spend(operations=len(earlier_prints))
            for text in extract_scalars(literal.value)[:1]:
                trace = self.builder.tracer.trace_value(text[:2_000], step_number, literal.name)
                if trace.kind == "step":
                    source_prints += self._find_copy_source(text, trace, earlier_prints)
                elif trace.kind in ("agent", "computed") and not (SQL.match(text) or URL.match(text)):
                    source_prints += self._find_consulted_prints(earlier_prints)
        self.consulted_prints.update(source_prints)
        return source_prints

    def _find_copy_source(
        self, text: str, trace: ValueTrace, earlier_prints: list[PythonStatement]
    ) -> list[PythonStatement]:
        """Return the print statements that `text` was copied from.

        A value often first occurs in a long list and is selected by later code. The later code is then its source.
        """
        first_prints = [
            statement for statement in earlier_prints if statement.code_call.step_number == trace.step_number
        ]
        source_functions = frozenset().union(*(statement.transitive_functions for statement in first_prints))
        for step_number, group in groupby(reversed(earlier_prints), lambda statement: statement.code_call.step_number):
            prints, source = list(group), self.builder.tracer.results.get(step_number)
            if step_number <= trace.step_number:
                break
            refines_source = any(
                statement.transitive_functions >= source_functions and not statement.has_purpose("effect")
                for statement in prints
            )
            if not source or not refines_source:
                continue
            self.builder.tracer.budget.spend(characters=len(source.text), operations=10)
            if any(contains_whole_value(source.normalized_text, spelling) for spelling in list_spellings(text)):
                path = next(
                    (field.path for field in source.fields if normalize_text(field.text) == normalize_text(text)), ""
                )
                self.literals.trace_overrides[text] = ValueTrace("step", step_number, path, trace.context)
                return prints
        return first_prints

    def _find_consulted_prints(self, earlier_prints: list[PythonStatement]) -> list[PythonStatement]:
        """Return the latest print statements that each depend on a function that the target statements do not."""
        covered_functions, consulted_prints = set(self.reached_functions), []
        for statement in reversed(earlier_prints):
            if not statement.transitive_functions <= covered_functions and not statement.has_purpose("effect"):
                covered_functions |= statement.transitive_functions
                consulted_prints.append(statement)
        return consulted_prints[:_MAX_CONSULTED_PRINTS]

    def add_step(self, step_number: int) -> Action:
        """Add the step for the selected cell at `step_number`. `render_steps` sets its code."""
        if not self.actions:
            self.templater = PythonTemplater(self.extractor, list(self.selected_statements))
        statements = self.cells[step_number]
        code_call = statements[-1].code_call
        effects = [
            name
            for statement in statements
            if statement.has_purpose("effect")
            for name, purpose in statement.functions.items()
            if purpose == "effect"
        ]
        has_answer = any(statement.has_purpose("answer") for statement in statements)
        role: StepRole = "effect" if effects else "answer" if has_answer else "read"
        called = [
            name
            for statement in statements
            for name, purpose in statement.functions.items()
            if purpose != "answer" or not effects
        ]
        request_text = self._find_request_text(step_number, effects[0], statements) if effects else ""
        for statement in statements:
            if statement not in self.consulted_prints and not isinstance(statement.node, ast.Expr):
                remove_prints(
                    statement.node,
                    lambda node: any(descendant in self.session.external_calls for descendant in ast.walk(node)),
                )
            self.templater.rewrite_statement(statement)
        calls = ", ".join(dict.fromkeys(called))
        action = self.builder.add_step(
            step_number,
            code_call.call,
            {},
            label=calls,
            calls=calls,
            role=role,
            request_text=request_text,
            language="python",
        )
        dependency_ids = (
            self.builder.get_step_id(dependency.code_call.step_number)
            for statement in statements
            for dependency in statement.dependencies
        )
        consulted_ids = map(
            self.builder.get_step_id,
            sorted(statement.code_call.step_number for statement in self.consulted_prints if role != "read"),
        )
        action.dependencies = [
            step for step in dict.fromkeys([*dependency_ids, *consulted_ids]) if step and step != action.id
        ]
        action.loop = action.id if self.repeated_statements.intersection(statements) else ""
        self.actions[step_number] = action
        for statement in statements:
            self.builder.alias_step(statement.code_call.step_number, step_number)
        return action

    def _find_request_text(self, step_number: int, function: str, statements: Sequence[PythonStatement]) -> str:
        argument_values = [
            literal.value for statement in statements for literal in self.extractor.iter_literals(statement.node)
        ]
        request_clause = find_request_clause(
            self.builder.tracer, step_number, Call(function, {"values": argument_values})
        )
        return request_clause.text if request_clause else self.builder.run.task[:MAX_REQUEST_LENGTH]

    def render_steps(self) -> None:
        """Set each step's code. Call it after the last `add_step`: the level of detail depends on the total size."""
        cells = [self.cells[step_number] for step_number in self.actions]
        write_functions = {
            name
            for cell in cells
            for statement in cell
            for name, purpose in statement.functions.items()
            if purpose == "effect"
        }
        task_slots = {name for name, slot in self.builder.slots.items() if self._is_filled_by_task(slot)}
        texts = python_outline.render_cells(
            [self._shorten_cell(cell) for cell in cells], self.session.external_calls, write_functions, task_slots
        )
        for action, cell, text in zip(self.actions.values(), cells, texts, strict=True):
            code_call = cell[-1].code_call
            action.args = {code_call.parameter: f"python3 - <<'EOF'\n{text}\nEOF" if code_call.via_shell else text}
        results_by_step_id = {
            action.id: self.builder.tracer.results.get(step_number) for step_number, action in self.actions.items()
        }
        for name, slot in self.builder.slots.items():
            if source := results_by_step_id.get(slot.origin.step):
                self.builder.slots[name] = add_record_selector(slot, source.fields, self.extractor.namespaces)
        self.builder.vocabulary += [name for statement in self.selected_statements for name in statement.functions]

    def _is_filled_by_task(self, slot: Slot) -> bool:
        """False for the agent's own prose, even if it shares words with the task."""
        is_stated = any(" " not in text.strip() or self.literals.is_in_task(text) for text in slot.source_values[:1])
        is_marked_value = bool(slot.value_context and slot.value_context.kind != "phrase")
        return slot.origin.kind == "user" or (slot.origin.kind == "task" and (is_stated or is_marked_value))

    def _shorten_cell(self, cell: list[PythonStatement]) -> list[ast.stmt]:
        dependent_counts = Counter(
            dependency for statement in self.selected_statements for dependency in statement.dependencies
        )
        pairs = (pair for pair in pairwise(cell) if dependent_counts[pair[0]] == 1)
        inlined = {first for first, second in pairs if inline_assignment(first.node, second.node)}
        for statement in set(cell) - self.consulted_prints:
            for node in ast.walk(statement.node):
                match node:
                    case ast.Expr(ast.Call(args=[argument]) as call) if is_print(call):
                        node.value = argument
        return [statement.node for statement in cell if statement not in inlined]

    def build_verification(self) -> list[StepAssertion]:
        effects = [statement for cell in self.cells.values() for statement in cell if statement.has_purpose("effect")]
        for statement in self.print_statements if effects else []:
            reads = [name for name, purpose in statement.functions.items() if purpose == "read"]
            follows_last_effect = self.statement_indexes[statement] > self.statement_indexes[effects[-1]]
            if follows_last_effect and reads and statement not in self.selected_statements:
                text = f"After {{step}}, {self._describe_check(statement, reads[-1], effects)}."
                step = self.builder.get_step_id(effects[-1].code_call.step_number)
                evidence = self.builder.build_evidence(statement.code_call.step_number)
                return [StepAssertion(step=step, text=text, evidence=evidence)]
        return []

    def _describe_check(self, statement: PythonStatement, read_function: str, effects: list[PythonStatement]) -> str:
        """Describe what the run saw in the result of `read_function`, which `statement` calls after `effects`."""
        source = self.builder.tracer.results.get(statement.code_call.step_number)
        self.literals.allow_text(read_function)
        if source and source.text.strip() in ("[]", "{}"):
            return f"{read_function} no longer returns the records that you changed"
        result_keys = {field.key for field in source.fields} if source else set()
        written_keys = dict.fromkeys(
            keyword.arg or ""
            for effect in effects
            for node in ast.walk(effect.node)
            if isinstance(node, ast.Call)
            and effect.functions.get(self.session.external_calls.get(node, "")) == "effect"
            for keyword in node.keywords
            if keyword.arg in result_keys
        )
        if written_keys:
            return f"{read_function} returns the {', '.join(written_keys)} that you passed"
        write_function = next(name for name, purpose in effects[-1].functions.items() if purpose == "effect")
        return f"look for the effect of {write_function} in the result of {read_function}"

"""Builds the steps, slots and assertions of one procedure from a slice of a run that calls APIs."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from memory.consolidation.decisions import describe_decision_trigger, find_decisions
from memory.distil import step_assertions
from memory.distil.api import write_roles
from memory.distil.api.derived_values import explain_value
from memory.distil.api.documented_steps import add_document_step, add_setup_step, apply_documentation
from memory.distil.api.slicing import CallDataFlow
from memory.distil.code.embedded_code import detect_language, template_embedded_code
from memory.distil.documentation import Documentation
from memory.distil.limits import enforce_step_limit
from memory.distil.output_masking import quote_output
from memory.distil.procedure_builder import ProcedureBuilder
from memory.distil.request_clauses import find_consent_step, has_external_instructions, select_branch
from memory.procedure import IDENTIFY, Action, Procedure, Slot, StepRole
from trajectories.analysis.identifiers import is_identifier

# Values of these kinds are recognized by their form, whichever turn holds them.
_SELF_EVIDENT_KINDS = ("email", "code", "url")
_UNREQUESTED_TRIGGER = "the checks or the user call for it"


class RunAnalysis(NamedTuple):
    """What all procedures of one run are built from."""

    flow: CallDataFlow
    documentation: Documentation
    setup_writes: list[int]
    source_values: Collection[str]


class ApiProcedureAssembler:
    """`is_job` says that `clauses` are the writes of a whole dialogue, most of which the user did not name."""

    def __init__(
        self, analysis: RunAnalysis, request_text: str, clauses: write_roles.RequestClauses, *, is_job: bool = False
    ) -> None:
        self._analysis, self._flow = analysis, analysis.flow
        self._request_text, self._clauses, self._is_job = request_text, clauses, is_job
        self._requested_writes = write_roles.find_requested_writes(self._flow, clauses) if is_job else {}
        self._builder = ProcedureBuilder(self._flow.run, self._flow.tracer, template_embedded_code)
        self._steps: list[Action] = []

    def build_procedure(self, target_steps: list[int]) -> Procedure:
        flow, builder = self._flow, self._builder
        setup_writes = [number for number in self._analysis.setup_writes if number < max(target_steps)]
        roles, consulted_reads = flow.compute_slice([*setup_writes, *target_steps], include_all_reads=self._is_job)
        roles |= dict.fromkeys(setup_writes, "setup")
        self._add_steps(roles, consulted_reads)
        calls = flow.named_calls
        conditions = step_assertions.build_conditions(builder, calls)
        verification = step_assertions.build_verification(builder, calls, conditions)
        # The state in which one run made an optional write is not the reason for that write.
        optional_ids = {step.id for step in self._steps if self._is_job and step.name not in self._requested_writes}
        slots = list(builder.slots.values())
        if self._is_job:
            slots = list(map(_drop_later_context, slots))
        elif flow.is_dialogue:
            slots = [
                replace(slot, value_context=slot.value_context and replace(slot.value_context, start=-1))
                for slot in slots
            ]
        procedure = Procedure(
            request_text=self._request_text,
            steps=self._steps,
            slots=slots,
            vocabulary=list(dict.fromkeys(builder.vocabulary)),
            conditions=[condition for condition in conditions if condition.guards not in optional_ids],
            verification=verification,
            pitfalls=step_assertions.build_pitfalls(builder, calls, self._analysis.source_values),
            dialogue=flow.is_dialogue and not self._is_job,
            part=flow.is_dialogue and not self._is_job,
        )
        decision_ids = find_decisions(procedure)
        for step in procedure.effects:
            if step.trigger == _UNREQUESTED_TRIGGER and step.id in decision_ids:
                step.trigger = describe_decision_trigger(step)
        return procedure

    def _add_steps(self, roles: dict[int, StepRole], consulted_reads: dict[int, list[int]]) -> None:
        flow, builder, documentation = self._flow, self._builder, self._analysis.documentation
        roles = {number: role for number, role in roles.items() if number not in documentation.search_steps}
        representatives = self._collapse_repeats(roles)
        enforce_step_limit(len(set(representatives.values())))
        repeat_counts = Counter(
            first for first, _ in {(first, repr(flow.calls[number].args)) for number, first in representatives.items()}
        )
        setup_groups = self._group_setup_calls({flow.calls[number].tool for number in roles})
        first_search = documentation.search_steps[:1]
        for step_number in sorted([*roles, *setup_groups, *first_search]):
            if step_number in setup_groups:
                self._steps.append(add_setup_step(builder, flow.unwrapped, documentation, setup_groups[step_number]))
            elif step_number in first_search:
                self._steps.append(add_document_step(builder, flow.unwrapped, documentation))
            elif representatives[step_number] != step_number:
                builder.alias_step(step_number, representatives[step_number])
            else:
                action = self._add_call(step_number, roles[step_number])
                # The documents are not a dependency, so a short note omits them before any check.
                reads = (number for number in consulted_reads.get(step_number, []) if number in roles)
                dependencies = map(builder.get_step_id, reads)
                action.dependencies = list(dict.fromkeys(filter(None, dependencies)))
                may_loop = action.role == "read" or self._is_job or not flow.is_dialogue
                is_repeated = repeat_counts[step_number] > 1 or not all(
                    number in representatives for number in flow.find_repeats(step_number)
                )
                action.loop = action.id if is_repeated and may_loop else ""

    def _group_setup_calls(self, tools: Collection[str]) -> dict[int, list[int]]:
        """Group the set-up calls for `tools` by their own tool, under the first step number of each group."""
        groups: dict[str, list[int]] = {}
        for step_number in self._flow.unwrapped.setup_steps:
            call = self._flow.named_calls[step_number]
            if not call.error and self._flow.unwrapped.get_setup_target(step_number) in tools:
                groups.setdefault(call.tool, []).append(step_number)
        return {group[0]: group for group in groups.values()}

    def _add_call(self, step_number: int, role: StepRole) -> Action:
        flow, builder, unwrapped = self._flow, self._builder, self._flow.unwrapped
        call, known_slots = flow.calls[step_number], set(builder.slots)
        tool = unwrapped.original_calls[step_number].tool
        is_unwrapped = unwrapped.operations[step_number].kind in ("tool", "action")
        templates = builder.template_arguments(
            step_number,
            replace(call, tool=call.tool if is_unwrapped else tool, args=unwrapped.operations[step_number].args),
            self._analysis.documentation.get_parameters(call.tool),
        )
        operation = unwrapped.get_safe_operation(step_number, templates)
        args = unwrapped.wrap_arguments(step_number, templates, builder.slots)
        action = builder.add_step(
            step_number, replace(call, tool=tool), args, label=operation, role=role, operation=operation
        )
        if operation:
            builder.vocabulary += [operation, *templates]
        action.language = detect_language(call.args)
        for name in dict.fromkeys(action.slots):
            if name not in known_slots:
                explain_value(flow, builder, step_number, builder.slots[name])
        apply_documentation(builder, self._analysis.documentation, action, call, templates)
        if role == "identify":
            action.id = IDENTIFY
        elif role == "effect":
            self._describe_write(step_number, action)
        self._steps.append(action)
        return action

    def _describe_write(self, step_number: int, action: Action) -> None:
        """Set why `action` is taken, and add a confirmation step before it if the user confirmed it."""
        flow, builder = self._flow, self._builder
        call, clause = flow.calls[step_number], self._clauses.get(step_number)
        consent_step = 0 if call.by_user else find_consent_step(flow.tracer, step_number)
        blocked_call = None if call.by_user else write_roles.find_blocked_call(flow, step_number)
        if blocked_call:
            # A route's name may hold run data.
            name = blocked_call.tool if " " not in blocked_call.tool else "the next step"
            error = quote_output(blocked_call.result or "", self._analysis.source_values, builder.provenance, {name})
            action.trigger = f'{name} fails with "{error}"' if error else f"{name} is refused without it"
            action.unblocks, action.is_incidental, action.needs_consent = name, True, bool(consent_step)
            return
        if self._is_job:
            self._describe_job_write(step_number, action)
        elif clause:
            action.request_text = select_branch(clause, call)
        elif not flow.is_dialogue and not has_external_instructions(flow.tracer):
            # Without a matching clause, the whole task is the request, unless it refers to external instructions.
            action.request_text = self._request_text
        if consent_step and action.trigger:
            action.needs_consent = True
        elif consent_step:
            evidence = builder.build_evidence(consent_step)
            self._steps.append(
                Action(id=builder.generate_step_id("confirm"), tool=None, role="confirm", evidence=evidence)
            )

    def _describe_job_write(self, step_number: int, action: Action) -> None:
        call = self._flow.calls[step_number]
        is_repeat = any(step.name == action.name for step in self._steps)
        if is_repeat:
            action.trigger = "the user asks again after the steps above"
        elif clause := self._requested_writes.get(call.tool):
            action.request_text = clause.text
        elif write_roles.is_record_keeping(call):
            action.request_text = self._request_text
        elif enabled_tool := write_roles.find_enabled_write(self._flow, step_number):
            action.trigger = f"you go on to {enabled_tool}, which needs it first"
        else:
            action.trigger = _UNREQUESTED_TRIGGER

    def _collapse_repeats(self, roles: dict[int, StepRole]) -> dict[int, int]:
        """Map each step number to its representative: the first call of a loop, or the first of identical calls."""
        flow = self._flow
        first_step_by_key: dict[object, int] = {}
        write_counts: Counter[object] = Counter()
        representatives = {}
        for step_number, role in roles.items():
            call, kinds = flow.calls[step_number], [trace.kind for trace in flow.trace_arguments(step_number).values()]
            key: object
            # Each value that is in the task gets its own step, so that each can be bound separately.
            if "task" in kinds and "step" not in kinds and len(flow.find_repeats(step_number)) < 3:
                key = (call.tool, repr(call.args))
            elif self._is_job:
                # A second write to the same record is a later stage of the job, and not an iteration.
                record = (call.tool, frozenset(filter(is_identifier, flow.get_scalars(step_number))))
                write_counts[record] += role == "effect" and bool(record[1])
                key = (call.tool, min(2, write_counts[record]))
            else:
                key = flow.get_call_pattern(step_number)
            representatives[step_number] = first_step_by_key.setdefault((key, role), step_number)
        return representatives


def _drop_later_context(slot: Slot) -> Slot:
    """A name or a number that the user gave in a later turn has no counterpart in another opening request."""
    context = slot.value_context
    is_later = context is not None and context.start < 0 and context.kind not in _SELF_EVIDENT_KINDS
    return replace(slot, value_context=None) if is_later else slot

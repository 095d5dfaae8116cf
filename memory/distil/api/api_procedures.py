"""Compiles the procedures of runs that call APIs, with or without a dialogue with a user."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from memory.distil.api import write_roles
from memory.distil.api.api_steps import ApiProcedureAssembler, RunAnalysis
from memory.distil.api.slicing import CallDataFlow
from memory.distil.api.unwrapped_run import UnwrappedRun
from memory.distil.api.write_roles import RequestClauses
from memory.distil.documentation import Documentation
from memory.distil.origins import MAX_REQUEST_LENGTH, ValueTracer
from memory.distil.request_clauses import find_opening_request, find_request_clause, is_branch
from memory.procedure import Procedure
from trajectories.analysis.language.clauses import parse_text
from trajectories.analysis.language.words import get_content_stems, split_identifier

# Beyond this, a task gives only its whole procedure, and none for each clause.
_MAX_PARTS = 12


def compile_api_procedures(
    unwrapped: UnwrappedRun, tracer: ValueTracer, source_values: Collection[str]
) -> Iterator[Procedure]:
    """`tracer` must be that of `unwrapped.run`."""
    documentation = Documentation(unwrapped, tracer)
    tracer.exclude_documentation(unwrapped.setup_steps, documentation.search_steps)
    flow = CallDataFlow(unwrapped, tracer)
    analysis = RunAnalysis(flow, documentation, write_roles.find_setup_writes(flow), source_values)
    clauses = {
        step_number: find_request_clause(tracer, step_number, flow.calls[step_number])
        for step_number in flow.get_steps_of_kind("effect")
        if step_number not in analysis.setup_writes
    }
    if flow.is_dialogue:
        yield from _compile_dialogue_procedures(analysis, clauses)
    elif target_steps := [*clauses, *_find_requested_reads(flow, include_answer_sources=not clauses)]:
        assembler = ApiProcedureAssembler(analysis, flow.run.task[:MAX_REQUEST_LENGTH], clauses)
        yield assembler.build_procedure(target_steps)
        yield from _compile_partial_procedures(analysis, clauses)


def _compile_dialogue_procedures(analysis: RunAnalysis, clauses: RequestClauses) -> Iterator[Procedure]:
    flow = analysis.flow
    opening_request = find_opening_request(flow.tracer)
    if write_roles.is_one_job(flow, clauses, has_setup=bool(analysis.setup_writes or flow.unwrapped.setup_steps)):
        sentences = (clause.sentence for clause in write_roles.find_requested_writes(flow, clauses).values())
        later_requests = dict.fromkeys(sentence for sentence in sentences if sentence not in opening_request)
        request_text = " ".join([opening_request, *later_requests])[:MAX_REQUEST_LENGTH]
        yield ApiProcedureAssembler(analysis, request_text, clauses, is_job=True).build_procedure([*clauses])
        return
    recoveries = {
        step_number: blocked_call.tool
        for step_number in clauses
        if not flow.calls[step_number].by_user and (blocked_call := write_roles.find_blocked_call(flow, step_number))
    }
    first_step_by_tool = {
        flow.calls[step_number].tool: step_number
        for step_number in reversed([*clauses])
        if step_number not in recoveries
    }
    assigned_texts: set[str] = set()
    for step_number in sorted(first_step_by_tool.values()):
        call = flow.calls[step_number]
        if best_clause := find_request_clause(flow.tracer, step_number, call, assigned_texts):
            assigned_texts.add(best_clause.text)
        # If the user executed the call, their turn only describes that step, so use the opening request.
        clause = best_clause if best_clause and not call.by_user and best_clause.clause.requested_verbs else None
        recovery_steps = [number for number, tool in recoveries.items() if tool == call.tool and number < step_number]
        assembler = ApiProcedureAssembler(
            analysis, clause.sentence if clause else opening_request, {step_number: clause}
        )
        yield assembler.build_procedure([*recovery_steps, step_number])
    # A write request without a side effect was refused or withdrawn, so it yields no procedure.
    reads = [step_number for step_number in flow.get_steps_of_kind("read") if step_number not in flow.identifying_steps]
    if not clauses and reads and not any(clause.requested_verbs for clause in parse_text(opening_request).clauses):
        yield ApiProcedureAssembler(analysis, opening_request, clauses).build_procedure(reads[-1:])


def _find_requested_reads(flow: CallDataFlow, include_answer_sources: bool) -> list[int]:
    """Return the reads whose argument or topic is in the task, and optionally those that the answer uses."""
    answer = " ".join(message.text for _, message in list(flow.run.iter_messages("assistant"))[-1:])
    last_effect = max(flow.get_steps_of_kind("effect"), default=float("inf"))
    reads = flow.get_steps_of_kind("read")
    topics = get_content_stems(word.text for word in flow.tracer.task.parse.words if not word.value)
    topics -= get_content_stems(
        word
        for step_number in flow.get_steps_of_kind("effect")
        for word in split_identifier(flow.calls[step_number].tool)
    )
    requested_reads = [
        step_number
        for step_number in reads
        if step_number < last_effect
        and (
            any(trace.kind == "task" for trace in flow.trace_arguments(step_number).values())
            or topics & get_content_stems(split_identifier(flow.calls[step_number].tool)[1:])
        )
    ]
    if not include_answer_sources:
        return requested_reads
    return requested_reads + flow.find_text_sources(reads, answer) + reads[-1:]


def _compile_partial_procedures(analysis: RunAnalysis, clauses: RequestClauses) -> Iterator[Procedure]:
    flow = analysis.flow
    steps_by_clause: dict[int, list[int]] = {}
    for step_number, request_clause in clauses.items():
        if request_clause and not is_branch(request_clause):
            steps_by_clause.setdefault(request_clause.clause.start, []).append(step_number)
    if not 1 < len(steps_by_clause) <= _MAX_PARTS:
        return
    for step_numbers in steps_by_clause.values():
        if request_clause := clauses[step_numbers[0]]:
            procedure = ApiProcedureAssembler(analysis, request_clause.text, clauses).build_procedure(step_numbers)
            clause_offset = flow.run.task.find(request_clause.text)
            for slot in procedure.slots:
                if slot.value_context:
                    is_in_clause = clause_offset <= slot.value_context.start < clause_offset + len(request_clause.text)
                    slot.value_context = replace(
                        slot.value_context, start=slot.value_context.start - clause_offset if is_in_clause else -1
                    )
            yield replace(procedure, part=True)

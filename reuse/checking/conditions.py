"""Checks a run against its note's conditions and verification lines."""

from memory.distil.code.call_detection import detect_code_call
from memory.distil.result_fields import ResultField, matches_path, parse_result
from reuse.checking.observed_values import ObservedValues
from reuse.checking.parameters import flatten_call
from reuse.checking.requested_writes import is_alternative, is_requested
from reuse.checking.schemas import Problem
from reuse.feedback.adherence import is_required, iter_executed_calls, matches_step
from reuse.feedback.step_matching import matches_call, runs_operation
from reuse.notes.call_formatting import quote_value
from reuse.schemas import Line, Note
from trajectories.analysis.call_classifier import classify_call
from trajectories.analysis.language.words import normalize_text
from trajectories.analysis.operations import unwrap_call
from trajectories.formats import TooLargeError
from trajectories.run import Call


def find_unmet_conditions(note: Note, call: Call, observed: ObservedValues) -> list[Problem]:
    problems, name = [], unwrap_call(call).tool
    for line in note.conditions:
        if line.path and line.guards == call.tool and runs_operation(call, line.guarded_operation):
            source = _get_source_name(line)
            states = _get_observed_states(line, observed, call)
            requirement = f"{name} applies only when {source} shows {line.path} {quote_value(line.value)}"
            if states and not _is_satisfied(line, states):
                message = (
                    f"{requirement}, and it shows otherwise. "
                    "Stop following the note, and decide from what you have seen."
                )
                problems.append(Problem("condition", None, message))
            elif not states and not any(_is_source_call(line, other) for other in observed.calls):
                problems.append(Problem("condition", None, f"{requirement}. Call {source} first and look."))
    if _needs_consent(note, call) and not _has_user_reply(observed):
        problems.append(Problem("condition", None, f"Tell the user what {name} will change, and wait for a yes."))
    return problems


def _parse_all_fields(result: str) -> list[ResultField]:
    fields, is_complete = parse_result(result)
    if not is_complete:
        raise TooLargeError(f"A result of {len(result):,} characters has too many fields to check a condition against.")
    return fields


def _get_source_name(line: Line) -> str:
    return line.operation or line.tool or ""


def _is_source_call(line: Line, call: Call) -> bool:
    return call.tool == line.tool and not call.error and runs_operation(call, line.operation)


def _is_satisfied(line: Line, states: set[str]) -> bool:
    return normalize_text(line.value or "") in states


def _collect_arguments(call: Call) -> set[str]:
    return {value for values in flatten_call(call).values() for value in values}


def _get_observed_states(line: Line, observed: ObservedValues, write_call: Call | None) -> set[str]:
    """Return the values at `line.path` in the latest read of the records that `write_call` references."""
    write_arguments = _collect_arguments(write_call) if write_call else set()
    key = (line.path or "").rpartition(".")[2]
    for call in reversed(observed.calls):
        if _is_source_call(line, call):
            result_fields = _parse_all_fields(call.result or "")
            referenced_records = {
                field.record_id for field in result_fields if normalize_text(field.text) in write_arguments
            }
            read_arguments = _collect_arguments(call)
            if write_arguments and read_arguments and write_arguments.isdisjoint(read_arguments):
                # Ignore the top-level fields of another record, such as an order that references its customer.
                referenced_records -= {field.record_id for field in result_fields if not set(field.path) & set(".[")}
            at_path = [field for field in result_fields if matches_path(line.path or "", field.path)]
            matching_fields = [field for field in at_path if field.record_id in referenced_records]
            reads_same_record = bool(read_arguments) and read_arguments <= write_arguments
            is_relevant_read = reads_same_record or not write_arguments
            if matching_fields or (at_path and is_relevant_read):
                return {normalize_text(field.text) for field in matching_fields or at_path}
    return {normalize_text(field.text) for field in _parse_all_fields(observed.observation) if field.key == key}


def _needs_consent(note: Note, call: Call) -> bool:
    pairs = zip(note.workflow, note.workflow[1:], strict=False)
    return any(previous.tool is None and step.changes and matches_call(step, call) for previous, step in pairs)


def _has_user_reply(observed: ObservedValues) -> bool:
    roles = [step.role for step in observed.steps if not isinstance(step, Call)]
    return "assistant" in roles and "user" in roles[roles.index("assistant") :]


def find_unverified_steps(note: Note, observed: ObservedValues) -> list[Problem]:
    """Return the note's unmet requirements, or [] if a condition failed and the run correctly made no write."""
    successful_calls = [
        executed
        for executed in iter_executed_calls(observed.steps, observed.observation)
        if executed.succeeded and executed.call.result is not None
    ]
    write_steps = [step for step in note.workflow if step.changes]
    if successful_calls and observed.page and not write_steps:
        return []  # a page has many navigation paths, and a read-only note requires only that it is read
    write_indexes = [
        index
        for index, executed in enumerate(successful_calls)
        if any(matches_step(step, executed) for step in write_steps)
    ]
    observed_conditions = (line for line in note.conditions if line.path and _get_observed_states(line, observed, None))
    failures = (not _is_satisfied(line, _get_observed_states(line, observed, None)) for line in observed_conditions)
    if not write_indexes and any(failures):
        return []
    missing = [
        step
        for step in write_steps
        if is_required(step) and not any(matches_step(step, executed) for executed in successful_calls)
    ]
    other_writes = [
        executed.call
        for executed in successful_calls
        if classify_call(executed.call) == "effect"
        and not detect_code_call(0, executed.call)
        and not any(matches_call(step, executed.call) for step in note.workflow)
    ]
    is_other_interface = observed.page and not any(
        step.tool == call.tool for step in note.workflow for call in observed.calls
    )
    if not write_indexes and missing and (other_writes or is_other_interface):
        return []  # the run has done the task in another way
    messages = [
        f"Step {note.workflow.index(step) + 1} of the note ({step.operation or step.tool}) has not succeeded. "
        "Take it, or say why it does not apply."
        for step in missing
        if is_requested(step, observed.turns) and not any(is_alternative(step, call) for call in other_writes)
    ]
    if not missing and (write_indexes or not write_steps):
        calls = [executed.call for executed in successful_calls]
        violations = (_check_verification_line(line, note, calls, write_indexes) for line in note.verification)
        messages = [violation for violation in violations if violation]
    return [Problem("unverified", None, message) for message in dict.fromkeys(messages)]


def _check_verification_line(line: Line, note: Note, calls: list[Call], write_indexes: list[int]) -> str:
    step_numbers = [
        number
        for number, step in enumerate(note.workflow, 1)
        if line.tool and step.tool == line.tool and line.operation in ("", step.operation)
    ]
    if not step_numbers:
        return ""
    # `line` verifies the last write at or before its step.
    write_step = next((step for step in reversed(note.workflow[: step_numbers[-1]]) if step.changes), None)
    matching_indexes = [index for index in write_indexes if write_step and matches_call(write_step, calls[index])]
    if write_step and not matching_indexes:
        return ""
    start = matching_indexes[-1] if matching_indexes else 0
    reads = [call for call in calls[start:] if call.tool == line.tool and runs_operation(call, line.operation)]
    if not reads:
        if note.workflow[step_numbers[-1] - 1].conditional or (calls and not write_step):
            return ""  # a run that only reads may find its answer with another tool
        return f"Call {_get_source_name(line)} before you finish. The note's check: {line.text}"
    states = {
        normalize_text(field.text)
        for call in reads
        for field in _parse_all_fields(call.result or "")
        if matches_path(line.path or "", field.path)
    }
    if line.path and states and not _is_satisfied(line, states):
        return (
            f"{_get_source_name(line)} does not show {line.path} {quote_value(line.value)}. "
            "Find out why before you finish."
        )
    return ""

"""Decides why a run made each write: to set up, to recover from an error, on request, or as a step of a longer job."""

from collections.abc import Mapping
from itertools import takewhile

from memory.distil.api.slicing import CallDataFlow
from memory.distil.request_clauses import RequestClause
from trajectories.analysis.identifiers import is_identifier
from trajectories.analysis.language.clauses import find_tool_verb
from trajectories.analysis.language.words import get_content_stems, get_stem, make_word_set, split_identifier
from trajectories.run import Call

type RequestClauses = Mapping[int, RequestClause | None]

_LOGIN_VERBS = make_word_set("login signin authenticate")
_SESSION_VERBS = make_word_set("log record open start create")
_SESSION_NOUNS = make_word_set("session verification authentication")
_RECORDING_VERBS = make_word_set("log record")
_MAX_RECOVERY_DISTANCE = 4


def find_setup_writes(flow: CallDataFlow) -> list[int]:
    """Return the leading writes that only establish who the user is, for the calls that follow them."""
    return list(takewhile(lambda step_number: _is_setup(flow, step_number), flow.get_steps_of_kind("effect")))


def _is_setup(flow: CallDataFlow, step_number: int) -> bool:
    call = flow.calls[step_number]
    words = split_identifier(call.tool.rpartition("__")[2])
    if call.by_user or not words or step_number == max(flow.calls):
        return False
    if words[0] in _LOGIN_VERBS or "".join(words[:2]) in _LOGIN_VERBS:
        return True
    # A session can also be what the task is about, as at a conference.
    is_in_task = any(get_stem(word.text) == get_stem(words[-1]) for word in flow.tracer.task.parse.words)
    return words[0] in _SESSION_VERBS and words[-1] in _SESSION_NOUNS and not is_in_task


def find_blocked_call(flow: CallDataFlow, effect_step: int) -> Call | None:
    """Return a call of another write that failed just before `effect_step` and succeeded after it."""
    recent_steps = range(effect_step - 1, effect_step - _MAX_RECOVERY_DISTANCE, -1)
    previous = next((flow.named_calls[number] for number in recent_steps if number in flow.named_calls), None)
    if not previous or not previous.error or previous.tool == flow.calls[effect_step].tool:
        return None
    later_steps = (number for number in flow.get_steps_of_kind("effect") if number > effect_step)
    return previous if any(flow.calls[number].tool == previous.tool for number in later_steps) else None


def find_requested_writes(flow: CallDataFlow, clauses: RequestClauses) -> dict[str, RequestClause]:
    """Return by tool the clause that names its verb, or two words of its object. A clause requests one tool."""
    requested: dict[str, RequestClause] = {}
    for step_number, candidate in clauses.items():
        tool = flow.calls[step_number].tool
        if not candidate or tool in requested or any(candidate.text == other.text for other in requested.values()):
            continue
        verb, requested_verbs = find_tool_verb(tool), candidate.clause.requested_verbs
        clause_stems = get_content_stems(word.text for word in candidate.clause.words if not word.value)
        names_object = len(clause_stems & get_content_stems(split_identifier(tool))) > 1
        if any(names_object or (verb and verb.actions & other.actions) for other in requested_verbs):
            requested[tool] = candidate
    return requested


def is_one_job(flow: CallDataFlow, clauses: RequestClauses, has_setup: bool) -> bool:
    """Whether a dialogue's writes are the steps of one job, and not separate requests or attempts at one problem."""
    tools = {flow.calls[step_number].tool for step_number in clauses}
    requested = find_requested_writes(flow, clauses)
    if not tools or (len(tools) > 1 and requested.keys() == tools):
        return False
    if has_setup:
        return True
    # Without a user turn between them, the agent made the writes for one request.
    turn_counts = {len(flow.tracer.get_user_sources_before(step_number)) for step_number in clauses}
    request_texts = {clause.text for clause in clauses.values() if clause}
    imperative_count = sum(
        clause.is_imperative
        for source in flow.tracer.get_user_sources_before(min(clauses))
        for clause in source.parse.clauses
    )
    is_by_agent = not any(flow.calls[step_number].by_user for step_number in clauses)
    return is_by_agent and len(turn_counts) == 1 and max(len(request_texts), imperative_count, 1) < len(tools)


def is_record_keeping(call: Call) -> bool:
    return not _RECORDING_VERBS.isdisjoint(split_identifier(call.tool)[:1])


def find_enabled_write(flow: CallDataFlow, effect_step: int) -> str:
    """If `effect_step` undoes an earlier write, return the tool of the next write to the same record, or ""."""
    call = flow.calls[effect_step]
    record_ids = set(filter(is_identifier, flow.get_scalars(effect_step)))
    others = [
        step_number
        for step_number in flow.get_steps_of_kind("effect")
        if flow.calls[step_number].tool != call.tool and record_ids & flow.get_scalars(step_number)
    ]
    undone_verb = "".join(split_identifier(call.tool)[:1]).removeprefix("un")
    is_undo = any(
        step_number < effect_step and split_identifier(flow.calls[step_number].tool)[:1] == [undone_verb]
        for step_number in others
    )
    later_tools = (flow.calls[step_number].tool for step_number in others if step_number > effect_step)
    return next(later_tools, "") if is_undo and call.tool.startswith("un") else ""

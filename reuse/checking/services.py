import threading
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from cachetools import TTLCache, cached
from django.db import IntegrityError, connection

from banks.models import Key
from memory.consolidation.merge import CompiledMemory
from memory.distil.code.call_detection import detect_code_call
from memory.models import Memory
from memory.services import compute_value_digest
from reuse.checking import conditions
from reuse.checking.arguments import ArgumentChecker, UngroundedValue
from reuse.checking.binding_sources import find_wrong_sources
from reuse.checking.observed_values import ObservedValues
from reuse.checking.parameters import list_parameters
from reuse.checking.repeated_writes import find_repeated_write
from reuse.checking.schemas import CheckAnswer, CheckQuery, Problem
from reuse.checking.swapped_values import find_swapped_values
from reuse.checking.task_values import TaskValueChecker
from reuse.feedback.step_matching import matches_call
from reuse.models import CONTROL, Objection, Recall
from reuse.schemas import Note, ParsedQuery
from trajectories.analysis.call_classifier import classify_call
from trajectories.analysis.json_values import iter_leaves
from trajectories.factories import create_redactor, get_format_limits, load_eraser
from trajectories.formats import TooLargeError, read_messages
from trajectories.formats.values import check_depth
from trajectories.run import Call, Step
from trajectories.serialization import sanitize_for_storage

_MAX_PROBLEMS = 20
_SOURCE_DIGESTS_SQL = """
    SELECT digest FROM unnest(%s::bigint[]) digest WHERE EXISTS (
        SELECT FROM memory_oldvalues o JOIN memory_contribution c USING (trajectory_id)
        WHERE o.digests @> ARRAY[digest] AND c.memory_id = ANY(%s::uuid[])
    )
"""


class CheckContext(NamedTuple):
    """The data of one recall that its run is checked against."""

    parsed_query: ParsedQuery
    note: Note | None
    memory_ids: list[uuid.UUID]
    sources: list[CompiledMemory]
    # True for shadow and control recalls, whose problems are logged but not returned.
    suppress_problems: bool


def run_check(*, key: Key, recall_id: str, query: CheckQuery) -> CheckAnswer:
    """Raises Recall.DoesNotExist if `key` may not check `recall_id`, and FormatError for an invalid `query`.

    Its subclass TooLargeError means that `query` cannot be checked in full.
    """
    context = load_check_context(key, sanitize_for_storage(recall_id))
    call = Call(query.call.tool, query.call.args) if query.call else None
    if call:
        check_depth(call.args, get_format_limits().max_depth)
    steps = read_messages(query.messages, get_format_limits()) if query.messages else []
    try:
        problems = find_problems(context, call, steps, _extract_system_prompts(query.messages))
    except TooLargeError:
        if not context.suppress_problems:
            raise
        problems = []
    if problems:
        _log_problems(key, recall_id, call, problems)
    return CheckAnswer(True, []) if context.suppress_problems else CheckAnswer(not problems, problems)


@cached(TTLCache(200, ttl=10), key=lambda key, recall_id: (key.pk, recall_id), lock=threading.Lock())
def load_check_context(key: Key, recall_id: str) -> CheckContext:
    recall = Recall.objects.accessible_to(key).get(pk=recall_id)
    parsed_query, answer = recall.query_and_answer
    memories = Memory.objects.with_runs().filter(pk__in=recall.memories).only("packed")
    sources = [memory.compiled for memory in memories]
    return CheckContext(parsed_query, answer.note, recall.memories, sources, recall.shadow or recall.reason == CONTROL)


def find_problems(
    context: CheckContext, call: Call | None, steps: Sequence[Step], instructions: Sequence[str] = ()
) -> list[Problem]:
    """`steps` are never stored, so they need no redaction."""
    note = context.note
    observed = ObservedValues([context.parsed_query.task, *instructions], context.parsed_query.observation, steps)
    if call is None:
        return conditions.find_unverified_steps(note, observed) if note else []
    problems = ArgumentChecker(
        call, observed, note, context.sources, partial(_find_source_values, context)
    ).find_problems()
    reported_params = {problem.param for problem in problems}
    for problem in _compare_with_note(context, call, observed):
        if problem.param not in reported_params:
            reported_params.add(problem.param)
            problems.append(problem)
    return (problems + (conditions.find_unmet_conditions(note, call, observed) if note else []))[:_MAX_PROBLEMS]


def _compare_with_note(context: CheckContext, call: Call, observed: ObservedValues) -> list[Problem]:
    """Code and browser actions are skipped: their arguments have no roles, and repeating them is normal."""
    if not context.note or not observed.turns or observed.page or detect_code_call(0, call):
        return []
    parameters = list_parameters(call, context.note, context.sources)
    problems = find_wrong_sources(parameters, observed)
    steps = [step for step in context.note.workflow if matches_call(step, call)]
    if any(step.changes for step in steps) if steps else classify_call(call) == "effect":
        problems += find_swapped_values(parameters, observed)
        problems += TaskValueChecker(parameters, observed).find_problems()
        problems += find_repeated_write(call, parameters, observed)
    return problems


def _find_source_values(context: CheckContext, values: Sequence[UngroundedValue]) -> set[UngroundedValue]:
    if not context.memory_ids:
        return set()
    # Source secrets are stored only as redaction markers, and redaction can depend on the parameter name.
    redactor = create_redactor()
    redacted = {value: str(next(iter_leaves(redactor.redact_value({value.param: value.text})))) for value in values}
    request_text = context.parsed_query.task + context.parsed_query.observation
    digests = {
        value: compute_value_digest(text)
        for value, text in redacted.items()
        if text == value.text or text not in request_text
    }
    with connection.cursor() as cursor:
        cursor.execute(_SOURCE_DIGESTS_SQL, [list(set(digests.values())), context.memory_ids])
        source_digests = {digest for (digest,) in cursor.fetchall()}
    return {ungrounded for ungrounded, digest in digests.items() if digest in source_digests}


def _extract_system_prompts(messages: list[Any]) -> list[str]:
    """Format readers drop system prompts, but these can give the agent values such as an account or a path."""
    prompts = (
        message for message in messages if isinstance(message, dict) and _get_role(message) in ("system", "developer")
    )
    return [leaf for prompt in prompts for leaf in iter_leaves(prompt) if isinstance(leaf, str)]


def _get_role(message: dict[str, Any]) -> object:
    return message.get("role") or message.get("type")


def _log_problems(key: Key, recall_id: str, call: Call | None, problems: list[Problem]) -> None:
    rows, erase = [], load_eraser(key.bank_id, key).erase
    for problem in problems:
        redacted = create_redactor().redact_value([call.tool if call else "", problem.param, problem.message])
        tool, param, message = sanitize_for_storage(erase(redacted))
        texts = {"tool": tool[:200], "param": (param or "")[:200], "message": message[:1_000]}
        rows.append(Objection(recall_id=recall_id, kind=problem.kind, **texts))
    with suppress(IntegrityError):  # the recall was deleted concurrently
        Objection.objects.bulk_create(rows, ignore_conflicts=True)

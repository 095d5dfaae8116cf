"""Reader for logged OpenAI, Anthropic and Gemini requests and responses. Each request repeats the history."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from trajectories.formats.base import Log, ReaderOutput, RecordOrigin
from trajectories.formats.call_ids import is_random_id
from trajectories.formats.cleaning import clean_user_text
from trajectories.formats.envelope_fields import EnvelopeFields, apply_fields, parse_fields
from trajectories.formats.events import Event, MessageEvent, ToolCallEvent, ToolResultEvent
from trajectories.formats.messages import conversation, detect_dialect, is_message
from trajectories.formats.payloads import (
    compute_thread_key,
    get_request_messages,
    parse_request_tools,
    parse_response,
    parse_system_prompt,
)
from trajectories.formats.spelling import normalize_keys
from trajectories.formats.transcript import build_run
from trajectories.formats.values import (
    Json,
    as_dict,
    as_list,
    as_string,
    compute_digest,
    decode_embedded_json,
    get_first,
)
from trajectories.run import Tool

_MIN_RUN_ID_LENGTH = 16  # A shorter id is a counter, and is not used as the run's id.
# A request that continues none of this many threads starts its own, which has the whole history too.
_MAX_THREAD_CANDIDATES = 16


class _Exchange(Struct):
    format: str
    id: str
    request_events: list[Event]
    response_events: list[Event]
    tools: list[Tool]
    response_id: str
    previous_response_id: str
    fields: EnvelopeFields
    # Equal for a request and its retries. Empty if a retry cannot be told from another conversation.
    retry_key: str


def _get_body(payload: Any) -> Json:
    payload = normalize_keys(as_dict(decode_embedded_json(payload)))
    return as_dict(decode_embedded_json(payload.get("body"))) or payload


def _get_request(record: Json) -> Json:
    return _get_body(get_first(record, "request", "request_body")) or _get_body(record)


def _score_fit(record: Json) -> int:
    request = _get_request(record)
    if "messages" in request:
        # A record is an envelope if it has envelope fields, or has neither a request wrapper nor a response.
        has_response = isinstance(record.get("response"), dict) and "id" not in record
        has_envelope_fields = not record.keys().isdisjoint(("outcome", "task", "scope", "recall"))
        is_exchange = request is not record or has_response
        return 40 if is_exchange and not (has_envelope_fields and "messages" in record) else 0
    model_input = get_first(request, "contents", "input")
    is_text_prompt = "model" in request and isinstance(model_input, str)
    return 25 if is_text_prompt or any(map(is_message, as_list(model_input)[:3])) else 0


def _detect_format(request: Json, response: Json, messages: list[Any]) -> str:
    if "messages" not in request:
        return "gemini" if "contents" in request else "openai-responses"
    return "anthropic" if response.get("type") == "message" else detect_dialect(messages)


def _compute_retry_key(run_id: str, request: list[Event], response: list[Event], fields: EnvelopeFields) -> str:
    events, tenant = request + response, [fields.scope, fields.subject]
    call = next((event for event in events if isinstance(event, ToolCallEvent) and event.id == run_id), None)
    if is_random_id(run_id, call.tool if call else ""):
        user_texts = (event.text for event in events if isinstance(event, MessageEvent) and event.role == "user")
        return compute_digest(run_id, tenant, call, clean_user_text(next(user_texts, "")))
    return compute_digest(tenant, request) if run_id and compute_thread_key(request) else ""


def _parse_entries(record: Json) -> list[tuple[str, _Exchange]]:
    request = _get_request(record)
    response = _get_body(get_first(record, "response", "response_body")) or {"output": record.get("output")}
    messages = get_request_messages(request)
    request_events = parse_system_prompt(request) + conversation(messages)
    response_events = parse_response(response)
    response_id = as_string(get_first(response, "id", "responseId", "response_id"))
    call_ids = (
        event.id
        for event in request_events + response_events
        if isinstance(event, ToolCallEvent) and len(event.id) >= _MIN_RUN_ID_LENGTH
    )
    run_id = next(call_ids, response_id if len(response_id) >= _MIN_RUN_ID_LENGTH else "")
    previous_response_id = as_string(request.get("previous_response_id"))
    format = _detect_format(request, response, messages)
    fields = parse_fields(record) if request is record else parse_fields(request).merge(parse_fields(record))
    # Such an id identifies the provider's response, not the run.
    if fields.id and (fields.id == response_id or "object" in record):
        fields = replace(fields, id=None)
    retry_key = _compute_retry_key(run_id, request_events, response_events, fields)
    tools = parse_request_tools(request)
    exchange = _Exchange(
        format, run_id, request_events, response_events, tools, response_id, previous_response_id, fields, retry_key
    )
    return [(run_id or compute_digest(request_events), exchange)]


def _pop_thread(open_threads: dict[str, list[_Exchange]], key: str, exchange: _Exchange) -> _Exchange | None:
    """Remove and return the thread that `exchange` continues. Conversations that differ only in results share `key`."""
    if not (threads := open_threads.get(key)):
        return None
    results = _get_result_texts(exchange.request_events)
    indexes = [
        index
        for index in range(max(0, len(threads) - _MAX_THREAD_CANDIDATES), len(threads))
        if not threads[index].fields.find_conflict(exchange.fields, ("scope", "subject"))
    ]
    for index in reversed(indexes):
        if key == exchange.previous_response_id:
            return threads.pop(index)
        known_results = _get_result_texts(threads[index].request_events)
        if results[: len(known_results)] == known_results:
            return threads.pop(index)
    # An agent may truncate old results, which is assumed only if the calls have random ids.
    calls = (event for event in exchange.request_events if isinstance(event, ToolCallEvent))
    return threads.pop(indexes[-1]) if indexes and any(is_random_id(call.id, call.tool) for call in calls) else None


def _get_result_texts(events: list[Event]) -> list[str]:
    return [event.text for event in events if isinstance(event, ToolResultEvent)]


def _merge_threads(exchanges: list[_Exchange]) -> list[_Exchange]:
    threads: list[_Exchange] = []
    open_threads: dict[str, list[_Exchange]] = {}
    # Threads whose records have different ids, which therefore identify requests.
    ambiguous_threads: set[int] = set()
    for exchange in exchanges:
        if thread := _pop_thread(open_threads, exchange.previous_response_id, exchange):
            thread.request_events += thread.response_events + exchange.request_events
        elif thread := _pop_thread(open_threads, compute_thread_key(exchange.request_events), exchange):
            thread.request_events = list(exchange.request_events)
            thread.retry_key = exchange.retry_key if thread.id == exchange.id else thread.retry_key
        else:
            threads.append(thread := replace(exchange, request_events=list(exchange.request_events)))
        if thread.fields.find_conflict(exchange.fields, ("id",)):
            ambiguous_threads.add(id(thread))
        thread.response_events, thread.fields = exchange.response_events, thread.fields.merge(exchange.fields)
        if id(thread) in ambiguous_threads:
            thread.fields = replace(thread.fields, id=None)
        thread_key = compute_thread_key(exchange.request_events + exchange.response_events)
        for key in filter(None, (exchange.response_id, thread_key)):
            open_threads.setdefault(key, []).append(thread)
    # A retried request starts a second thread. Keep the later thread.
    retained: dict[str | int, _Exchange] = {}
    for thread in threads:
        if earlier := retained.get(thread.retry_key):
            thread.fields = earlier.fields.merge(thread.fields)
        retained[thread.retry_key or id(thread)] = thread
    return list(retained.values())


def _read_runs(exchanges: list[_Exchange], origin: RecordOrigin) -> ReaderOutput:
    used_ids: set[str] = set()
    for thread in _merge_threads(exchanges):
        run = build_run(thread.format, thread.request_events + thread.response_events, tools=thread.tools)
        run.id, run.alternate_id = ("", thread.id) if thread.id and thread.id in used_ids else (thread.id, None)
        run.has_derived_id = True
        used_ids.add(thread.id)
        yield apply_fields(run, thread.fields)


FORMAT = Log("OpenAI, Anthropic and Gemini requests", _score_fit, _parse_entries, _read_runs)

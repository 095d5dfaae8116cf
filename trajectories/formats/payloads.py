"""Parses LLM request and response payloads in any provider's format."""

from collections.abc import Iterator
from typing import Any

from trajectories.formats.events import Event, MessageEvent, ToolCallEvent, ToolResultEvent
from trajectories.formats.messages import is_message, parse_message, parse_tool_definitions
from trajectories.formats.parts import get_call_name, get_part_text, get_result_text, parse_tool_call
from trajectories.formats.spelling import normalize_keys
from trajectories.formats.values import (
    Json,
    as_dict,
    as_dicts,
    as_list,
    as_string,
    as_text,
    compute_digest,
    decode_embedded_json,
    get_first,
    get_nested,
)
from trajectories.run import Tool

_SYSTEM_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")


def get_request_messages(request: Any) -> list[Any]:
    if isinstance(request, dict) and not is_message(request):
        request = get_first(request, "messages", "contents", "input", "prompt", "prompts")
    items = request if isinstance(request, list) else [request]
    # LangChain sends a batch of conversations, almost always of size 1.
    if items and isinstance(items[0], list) and not _is_role_content_pair(items[0]):
        items = items[0]
    return [_to_message(item) for item in items if item is not None]


def _is_role_content_pair(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and all(isinstance(element, str) for element in item)


def _to_message(item: Any) -> Any:
    if _is_role_content_pair(item):
        return {"role": item[0], "content": item[1]}
    return {"role": "user", "content": item} if isinstance(item, str) else item


def parse_system_prompt(request: Any) -> list[Event]:
    config = as_dict(get_nested(request, "config"))
    prompt = get_first(as_dict(request), *_SYSTEM_FIELDS) or get_first(config, *_SYSTEM_FIELDS)
    return [MessageEvent("system", get_result_text(as_dict(prompt).get("parts", prompt)))] if prompt else []


def parse_request_tools(request: Any) -> list[Tool]:
    definitions = get_first(as_dict(request), "tools", "functions") or get_nested(request, "config", "tools")
    if not definitions:
        definitions = [message["content"] for message in get_request_messages(request) if _is_tool_definition(message)]
    return parse_tool_definitions(definitions)


def _is_tool_definition(message: Any) -> bool:
    """Langfuse's LangChain handler records the available tools as messages."""
    return (get_nested(message, "role"), get_nested(message, "content", "type")) == ("tool", "function")


def parse_traced_request(request: Any) -> list[Event]:
    """Parse a `request` recorded by a tracer. It may contain arbitrary values, so skip those that are not messages."""
    events = parse_system_prompt(request)
    for message in as_dicts(get_request_messages(request)):
        if is_message(message):
            if not _is_tool_definition(message):
                events += parse_message(message)
        elif "content" in message and (tool := as_string(message.get("role"))) and tool != "tool-call":
            events.append(ToolResultEvent(get_result_text(message["content"]), tool=tool))
    return events


def parse_response(response: Any) -> list[Event]:
    if isinstance(response, str):
        return [MessageEvent("assistant", response)]
    if isinstance(response, list):
        return [event for item in response for event in parse_response(item)]
    if not isinstance(response, dict):
        return []
    response = normalize_keys(response)
    if is_message(response):
        return parse_message(response)
    if alternatives := as_list(get_first(response, "choices", "candidates", "generations")):
        return parse_response(alternatives[0])
    return list(_iter_response_body_events(response))


def _iter_response_body_events(response: Json) -> Iterator[Event]:
    inner = get_first(response, "message", "output", "messages", "content")
    if "tool.name" in response:
        yield parse_tool_call({"name": response["tool.name"], "args": response.get("tool.args")})
    elif get_call_name(response) and not {"toolCallId", "arguments", "function", "args"}.isdisjoint(response):
        yield parse_tool_call(response)
    elif isinstance(inner, dict) or any(map(is_message, as_list(inner))):
        yield from parse_response(inner)
    elif not {"content", "tool_calls", "toolCalls"}.isdisjoint(response):
        yield from parse_message({"content": response.get("text"), **response, "role": "assistant"})
    elif text := get_part_text(response) or as_string(get_first(response, "completion", "output")):
        yield MessageEvent("assistant", text)


def parse_traced_response(response: Any) -> list[Event]:
    """Like `parse_response`, but JSON text that is not a provider's response object becomes an assistant message."""
    if events := parse_response(decode_embedded_json(response)):
        return events
    return [MessageEvent("assistant", as_text(response))] if _is_text(response) else []


def _is_text(response: Any) -> bool:
    return isinstance(response, str) and '"role"' not in response and '"usage' not in response


def compute_thread_key(events: list[Event]) -> str:
    """Return a key that is equal for a request plus its response and for the history of the next request.

    The key is empty if `events` contains no assistant output.
    """
    user_texts: list[str] = []
    last_output, user_turn_count = None, 0
    for event in events:
        if isinstance(event, ToolCallEvent):
            last_output, user_turn_count = [event.id, event.tool, event.args], len(user_texts)
        elif isinstance(event, MessageEvent) and event.role == "user":
            user_texts.append(event.text.strip())
        elif isinstance(event, MessageEvent) and event.role == "assistant" and event.text.strip():
            last_output, user_turn_count = [event.text.strip()], len(user_texts)
    return compute_digest(user_texts[:user_turn_count], last_output) if last_output else ""

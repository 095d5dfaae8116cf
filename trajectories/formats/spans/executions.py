"""Parses a tool span into a call and its result."""

from typing import Any

from trajectories.formats.events import ToolCallEvent, ToolResultEvent, build_call_event
from trajectories.formats.literals import parse_python_dict
from trajectories.formats.messages import is_message, parse_message
from trajectories.formats.parts import get_function_response_text, get_result_text, has_error_flag
from trajectories.formats.payloads import parse_traced_request
from trajectories.formats.spans.conventions import get_event_messages
from trajectories.formats.spans.span import Span
from trajectories.formats.values import (
    Json,
    as_dict,
    as_dicts,
    as_list,
    as_string,
    as_text,
    decode_embedded_json,
    get_first,
    get_nested,
)

_NAME_FIELDS = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_ID_FIELDS = ("gen_ai.tool.call.id", "tool.id", "tool_call.id", "ai.toolCall.id")
_ARGUMENT_FIELDS = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.args", "gcp.vertex.agent.tool_call_args", "ai.toolCall.args"),
    *("tool_arguments", "input.value", "traceloop.entity.input"),
)
_RESULT_FIELDS = (
    *("gen_ai.tool.call.result", "gen_ai.output", "gcp.vertex.agent.tool_response", "ai.toolCall.result"),
    *("tool_response", "output.value", "traceloop.entity.output"),
)


def parse_tool_message(value: Any) -> ToolResultEvent | None:
    """Parse the message that a LangChain tool returns, which includes the id of its call."""
    value = as_dict(decode_embedded_json(value))
    message = as_dict(value.get("output")) or value
    if "tool_call_id" in message and "content" in message:
        message = {**message, "role": "tool"}
    events = parse_message(message) if is_message(message) else []
    return events[0] if len(events) == 1 and isinstance(events[0], ToolResultEvent) else None


def parse_execution(span: Span, attributes: Json) -> tuple[ToolCallEvent, ToolResultEvent | None]:
    name = as_string(get_first(attributes, *_NAME_FIELDS)) or span.name.removeprefix("execute_tool ")
    arguments = get_first(attributes, *_ARGUMENT_FIELDS)
    if arguments is None:
        arguments = _get_logged_arguments(span, attributes)
    result = _parse_result(get_first(attributes, *_RESULT_FIELDS)) or _get_logged_result(span, attributes)
    if span.error is not None or "error.type" in attributes:
        exception = next((event.attributes for event in span.events if event.name == "exception"), {})
        reason = span.error or as_text(exception.get("exception.message") or attributes.get("error.type"))
        result = result or ToolResultEvent("")
        result = ToolResultEvent(result.text or reason, result.id, error=True)
    call_id = get_first(attributes, *_ID_FIELDS) or (result.id if result else "")
    return build_call_event(name, _unwrap_arguments(arguments), call_id), result


def _get_logged_arguments(span: Span, attributes: Json) -> Any:
    """Some frameworks log a tool's input and output in the attributes for model messages."""
    events = parse_traced_request(decode_embedded_json(attributes.get("gen_ai.input.messages")))
    arguments = [event.args for event in events if isinstance(event, ToolCallEvent)]
    return next(iter(arguments or [message["content"] for message in get_event_messages(span, output=False)]), None)


def _get_logged_result(span: Span, attributes: Json) -> ToolResultEvent | None:
    for event in parse_traced_request(decode_embedded_json(attributes.get("gen_ai.output.messages"))):
        if isinstance(event, ToolResultEvent):
            return event
    results = [_parse_result(message.get("content", message)) for message in get_event_messages(span, output=True)]
    return results[0] if results else None


def _unwrap_arguments(value: Any) -> Any:
    """Remove the wrapper objects that tracers add around a function's arguments."""
    value = parse_python_dict(decode_embedded_json(value))
    if not isinstance(value, dict):
        return value
    if value.get("type") == "tool_call":
        return value.get("args")
    if "input_str" in value:
        return _unwrap_arguments(value.get("inputs") or value["input_str"])
    if isinstance(value.get("args"), list) and isinstance(value.get("kwargs"), dict):
        return {f"arg{position}": item for position, item in enumerate(as_list(value["args"]), 1)} | value["kwargs"]
    if value.keys() == {"input"} and isinstance(inner := _unwrap_arguments(value["input"]), dict):
        return inner
    return value


def _parse_result(result: Any) -> ToolResultEvent | None:
    if result is None:
        return None
    if message := parse_tool_message(result):
        return message
    value = decode_embedded_json(result)
    if any(part.get("type") == "text" for part in as_dicts(get_nested(value, "content"))):  # An MCP result.
        return ToolResultEvent(get_result_text(value["content"]), error=has_error_flag(value))
    return ToolResultEvent(get_function_response_text(value))

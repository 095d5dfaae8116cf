"""Parses messages into events. A trace may mix dialects, so each message is parsed independently."""

from collections.abc import Iterator
from typing import Any, Literal

from trajectories.formats.base import FormatError, ReadLimits, TooLargeError
from trajectories.formats.events import Event, MessageEvent, ToolResultEvent
from trajectories.formats.parts import (
    get_call_name,
    get_part_text,
    get_result_text,
    has_error_flag,
    iter_tool_events,
    parse_tool_call,
)
from trajectories.formats.responses_items import is_responses_item, iter_item_events
from trajectories.formats.spelling import normalize_record
from trajectories.formats.values import (
    Json,
    as_dict,
    as_dicts,
    as_list,
    as_string,
    as_text,
    build_type_error,
    decode_embedded_json,
    get_first,
    get_nested,
)
from trajectories.run import Tool

type Role = Literal["user", "assistant", "system", "tool"]
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "agent", "gpt", "chatbot"), "assistant"),
    **dict.fromkeys(("system", "developer", "remove", "exit"), "system"),
    **dict.fromkeys(("tool", "function", "ipython", "observation", "environment", "tool-response"), "tool"),
}
_SCHEMA_FIELDS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_BODY_FIELDS = ("content", "parts", "tool_calls", "function_call")


def _unwrap_message(message: Json) -> Json:
    """LangChain nests a message's fields under `kwargs` (dumpd) or `data` (messages_to_dict)."""
    message = normalize_record(message)
    if "lc" in message and (class_path := as_list(message.get("id"))):
        return {**normalize_record(as_dict(message.get("kwargs"))), "type": class_path[-1]}
    if "role" not in message and "content" in as_dict(message.get("data")):
        return {**message["data"], "type": message.get("type")}
    return message


def _get_role(message: Json) -> Role | None:
    name = as_string(message.get("role") or message.get("type")).lower()
    if not name and "parts" in message:
        return "user"
    return _ROLES.get(name) or _ROLES.get(name.removesuffix("chunk").removesuffix("message"))


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    message = _unwrap_message(value)
    if is_responses_item(message):
        return True
    return _get_role(message) is not None and any(field in message for field in _BODY_FIELDS)


def detect_dialect(messages: list[Any]) -> str:
    for message in map(normalize_record, as_dicts(messages)):
        if "parts" in message:
            return "gemini"
        if is_responses_item(message):
            return "openai-responses"
        if "role" not in message:
            return "langchain"
        parts = as_dicts(message.get("content"))
        if any(part.get("type") in ("tool_use", "tool_result", "thinking") for part in parts):
            return "anthropic"
    return "openai-chat"


def check_message_count(messages: list[Any], limits: ReadLimits) -> None:
    """Reject oversized `messages` before parsing. A step is at most a call, a result and two system messages."""
    if len(messages) > 4 * limits.max_steps:
        raise TooLargeError(f"the run has {len(messages):,} messages; the limit is {limits.max_steps:,} steps")


def conversation(messages: list[Any], field: str = "messages") -> list[Event]:
    return [event for index, message in enumerate(messages) for event in parse_message(message, f"{field}[{index}]")]


def parse_message(message: Any, field: str = "message") -> list[Event]:
    if not isinstance(message, dict):
        raise build_type_error(field, "an object", message)
    message = normalize_record(message)
    if "role" not in message and is_responses_item(message):
        return list(iter_item_events(message))
    message = _unwrap_message(message)
    role = _get_role(message)
    if role is None:
        actual_role = as_text(message.get("role"))[:40]
        detail = f"not {actual_role!r}" if actual_role else "and is missing"
        raise FormatError(f"{field}.role must be user, assistant, tool or system, {detail}")
    content = get_first(message, "content", "parts", "refusal")
    if role == "tool":
        return _parse_tool_message(message, content)
    if not isinstance(content, str | list | dict | None):
        raise build_type_error(f"{field}.content", "a string or a list of parts", content)
    events = list(_iter_content_events(role, content))
    # LangChain and Inspect duplicate the calls of the content parts in `tool_calls`.
    inline_call_ids = {event.id for event in events if not isinstance(event, MessageEvent) and event.id}
    by_user = role == "user"
    listed_calls = (parse_tool_call(call, by_user=by_user) for call in _get_tool_calls(message, field))
    return events + [call for call in listed_calls if call.id not in inline_call_ids]


def _iter_content_events(role: Literal["user", "assistant", "system"], content: Any) -> Iterator[Event]:
    texts: list[str] = []
    for raw_part in content if isinstance(content, list) else [content]:
        part = normalize_record(raw_part) if isinstance(raw_part, dict) else raw_part
        if text := get_part_text(part):
            texts.append(text)
        for event in iter_tool_events(part) if isinstance(part, dict) else ():
            if texts:
                yield MessageEvent(role, "\n".join(texts))
                texts = []
            yield event
    if texts or content == "":
        yield MessageEvent(role, "\n".join(texts))


def _parse_tool_message(message: Json, content: Any) -> list[Event]:
    nested_results: list[Event] = [
        event for part in as_dicts(content) for event in iter_tool_events(part) if isinstance(event, ToolResultEvent)
    ]
    if nested_results:
        return nested_results
    error = message.get("error")
    text = get_result_text(content)
    if isinstance(error, str | dict) and (reason := as_text(as_dict(error).get("message", error))) not in text:
        text = f"{reason}\n{text}".rstrip()
    call_id = as_string(get_first(message, "tool_call_id", "toolCallId", "call_id", "id"))
    tool = as_string(get_first(message, "name", "tool_name", "function"))
    return [ToolResultEvent(text, call_id, tool, has_error_flag(message))]


def _get_tool_calls(message: Json, field: str) -> list[Json]:
    calls = (
        get_first(message, "tool_calls", "toolCalls") or get_nested(message, "additional_kwargs", "tool_calls") or []
    )
    if not isinstance(calls, list):
        raise build_type_error(f"{field}.tool_calls", "a list", calls)
    for index, call in enumerate(calls):
        if not isinstance(call, dict):
            raise build_type_error(f"{field}.tool_calls[{index}]", "an object", call)
        if not get_call_name(call):
            raise FormatError(f"{field}.tool_calls[{index}] has no function name")
    legacy_call = as_dict(message.get("function_call") or get_nested(message, "additional_kwargs", "function_call"))
    return [*calls, *as_dicts(message.get("invalid_tool_calls"))] or ([legacy_call] if legacy_call else [])


def parse_tool_definitions(definitions: Any) -> list[Tool]:
    """Parse `definitions`, which are tool names or tool definitions in any provider's format."""
    tools: dict[str, Tool] = {}
    for entry in map(decode_embedded_json, [definitions] if isinstance(definitions, dict) else as_list(definitions)):
        declarations = get_first(as_dict(entry), "functionDeclarations", "function_declarations") or [entry]
        for declaration in as_list(declarations):
            if isinstance(declaration, str):
                spec = {"name": declaration}
            else:
                spec = as_dict(get_first(as_dict(declaration), "function", "custom") or declaration)
            schema = get_first(spec, *_SCHEMA_FIELDS)
            if name := as_string(spec.get("name")):
                tools[name] = Tool(name, as_string(spec.get("description")), as_dict(decode_embedded_json(schema)))
    return list(tools.values())

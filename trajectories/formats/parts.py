"""Parses message content parts from Anthropic, Gemini, OpenAI, Bedrock, OpenTelemetry and others."""

from collections.abc import Iterator
from typing import Any

from trajectories.formats.events import ToolCallEvent, ToolResultEvent, build_call_event
from trajectories.formats.spelling import normalize_enum, normalize_keys, normalize_record
from trajectories.formats.values import Json, as_dict, as_string, as_text, get_first, get_nested

_TEXT_TYPES = {"text", "input_text", "output_text", "refusal", "Text"}
_CALL_TYPES = {"tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "tool-call", "server_tool_call", "toolcall"}
_RESULT_TYPES = {"tool_result", "tool-result", "tool-error", "tool_call_response", "server_tool_call_response"}
_MEDIA_TYPES = {"image", "image_url", "input_image", "audio", "input_audio", "video", "file", "input_file", "document"}
_MEDIA_FIELDS = {"source", "data", "image_url", "image", "file", "file_id", "file_data", "input_audio", "base64", "url"}
_WRAPPER_KEYS = {"output", "result", "return_value", "content"}


def get_part_text(part: Any) -> str | None:
    """Return the text of `part`, or None if it is not a visible text part."""
    if isinstance(part, str):
        return part
    kind = as_string(as_dict(part).get("type"))
    # With other keys, a `type` such as "TEXT" is a tool's own data.
    kind = normalize_enum(kind) if as_dict(part).keys() == {"type", "text"} else kind
    if not isinstance(part, dict) or part.get("thought") or (kind and kind not in _TEXT_TYPES):
        return None
    text = get_first(part, "text", "content", "refusal") if kind else part.get("text")
    text = text.get("value") if isinstance(text, dict) else text
    return text if isinstance(text, str) else None


def _is_media(part: Any) -> bool:
    return as_string(as_dict(part).get("type")) in _MEDIA_TYPES and not _MEDIA_FIELDS.isdisjoint(part)


def _is_content_block(part: Any) -> bool:
    """Distinguish a content block from tool output that has its own `text` or `type` key."""
    if not isinstance(part, dict):
        return False
    if _is_media(part):
        return True
    has_block_keys = len(part) == 1 or ("type" in part and len(part) <= 4)
    return has_block_keys and get_part_text(part) is not None


def get_result_text(content: Any) -> str:
    """Convert a tool result to text: join text blocks, omit media and encode structured data as JSON."""
    if isinstance(content, list) and any(map(_is_content_block, content)):
        blocks = (part for part in content if not _is_media(part))
        return "\n".join((get_part_text(part) or "") if _is_content_block(part) else as_text(part) for part in blocks)
    if isinstance(content, dict) and "type" in content and _is_content_block(content):
        return get_part_text(content) or ""
    return as_text(content)


def has_error_flag(record: Json) -> bool:
    return bool(get_first(record, "is_error", "isError", "error")) or normalize_enum(record.get("status")) in (
        "error",
        "failed",
    )


def _get_function(call: Json) -> Json:
    call = normalize_keys(call)
    return normalize_keys(as_dict(get_first(call, "function", "custom"))) or call


def get_call_name(call: Json) -> str:
    function = _get_function(call)
    return as_string(get_first(function, "name", "toolName", "tool_name", "function_name", "function"))


def parse_tool_call(call: Json, *, by_user: bool = False) -> ToolCallEvent:
    call, function = normalize_keys(call), _get_function(call)
    arguments = get_first(function, "arguments", "args", "input", "parameters")
    call_id = get_first(call, "call_id", "toolCallId", "toolUseId", "tool_call_id", "id")
    return build_call_event(get_call_name(call), arguments, call_id, by_user=by_user)


def _parse_tool_result(part: Json) -> ToolResultEvent:
    part = normalize_record(part)
    content = get_first(part, "content", "response", "result", "output", "error")
    error = has_error_flag(part) or as_string(get_nested(content, "type")).endswith("_error")
    if isinstance(content, dict) and content.keys() == {"type", "value"}:  # The AI SDK's typed output.
        content, error = content["value"], error or as_string(content["type"]).startswith("error")
    elif isinstance(content, list) and len(content) == 1 and as_dict(content[0]).keys() == {"json"}:  # Bedrock.
        content = content[0]["json"]
    call_id = get_first(part, "tool_use_id", "toolUseId", "toolCallId", "tool_call_id", "id")
    tool = as_string(get_first(part, "name", "toolName"))
    return ToolResultEvent(get_result_text(content), as_string(call_id), tool, error)


def get_function_response_text(response: Any) -> str:
    """Gemini requires an object, so SDKs wrap a scalar `response` in one. Unwrap it and return its text."""
    if isinstance(response, dict) and len(response) == 1 and response.keys() <= _WRAPPER_KEYS:
        [response] = response.values()
    return get_result_text(response)


def iter_tool_events(part: Json) -> Iterator[ToolCallEvent | ToolResultEvent]:
    part = normalize_record(part)
    kind = as_string(part.get("type"))
    if kind in _CALL_TYPES:
        yield parse_tool_call(part)
        if "result" in part:  # Inspect stores a hosted tool's call and result in one part.
            yield _parse_tool_result(part)
    elif kind in _RESULT_TYPES or kind.endswith("_tool_result"):
        yield _parse_tool_result(part)
    elif call := as_dict(get_first(part, "functionCall", "function_call", "toolUse")):
        yield parse_tool_call(call)
    elif result := as_dict(part.get("toolResult")):
        yield _parse_tool_result(result)
    elif function_response := normalize_keys(as_dict(get_first(part, "functionResponse", "function_response"))):
        response = function_response.get("response")
        error = bool(as_dict(response).get("error"))
        call_id, tool = as_string(function_response.get("id")), as_string(function_response.get("name"))
        yield ToolResultEvent(get_function_response_text(response), call_id, tool, error)
    elif code := as_dict(get_first(part, "executableCode", "executable_code")):
        yield build_call_event("python", {"code": code.get("code")})
    elif execution := as_dict(get_first(part, "codeExecutionResult", "code_execution_result")):
        error = normalize_enum(execution.get("outcome")) not in ("", "outcome_ok")
        yield ToolResultEvent(as_text(execution.get("output")), tool="python", error=error)

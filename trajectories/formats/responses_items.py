"""Parses the non-message items of OpenAI's Responses API, which the Agents SDK and Codex also log."""

from collections.abc import Iterator

from trajectories.formats.events import Event, ToolResultEvent, build_call_event, prepend_exit_code
from trajectories.formats.parts import get_result_text, has_error_flag, parse_tool_call
from trajectories.formats.spelling import normalize_enum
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

_IGNORED_TYPES = {"reasoning", "item_reference", "compaction", "mcp_list_tools", "mcp_approval_request"}
_TYPE_SUFFIXES = ("_call", "_call_output", "_call_result", "_search_output", "_response")


def is_responses_item(record: Json) -> bool:
    kind = normalize_enum(record.get("type"))
    return kind in _IGNORED_TYPES or kind.endswith(_TYPE_SUFFIXES)


def iter_item_events(item: Json) -> Iterator[Event]:
    kind = as_string(item.get("type"))
    call_id = as_string(get_first(item, "call_id", "callId", "id"))
    if kind.endswith(("_output", "_result")):
        yield ToolResultEvent(_get_output_text(get_first(item, "output", "tools")), call_id, error=has_error_flag(item))
    elif kind in ("function_call", "custom_tool_call", "mcp_call", "tool_call", "hosted_tool_call"):
        yield parse_tool_call({**item, "call_id": call_id})
        if kind in ("mcp_call", "hosted_tool_call"):
            yield ToolResultEvent(
                get_result_text(get_first(item, "output", "error")), call_id, error=has_error_flag(item)
            )
    elif kind.endswith("_call"):
        yield from _iter_hosted_call_events(item, kind.removesuffix("_call"), call_id)


def _iter_hosted_call_events(item: Json, tool: str, call_id: str) -> Iterator[Event]:
    args = as_dict(get_first(item, "action", "operation", "arguments"))
    args = args or {key: item[key] for key in ("code", "queries", "actions") if key in item}
    if commands := as_list(args.get("commands")):
        args = {"command": "\n".join(map(as_text, commands))}
    yield build_call_event(
        tool, {key: value for key, value in args.items() if value is not None and key != "sources"}, call_id
    )
    result = get_first(item, "results", "outputs") or args.get("sources")
    if result is not None or has_error_flag(item):
        yield ToolResultEvent(get_result_text(result), call_id, error=has_error_flag(item))


def _get_output_text(output: object) -> str:
    if get_nested(output, "type") == "computer_screenshot":
        return ""
    if executions := [execution for execution in as_dicts(output) if "stdout" in execution and "outcome" in execution]:
        code = next((code for execution in executions if (code := get_nested(execution, "outcome", "exit_code"))), 0)
        text = "\n".join(as_text(execution["stdout"]) + as_text(execution.get("stderr")) for execution in executions)
        return prepend_exit_code(text, code)
    if isinstance(output, str) and output.startswith('{"output"'):
        execution = as_dict(decode_embedded_json(output))
        if (code := get_nested(execution, "metadata", "exit_code")) is not None:
            return prepend_exit_code(as_text(execution.get("output")), code)
    return get_result_text(output)

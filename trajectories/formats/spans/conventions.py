"""Reads span attributes by convention: OpenTelemetry GenAI, OpenInference, OpenLLMetry, ADK and the AI SDK."""

from typing import Any

from trajectories.formats.events import Event, MessageEvent
from trajectories.formats.messages import parse_tool_definitions
from trajectories.formats.payloads import parse_request_tools, parse_traced_request, parse_traced_response
from trajectories.formats.spans.span import Span
from trajectories.formats.spelling import normalize_enum
from trajectories.formats.values import (
    Json,
    as_dict,
    as_dicts,
    as_string,
    as_text,
    decode_embedded_json,
    get_first,
    get_nested,
)
from trajectories.run import Tool

_MODEL_KINDS = {"llm", "chat", "text_completion", "generate_content", "call_llm", "completion", "generation"}
_KIND_FIELDS = ("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind", "llm.request.type")
_INPUT_FIELDS = (
    "gcp.vertex.agent.llm_request",
    "ai.prompt.messages",
    "ai.prompt",
    "input.value",
    "traceloop.entity.input",
)
_OUTPUT_FIELDS = ("gcp.vertex.agent.llm_response", "gen_ai.output", "output.value", "traceloop.entity.output")


def classify_span(span: Span) -> str:
    """Return "model", "tool", or "" for a span that only groups other spans."""
    attributes = span.attributes
    name = normalize_enum(get_first(attributes, *_KIND_FIELDS))
    if name in ("tool", "execute_tool") or "ai.toolCall.name" in attributes:
        return "tool"
    if name:
        return "model" if name in _MODEL_KINDS else ""
    return "model" if get_first(attributes, "gen_ai.request.model", "gen_ai.system", "ai.prompt.messages") else ""


def collect_attributes(span: Span) -> Json:
    """Merge the attributes of `span` with those of its content events."""
    content = [event.attributes for event in span.events if event.name.startswith(("gen_ai.client", "gen_ai.content"))]
    return {key: value for attributes in (*content, span.attributes) for key, value in attributes.items()}


def _unflatten_keys(flat: Json) -> Any:
    """Convert dotted keys to nested dicts. A dict whose keys are all numeric becomes a list."""
    groups: dict[str, Json] = {}
    tree: Json = {}
    for key, value in flat.items():
        head, _, rest = key.partition(".")
        if rest:
            groups.setdefault(head, {})[rest] = value
        else:
            tree[head] = [_unflatten_keys(item) for item in value] if value and as_dicts(value) == value else value
    tree |= {head: _unflatten_keys(group) for head, group in groups.items()}
    if tree and all(key.isdecimal() and len(key) < 10 for key in tree):
        return [tree[key] for key in sorted(tree, key=int)]
    return tree


def _get_indexed_attributes(attributes: Json, prefix: str) -> list[Json]:
    flat = {"list" + key[len(prefix) :]: value for key, value in attributes.items() if key.startswith(prefix)}
    return as_dicts(get_nested(_unflatten_keys(flat), "list"))


def _get_openinference_messages(attributes: Json, prefix: str) -> list[Json]:
    messages = []
    for entry in _get_indexed_attributes(attributes, prefix):
        message = as_dict(entry.get("message"))
        parts = [as_dict(part.get("message_content")) for part in as_dicts(message.get("contents"))]
        calls = [as_dict(call.get("tool_call")) for call in as_dicts(message.get("tool_calls"))]
        if name := message.get("function_call_name"):
            calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
        messages.append({**message, "content": message.get("content") or parts, "tool_calls": calls})
    return messages


def get_event_messages(span: Span, *, output: bool) -> list[Json]:
    """Return input or `output` messages in conventions up to 1.36: one event each, `gen_ai.choice` for output."""
    logged_events = as_dicts(decode_embedded_json(span.attributes.get("events")))
    events: list[tuple[Any, Json]] = [(event.name, event.attributes) for event in span.events]
    events += [(event.get("event.name"), event) for event in logged_events]
    messages = []
    for name, attributes in events:
        body = as_dict(decode_embedded_json(get_first(attributes, "gen_ai.event.content", "body"))) or attributes
        name_parts = as_string(name).split(".")
        if output and name == "gen_ai.choice":
            message = decode_embedded_json(body.get("message"))
            message = message if isinstance(message, dict) else {"content": message or body.get("message.content")}
            messages.append({"role": "assistant", "id": body.get("id"), **message})
        elif not output and len(name_parts) == 3 and name_parts[::2] == ["gen_ai", "message"]:
            content = decode_embedded_json(body.get("content"))
            content = content if isinstance(content, list) else body.get("content")
            tool_calls = decode_embedded_json(body.get("tool_calls"))
            messages.append({**body, "role": name_parts[1], "content": content, "tool_calls": tool_calls})
    return messages


def get_input(attributes: Json) -> Any:
    return decode_embedded_json(get_first(attributes, "gen_ai.input.messages", *_INPUT_FIELDS, "gen_ai.prompt"))


def parse_history(span: Span, attributes: Json) -> list[Event]:
    messages = (
        decode_embedded_json(attributes.get("gen_ai.input.messages"))
        or _get_openinference_messages(attributes, "llm.input_messages")
        or _get_indexed_attributes(attributes, "gen_ai.prompt")
        or get_event_messages(span, output=False)
    )
    system: list[Event] = []
    if instructions := attributes.get("gen_ai.system_instructions"):
        system = parse_traced_request([{"role": "system", "content": decode_embedded_json(instructions)}])
    return system + (parse_traced_request(messages or None) or parse_traced_request(get_input(attributes)))


def parse_output(span: Span, attributes: Json) -> list[Event]:
    if "ai.response.text" in attributes or "ai.response.toolCalls" in attributes:
        text = MessageEvent("assistant", as_text(attributes.get("ai.response.text")))
        return [text, *parse_traced_response(decode_embedded_json(attributes.get("ai.response.toolCalls")))]
    messages = (
        decode_embedded_json(attributes.get("gen_ai.output.messages"))
        or _get_openinference_messages(attributes, "llm.output_messages")
        or _get_indexed_attributes(attributes, "gen_ai.completion")
        or get_event_messages(span, output=True)
    )
    raw_output = get_first(attributes, *_OUTPUT_FIELDS, "gen_ai.completion")
    return parse_traced_response(messages or None) or parse_traced_response(raw_output)


def parse_tools(attributes: Json) -> list[Tool]:
    definitions = (
        decode_embedded_json(get_first(attributes, "gen_ai.tool.definitions", "ai.prompt.tools"))
        or [get_nested(entry, "tool", "json_schema") for entry in _get_indexed_attributes(attributes, "llm.tools")]
        or _get_indexed_attributes(attributes, "llm.request.functions")
    )
    return parse_tool_definitions(definitions) or parse_request_tools(get_input(attributes))


def get_scores(span: Span) -> Json:
    results = [event.attributes for event in span.events if event.name == "gen_ai.evaluation.result"]
    return span.scores | {
        as_string(result["gen_ai.evaluation.name"]): get_first(
            result, "gen_ai.evaluation.score.label", "gen_ai.evaluation.score.value"
        )
        for result in [*results, span.attributes]
        if "gen_ai.evaluation.name" in result
    }

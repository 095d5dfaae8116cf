"""Assembles unordered spans into runs: one for each trace, or for each sequence of traces in one conversation."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from msgspec import Struct

from trajectories.formats.base import FormatError, ReaderOutput, ReadLimits, TooLargeError
from trajectories.formats.events import Event, MessageEvent, ToolCallEvent, ToolResultEvent
from trajectories.formats.payloads import compute_thread_key
from trajectories.formats.scores import build_feedback_outcome
from trajectories.formats.spans import conventions
from trajectories.formats.spans.executions import parse_execution, parse_tool_message
from trajectories.formats.spans.span import Span
from trajectories.formats.spans.timeline import Timeline
from trajectories.formats.transcript import build_run
from trajectories.formats.values import Json, as_dict, as_string, build_depth_error, get_first
from trajectories.run import Run

_REQUEST_FIELDS = ("task", "question", "query", "prompt", "input", "message", "user_input", "request")
_ADK_SUMMARY_TOOL = "(merged tools)"  # ADK emits an extra span that summarizes a turn's parallel calls.


class _SpanNode(Struct, eq=False):
    span: Span
    attributes: Json
    kind: str
    history: list[Event] = []
    response: list[Event] = []
    execution: tuple[ToolCallEvent, ToolResultEvent | None] | None = None
    # The nearest model span and tool span above this one. `model_ancestor` is None if a tool span is nearer.
    model_ancestor: _SpanNode | None = None
    tool_ancestor: _SpanNode | None = None
    depth: int = 0


def assemble_runs(spans: Iterable[Span], format: str = "") -> list[Run]:
    """`spans` may be unordered and contain duplicates. A trace without a user request produces no run."""
    traces: dict[str, dict[str, Span]] = {}
    for span in spans:
        traces.setdefault(span.trace_id, {})[span.span_id] = span
    try:
        ordered = sorted(map(_build_tree, traces.values()), key=lambda nodes: max(node.span.start for node in nodes))
        return [run for nodes in _group_conversations(ordered) if (run := _build_conversation_run(nodes, format)).task]
    except RecursionError:
        raise build_depth_error(ReadLimits().max_depth) from None


def read_spans(spans: list[Span], format: str = "") -> ReaderOutput:
    return assemble_runs(spans, format) or [FormatError("no span contains a user request; enable content capture")]


@contextmanager
def _ignore_malformed_content() -> Iterator[None]:
    try:
        yield
    except TooLargeError:
        raise
    except FormatError:
        pass


def _is_untyped_tool_span(attributes: Json) -> bool:
    if not parse_tool_message(attributes.get("output.value")):
        return False
    return "messages" not in as_dict(conventions.get_input(attributes))


def _build_node(span: Span) -> _SpanNode:
    node = _SpanNode(span, conventions.collect_attributes(span), conventions.classify_span(span))
    # Malformed messages in one span must not fail the trace, since later spans repeat the history.
    with _ignore_malformed_content():
        if not node.kind and _is_untyped_tool_span(node.attributes):
            node.kind = "tool"
        if node.kind == "tool":
            node.execution = parse_execution(span, node.attributes)
        elif node.kind == "model":
            node.history = conventions.parse_history(span, node.attributes)
            node.response = conventions.parse_output(span, node.attributes)
    return node


def _build_tree(spans: dict[str, Span]) -> list[_SpanNode]:
    """Return the nodes of one trace sorted by start time, with their depth and ancestors set."""
    nodes = {span_id: _build_node(span) for span_id, span in spans.items()}
    children: dict[str, list[_SpanNode]] = {}
    for node in nodes.values():
        children.setdefault(node.span.parent_id, []).append(node)
    parents = [node for node in nodes.values() if node.span.parent_id not in nodes]
    while parents:
        parent = parents.pop()
        for child in children.get(parent.span.span_id, ()):
            child.depth = parent.depth + 1
            child.tool_ancestor = parent if parent.execution else parent.tool_ancestor
            if parent.kind == "model":
                child.model_ancestor = parent
            elif parent.kind != "tool":
                child.model_ancestor = parent.model_ancestor
            parents.append(child)
    # Of nested model spans, the innermost has the messages that were sent to the model.
    for node in sorted(nodes.values(), key=lambda node: -node.depth):
        if node.model_ancestor and (node.history or node.kind == "wrapper"):
            node.model_ancestor.kind = "wrapper"
    return sorted(nodes.values(), key=lambda node: (node.span.start, node.depth, node.span.end, node.span.span_id))


def _get_model_nodes(nodes: list[_SpanNode]) -> list[_SpanNode]:
    return [node for node in nodes if node.kind == "model" and (node.history or node.response)]


def _group_conversations(traces: list[list[_SpanNode]]) -> list[list[_SpanNode]]:
    conversations: list[list[_SpanNode]] = []
    by_thread_key: dict[str, list[_SpanNode]] = {}
    for nodes in traces:
        model_nodes = _get_model_nodes(nodes)
        if model_nodes and (conversation := by_thread_key.pop(compute_thread_key(model_nodes[0].history), None)):
            conversation += nodes
        else:
            conversations.append(conversation := nodes)
        if model_nodes and (key := compute_thread_key(model_nodes[-1].history + model_nodes[-1].response)):
            by_thread_key[key] = conversation
    return conversations


def _get_texts(events: list[Event], role: str) -> list[str]:
    return [event.text.strip() for event in events if isinstance(event, MessageEvent) and event.role == role]


def _build_events(nodes: list[_SpanNode]) -> list[Event]:
    timeline, model_nodes = Timeline(), _get_model_nodes(nodes)
    main_history = model_nodes[0].history if model_nodes else []
    main_request, main_system = _get_texts(main_history, "user")[:1], _get_texts(main_history, "system")
    request_node = None if any(node.history for node in model_nodes) else _find_request_node(nodes)
    if request_node:
        timeline.add_history(request_node.history, include_messages=True)
    for node in nodes:
        if node.kind == "model":
            request = _get_texts(node.history, "user")[:1]
            # In a subagent, or an auxiliary call with its own system prompt, the program writes the "user" messages.
            has_other_request = request != main_request
            has_other_system = _get_texts(node.history, "system") not in ([], main_system)
            is_delegated = has_other_request and not timeline.string_arguments.isdisjoint(request)
            is_subagent = bool(node.tool_ancestor) or is_delegated
            is_auxiliary = has_other_request and has_other_system
            timeline.add_history(node.history, include_messages=not (is_subagent or is_auxiliary))
            timeline.add_response(node.response, include_messages=not is_subagent)
        elif node.execution and not _is_duplicate_execution(node, node.execution[0]):
            timeline.add_execution(*node.execution)
    if request_node:
        timeline.add_history(request_node.response, include_messages=True)
    return list(timeline.iter_events())


def _is_duplicate_execution(node: _SpanNode, call: ToolCallEvent) -> bool:
    """Two instrumentations, or an MCP client and its server, may each emit a span for the same call."""
    if call.tool == _ADK_SUMMARY_TOOL:
        return True
    ancestor = node.tool_ancestor
    if ancestor is None or ancestor.execution is None:
        return False
    ancestor_call, _ = ancestor.execution
    return ancestor_call.tool == call.tool and node.depth == ancestor.depth + 1


def _find_request_node(nodes: list[_SpanNode]) -> _SpanNode | None:
    """Return the outermost node that contains a user request, with its history and response parsed."""
    candidates = (node for node in nodes if node.kind != "tool" and not node.tool_ancestor)
    for node in sorted(candidates, key=lambda node: node.depth):
        with _ignore_malformed_content():
            request: Any = get_first(as_dict(conventions.get_input(node.attributes)), *_REQUEST_FIELDS)
            history = conventions.parse_history(node.span, node.attributes)
            if not _get_texts(history, "user") and isinstance(request, str):
                history.append(MessageEvent("user", request))
            if any(_get_texts(history, "user")):
                response = conventions.parse_output(node.span, node.attributes)
                return _SpanNode(node.span, node.attributes, node.kind, history, response)
    return None


def _restore_original_request(events: list[Event], nodes: list[_SpanNode]) -> list[Event]:
    """Replace the templated prompt at the start of `events` with the original request from the outermost span."""
    request_node = _find_request_node(nodes)
    requests = _get_texts(request_node.history, "user") if request_node else []
    if len(requests) != 1:
        return events
    [request] = requests
    prompt = list(takewhile(lambda event: isinstance(event, MessageEvent) and event.role != "assistant", events))
    user_texts = _get_texts(prompt, "user")
    if _get_texts(events, "user") and not any(request in text for text in user_texts):
        return events
    return [
        *(MessageEvent("system", text) for text in _get_texts(prompt, "system") + user_texts),
        MessageEvent("user", request),
        *events[len(prompt) :],
    ]


def _build_conversation_run(nodes: list[_SpanNode], format: str) -> Run:
    if not format:
        is_openinference = any("openinference.span.kind" in node.attributes for node in nodes)
        format = "openinference" if is_openinference else "otel-genai"
    scores = {name: value for node in nodes for name, value in conventions.get_scores(node.span).items()}
    tools = {
        tool.name: tool for node in nodes if node.kind != "tool" for tool in conventions.parse_tools(node.attributes)
    }
    subjects = (as_string(get_first(node.attributes, "user.id", "enduser.id")) for node in nodes)
    return build_run(
        format,
        _restore_original_request(_build_events(nodes), nodes),
        id=nodes[0].span.trace_id,
        tools=list(tools.values()),
        outcome=build_feedback_outcome(format, scores),
        subject=next(filter(None, subjects), ""),
        metadata={"scores": scores} if scores else {},
    )

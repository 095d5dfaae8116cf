"""Merges spans with overlapping histories into one deduplicated conversation."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator

from msgspec import Struct

from trajectories.formats.call_ids import is_random_id
from trajectories.formats.events import Event, MessageEvent, ToolCallEvent, ToolResultEvent
from trajectories.formats.values import compute_digest


class _CallState(Struct, eq=False):
    """One tool call, merged from the model's response, the tool's span and later histories."""

    call: ToolCallEvent
    result: ToolResultEvent | None = None
    requested: bool = False
    executed: bool = False


class Timeline:
    def __init__(self) -> None:
        self.items: list[MessageEvent | ToolResultEvent | _CallState] = []
        self.message_counts: Counter[tuple[str, str]] = Counter()
        self.by_id: dict[tuple[str, str], _CallState] = {}
        self.by_content: defaultdict[str, list[_CallState]] = defaultdict(list)
        self.unexecuted: defaultdict[str, deque[_CallState]] = defaultdict(deque)
        self.unrequested: defaultdict[str, deque[_CallState]] = defaultdict(deque)
        self.string_arguments: set[str] = set()
        self.has_responses = False
        self.reused_ids: set[str] = set()

    def _has_unique_id(self, call: ToolCallEvent) -> bool:
        return call.id not in self.reused_ids and is_random_id(call.id, call.tool)

    def _add_call(self, call: ToolCallEvent) -> _CallState:
        self.items.append(state := _CallState(call))
        self.by_content[compute_digest(call.tool, call.args)].append(state)
        self.string_arguments.update(value for value in call.args.values() if isinstance(value, str))
        self._index_by_id(state, call)
        return state

    def _index_by_id(self, state: _CallState, call: ToolCallEvent) -> None:
        if call.id:
            self.by_id[call.id, call.tool] = self.by_id[call.id, ""] = state

    def add_history(self, events: list[Event], *, include_messages: bool) -> None:
        """Add a model's input `events` that are new. Unless `include_messages`, skip user and assistant messages."""
        id_counts = Counter(event.id for event in events if isinstance(event, ToolCallEvent))
        self.reused_ids.update(call_id for call_id, count in id_counts.items() if count > 1)
        seen_counts: Counter[object] = Counter()
        pending_calls: deque[_CallState] = deque()
        for event in events:
            if isinstance(event, ToolCallEvent):
                key = compute_digest(event.tool, event.args)
                occurrence = seen_counts[key]
                pending_calls.append(self._match_history_call(event, self.by_content[key][occurrence : occurrence + 1]))
                seen_counts[key] += 1
            elif isinstance(event, ToolResultEvent) and (pending_calls or self.by_content):
                self._attach_result(event, pending_calls)
            else:
                role = event.role if isinstance(event, MessageEvent) else "tool"
                message_key = (role, event.text.strip())
                seen_counts[message_key] += 1
                # Frameworks rewrite assistant messages in later histories, so prefer those from responses.
                is_repeated_response = role == "assistant" and self.has_responses
                is_included = role == "system" or (include_messages and not is_repeated_response)
                if is_included and seen_counts[message_key] > self.message_counts[message_key]:
                    self.message_counts[message_key] += 1
                    self.items.append(event)

    def _match_history_call(self, call: ToolCallEvent, identical_calls: list[_CallState]) -> _CallState:
        state_by_id = self.by_id.get((call.id, call.tool))
        if state_by_id and self._has_unique_id(call):
            state = state_by_id
        else:
            state = (
                next(iter(identical_calls), None)
                or _pop_first_unflagged(self.unrequested[call.tool], "requested")
                or self._add_call(call)
            )
        if not state.requested:
            state.call, state.requested = call, True
        self._index_by_id(state, call)
        return state

    def _attach_result(self, result: ToolResultEvent, pending_calls: deque[_CallState]) -> None:
        state = self.by_id.get((result.id, ""))
        if pending_calls and (state is None or pending_calls[0] is state):
            state = pending_calls.popleft()
        if state and state.result and state.result.text:
            state.result.error = state.result.error or result.error
        elif state:
            state.result = ToolResultEvent(result.text, error=result.error or bool(state.result and state.result.error))

    def add_response(self, events: list[Event], *, include_messages: bool) -> None:
        """Add a model's output `events`."""
        pending_calls: deque[_CallState] = deque()
        for event in events:
            self.has_responses = True
            if isinstance(event, ToolCallEvent):
                existing = self.by_id.get((event.id, event.tool))
                if existing and existing.call == event and self._has_unique_id(event):
                    continue
                if existing and existing.requested and existing.call != event:
                    self.reused_ids.add(event.id)
                pending_calls.append(state := self._add_call(event))
                state.requested = True
                for key in (compute_digest(event.tool, event.args), event.tool):
                    self.unexecuted[key].append(state)
            elif isinstance(event, ToolResultEvent):
                self._attach_result(event, pending_calls)
            elif include_messages and event.role == "assistant" and self.items[-1:] != [event]:
                self.items.append(event)

    def add_execution(self, call: ToolCallEvent, result: ToolResultEvent | None) -> None:
        state = self.by_id.get((call.id, ""))
        if state is None or (state.executed and not self._has_unique_id(call)):
            state = _pop_first_unflagged(self.unexecuted[compute_digest(call.tool, call.args)], "executed")
            state = state or _pop_first_unflagged(self.unexecuted[call.tool], "executed")
        if state is None:
            self.unrequested[call.tool].append(state := self._add_call(call))
        state.executed = True
        state.result = result or state.result

    def iter_events(self) -> Iterator[Event]:
        for index, item in enumerate(self.items):
            if isinstance(item, _CallState):
                yield ToolCallEvent(item.call.tool, item.call.args, f"call {index}")
                if item.result:
                    yield ToolResultEvent(item.result.text, f"call {index}", error=item.result.error)
            else:
                yield item


def _pop_first_unflagged(queue: deque[_CallState], flag_name: str) -> _CallState | None:
    while queue:
        if not getattr(state := queue.popleft(), flag_name):
            return state
    return None

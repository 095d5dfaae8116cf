"""Reader for Codex CLI rollouts. Inlines the rollouts of subagents."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from trajectories.formats.base import FormatError, Log, ReaderOutput, ReadLimits, RecordOrigin
from trajectories.formats.call_ids import CallIdResolver
from trajectories.formats.cleaning import get_element_text
from trajectories.formats.events import (
    GAP,
    Event,
    GapEvent,
    MessageEvent,
    ToolCallEvent,
    ToolResultEvent,
    build_call_event,
)
from trajectories.formats.messages import parse_message
from trajectories.formats.parts import get_part_text
from trajectories.formats.related_files import iter_related_records, read_first_record
from trajectories.formats.responses_items import is_responses_item
from trajectories.formats.sessions import UserRequest, get_repository_name, split_session
from trajectories.formats.spelling import normalize_enum, normalize_record
from trajectories.formats.values import Json, as_dict, as_list, as_string, decode_embedded_json, get_first, get_nested

_RECORD_TYPES = {"session_meta", "response_item", "event_msg", "turn_context", "compacted"}
_INJECTED = re.compile(r"# AGENTS\.md instructions|</?image\b|Another language model started|Warning: apply_patch")
_WRAPPED = re.compile(r"<([a-z]+(?:_[a-z]+)+|skill|INSTRUCTIONS)[ >]")
_IDE_REQUEST = "## My request for Codex:"
_UUID = re.compile(r"[0-9a-f-]{36}")


class _RolloutLine(Struct):
    events: list[Event] = []
    session_id: str = ""
    turn_id: str = ""
    location: str = ""
    # Maps a call id to the id of the thread that the call started.
    spawned_threads: dict[str, str] = {}
    failed_call_id: str = ""


def _is_legacy_header(record: Json) -> bool:
    """Rollouts of early versions consist of this header followed by unwrapped items."""
    return {"id", "timestamp", "instructions"} <= record.keys() and "messages" not in record


def _score_fit(record: Json) -> int:
    is_rollout_line = normalize_enum(record.get("type")) in _RECORD_TYPES and "payload" in record
    return 80 if is_rollout_line or _is_legacy_header(record) else 0


def _iter_user_events(content: object) -> Iterator[Event]:
    user_texts = []
    for text in filter(None, map(get_part_text, as_list(content) or [content])):
        wrapper_tag = _WRAPPED.match(text := text.strip())
        if text.startswith("<user_shell_command>"):
            yield build_call_event("bash", {"command": get_element_text(text, "command")}, "typed", by_user=True)
            yield ToolResultEvent(get_element_text(text, "result"), "typed")
        elif _INJECTED.match(text) or (wrapper_tag and text.endswith(f"</{wrapper_tag[1]}>")):
            yield MessageEvent("system", text)
        else:
            user_texts.append(text.rpartition(_IDE_REQUEST)[2])
    if user_texts:
        yield MessageEvent("user", "\n".join(user_texts))


def _parse_item(item: Json) -> _RolloutLine:
    if item.get("role") == "user":
        events = list(_iter_user_events(item.get("content")))
        context = "".join(event.text for event in events if isinstance(event, MessageEvent) and event.role == "system")
        return _RolloutLine(events, location=get_element_text(context, "cwd"))
    if not is_responses_item(item) and item.get("role") not in ("assistant", "developer", "system"):
        return _RolloutLine()
    events = parse_message(item)
    spawned_threads = {
        event.id: as_string(get_nested(decode_embedded_json(event.text), "agent_id"))
        for event in events
        if isinstance(event, ToolResultEvent) and event.text.startswith('{"agent_id"')
    }
    return _RolloutLine(events, spawned_threads=spawned_threads)


def _parse_line(record: Json) -> _RolloutLine:
    kind, payload = normalize_enum(record.get("type")), normalize_record(as_dict(record.get("payload", record)))
    if kind == "session_meta" or _is_legacy_header(record):
        location = as_string(get_nested(payload, "git", "repository_url") or payload.get("cwd"))
        return _RolloutLine(session_id=as_string(payload.get("id")), location=location)
    if kind == "response_item" or "payload" not in record:
        return _parse_item(payload)
    call_id, result = as_string(payload.get("call_id")), as_dict(payload.get("result"))
    failed = (
        payload.get("exit_code")
        or payload.get("success") is False
        or "Err" in result
        or get_nested(result, "Ok", "isError")
    )
    thread_id = as_string(get_first(payload, "new_thread_id", "agent_thread_id"))
    return _RolloutLine(
        turn_id=as_string(payload.get("turn_id")) if payload.get("type") == "task_started" else "",
        spawned_threads={call_id or as_string(payload.get("event_id")): thread_id} if thread_id else {},
        failed_call_id=call_id if failed else "",
    )


def _find_rollout(thread_id: str, current_path: Path) -> Path | None:
    """Find the rollout of `thread_id`. The layout is sessions/YYYY/MM/DD/rollout-TIME-THREAD.jsonl."""
    if not _UUID.fullmatch(thread_id):
        return None
    pattern = f"rollout-*{thread_id}.jsonl*"
    if sibling := next(current_path.parent.glob(pattern), None):
        return sibling
    directories = current_path.parents
    has_date_layout = len(directories) > 3 and all(directory.name.isdigit() for directory in directories[:3])
    return next(directories[3].glob(f"*/*/*/{pattern}"), None) if has_date_layout else None


def _assign_unique_call_ids(lines: list[_RolloutLine]) -> Iterator[_RolloutLine]:
    resolver = CallIdResolver()
    for line in lines:
        threads = {resolver.resolve_id(call_id): thread_id for call_id, thread_id in line.spawned_threads.items()}
        events: list[Event] = []
        for event in line.events:
            if isinstance(event, ToolCallEvent):
                events.append(replace(event, id=resolver.add_call(event)))
            elif isinstance(event, ToolResultEvent):
                events.append(replace(event, id=resolver.resolve_id(event.id, is_result=True)))
            else:
                if event.role == "user":
                    resolver.end_batch()
                events.append(event)
        yield replace(
            line, events=events, spawned_threads=threads, failed_call_id=resolver.resolve_id(line.failed_call_id)
        )


class _RolloutReader:
    def __init__(self, origin: RecordOrigin) -> None:
        self.origin = origin
        self.errors: list[FormatError] = []
        self.visited_thread_ids: set[str] = set()

    def iter_entries(
        self, lines: list[_RolloutLine], inherited_call_ids: frozenset[str] = frozenset()
    ) -> Iterator[Event | UserRequest]:
        """Skip `inherited_call_ids`, since the rollout of a forked subagent begins with its parent's history."""
        lines = list(_assign_unique_call_ids(lines))
        spawned_threads = {call_id: thread_id for line in lines for call_id, thread_id in line.spawned_threads.items()}
        failed_call_ids = {line.failed_call_id for line in lines if line.failed_call_id}
        known_call_ids = inherited_call_ids | {
            event.id for line in lines for event in line.events if isinstance(event, ToolCallEvent) and event.id
        }
        session_id = turn_id = ""
        follows_gap = False
        for index, line in enumerate(lines):
            session_id, turn_id = session_id or line.session_id, line.turn_id or turn_id
            follows_gap = follows_gap and not _UUID.fullmatch(line.turn_id)
            for event in line.events:
                follows_gap |= isinstance(event, GapEvent)
                if isinstance(event, MessageEvent) and event.role == "user":
                    # A fork keeps its parent's turn ids. In older versions they are counters, which are not unique.
                    request_id = turn_id if _UUID.fullmatch(turn_id) else f"{session_id} {index}"
                    # An unreadable line may have held the id of the turn or the session.
                    yield UserRequest(event.text, "" if follows_gap else request_id)
                    follows_gap = follows_gap and not session_id
                elif (
                    isinstance(event, ToolResultEvent)
                    and event.id in failed_call_ids
                    and event.id not in inherited_call_ids
                ):
                    yield ToolResultEvent(event.text, event.id, error=True)
                elif isinstance(event, MessageEvent) or event.id not in inherited_call_ids:
                    yield event
                    if isinstance(event, ToolCallEvent) and event.id in spawned_threads:
                        yield from self._read_subagent(spawned_threads[event.id], known_call_ids)

    def _read_subagent(self, thread_id: str, inherited_call_ids: frozenset[str]) -> Iterable[Event]:
        if self.origin.path is None or thread_id in self.visited_thread_ids:
            return []
        self.visited_thread_ids.add(thread_id)
        if (file := _find_rollout(thread_id, self.origin.path)) is None:
            return []
        error_count = len(self.errors)
        lines = list(map(_parse_line, iter_related_records(file, self.origin.limits, self.errors)))
        events: list[Event] = [
            entry
            for entry in self.iter_entries(lines, inherited_call_ids)
            if isinstance(entry, ToolCallEvent | ToolResultEvent)
        ]
        return [*events, GAP] if len(self.errors) > error_count else events


def _read_runs(lines: list[_RolloutLine], origin: RecordOrigin) -> ReaderOutput:
    reader = _RolloutReader(origin)
    scope = get_repository_name(next((line.location for line in lines if line.location), ""))
    yield from split_session("codex-cli", list(reader.iter_entries(lines)), scope)
    yield from reader.errors


def _is_subagent(record: Json, path: Path, limits: ReadLimits) -> bool:
    subagent = get_nested(record, "payload", "source", "subagent")
    parent_id = as_string(get_nested(subagent, "thread_spawn", "parent_thread_id"))
    if not parent_id:
        return subagent is not None  # Codex's internal subagents, for review and compaction.
    sibling_ids = (get_nested(read_first_record(file, limits), "payload", "id") for file in path.parent.glob("*.jsonl"))
    return _find_rollout(parent_id, path) is not None or parent_id in sibling_ids


FORMAT = Log(
    "Codex CLI", _score_fit, lambda record: [("", _parse_line(record))], _read_runs, _is_subagent, _RolloutLine([GAP])
)

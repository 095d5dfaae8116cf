"""Reader for Claude Code session logs. Inlines the logs of subagents."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from trajectories.formats.base import FormatError, Log, ReaderOutput, ReadLimits, RecordOrigin
from trajectories.formats.call_ids import CallIdResolver, is_random_id
from trajectories.formats.cleaning import get_element_text
from trajectories.formats.events import (
    GAP,
    Event,
    MessageEvent,
    ToolCallEvent,
    ToolResultEvent,
    build_call_event,
)
from trajectories.formats.messages import parse_message
from trajectories.formats.parts import get_result_text
from trajectories.formats.related_files import iter_related_records, read_first_record
from trajectories.formats.sessions import UserRequest, get_repository_name, split_session
from trajectories.formats.spelling import normalize_enum, normalize_record
from trajectories.formats.values import Json, as_dict, as_string, as_text, compute_digest, get_first, get_nested

_ID_FIELD_BY_SESSIONLESS_TYPE = {"summary": "leafUuid", "file-history-snapshot": "messageId"}
_GENERATED_PREFIXES = (
    "[Request interrupted by user",
    "Caveat: The messages below",
    "This session is being continued from",
)
_DIALOGUE_ROLES = ("user", "assistant")
_AUTOMATED_ORIGINS = {"task-notification", "coordinator", "peer", "auto-continuation"}
_USER_COMMAND_ID = "typed"  # Placeholder call id for a shell command that the user ran.
_SAFE_NAME = re.compile(r"[\w-]{1,100}")


class _SessionLine(Struct):
    id: str
    events: list[Event]
    cwd: str
    sidechain: bool
    # True if the user submitted the prompt during the agent's turn.
    queued: bool
    # The id of the subagent that produced this line's tool result.
    agent_id: str
    message_id: str = ""


_GAP_LINE = _SessionLine("", [GAP], "", sidechain=False, queued=False, agent_id="")


def _score_fit(record: Json) -> int:
    kind = normalize_enum(record.get("type"))
    if not kind or "messages" in record:
        return 0
    has_session = "sessionId" in record or "parentUuid" in record or ("session_id" in record and "message" in record)
    return 65 if has_session or _ID_FIELD_BY_SESSIONLESS_TYPE.get(kind) in record else 0


def _parse_events(record: Json) -> list[Event]:
    kind, attachment = record.get("type"), as_dict(record.get("attachment"))
    message = record.get("message")
    role = kind if kind in _DIALOGUE_ROLES else normalize_enum(get_nested(message, "role"))
    if role in _DIALOGUE_ROLES and isinstance(message, dict):
        if message.get("model") == "<synthetic>" or record.get("isApiErrorMessage"):
            return []
        return parse_message({**message, "role": role})
    if kind == "tool_use":
        return [build_call_event(record.get("name"), record.get("input"))]
    if kind == "tool_result":
        return [ToolResultEvent(get_result_text(record.get("output")), tool=as_string(record.get("name")))]
    if attachment.get("type") == "queued_command" and attachment.get("commandMode") == "prompt":
        return [MessageEvent("user", get_result_text(attachment.get("prompt")))]
    # A hook may have injected a note.
    return [MessageEvent("system", as_text(get_first(attachment, "content", "stdout") or record.get("content")))]


def _parse_user_turn(text: str, *, from_user: bool) -> list[Event]:
    if text.startswith("<bash-input>"):
        arguments = {"command": get_element_text(text, "bash-input")}
        return [build_call_event("bash", arguments, _USER_COMMAND_ID, by_user=True)]
    if text.startswith(("<bash-stdout>", "<bash-stderr>")):
        output = get_element_text(text, "bash-stdout") + get_element_text(text, "bash-stderr")
        return [ToolResultEvent(output, _USER_COMMAND_ID)]
    if not from_user or text.startswith(_GENERATED_PREFIXES):
        return [MessageEvent("system", text)]
    if text.startswith("<command-") and (command := get_element_text(text, "command-name")):
        command_line = f"/{command.lstrip('/')} {get_element_text(text, 'command-args')}".strip()
        return [MessageEvent("system", text), MessageEvent("user", command_line)]
    return [MessageEvent("user", text)]


def _parse_line(record: Json) -> _SessionLine:
    record = normalize_record(record)
    is_automated = as_string(get_nested(record, "origin", "kind")) in _AUTOMATED_ORIGINS
    from_user = not (is_automated or record.get("isMeta") or record.get("isCompactSummary"))
    events: list[Event] = []
    for event in _parse_events(record):
        if isinstance(event, MessageEvent) and event.role == "user":
            events += _parse_user_turn(event.text.strip(), from_user=from_user)
        else:
            events.append(event)
    return _SessionLine(
        id=as_string(record.get("uuid")),
        events=events,
        cwd=as_string(record.get("cwd")),
        sidechain=bool(record.get("isSidechain") or record.get("parent_tool_use_id")),
        queued=record.get("type") == "attachment",
        agent_id=as_string(get_nested(record, "toolUseResult", "agentId")),
        message_id=as_string(get_nested(record, "message", "id")),
    )


def _find_repeated_calls(lines: list[_SessionLine]) -> set[int]:
    """Return the `id()` of each call event that copies an earlier one. A new call may reuse an id, and has a result."""
    repeated_calls: set[int] = set()
    message_id_by_digest: dict[str, str] = {}
    pending_digests: dict[str, set[str]] = {}
    possibly_new_calls: dict[str, int] = {}
    for message_id, event in ((line.message_id, event) for line in lines for event in line.events):
        if isinstance(event, ToolResultEvent):
            pending_digests.pop(event.id, None)
            repeated_calls.discard(possibly_new_calls.pop(event.id, 0))
        elif isinstance(event, ToolCallEvent) and event.id not in ("", _USER_COMMAND_ID):
            digest = compute_digest(event)
            if digest in pending_digests.get(event.id, ()):
                repeated_calls.add(id(event))
                continue
            possibly_new_calls.pop(event.id, None)
            if (earlier_message_id := message_id_by_digest.get(digest)) is not None:
                repeated_calls.add(id(event))
                if earlier_message_id != message_id or not (message_id or is_random_id(event.id, event.tool)):
                    possibly_new_calls[event.id] = id(event)
            message_id_by_digest[digest] = message_id
            pending_digests.setdefault(event.id, set()).add(digest)
    return repeated_calls


def _deduplicate_lines(lines: Iterable[_SessionLine]) -> list[_SessionLine]:
    """Drop duplicates: resume and compaction rewrite earlier lines, and a streamed message may repeat its calls."""
    lines_by_key: dict[object, _SessionLine] = {}
    for index, line in enumerate(lines):
        # The key includes the content because some log converters give many lines the same id.
        lines_by_key.setdefault((line.id, compute_digest(line.events)) if line.id else index, line)
    repeated_calls = _find_repeated_calls(distinct_lines := list(lines_by_key.values()))
    return [
        replace(line, events=[event for event in line.events if id(event) not in repeated_calls])
        for line in distinct_lines
    ]


class _SubagentLogs:
    """The subagent logs of a session: in a directory named after it, or next to its log in older versions."""

    def __init__(self, origin: RecordOrigin) -> None:
        self.origin = origin
        self.errors: list[FormatError] = []
        self.inlined_files: set[Path] = set()
        self.files = sorted(origin.path.with_suffix("").glob("subagents/**/agent-*.jsonl")) if origin.path else []
        self.by_id = {file.stem.removeprefix("agent-"): file for file in self.files}
        # An interrupted or running subagent has no result with its id, so it is looked up by its prompt.
        prompts = (get_nested(read_first_record(file, origin.limits), "message", "content") for file in self.files)
        self.by_prompt = {get_result_text(prompt): file for prompt, file in zip(prompts, self.files, strict=True)}

    def _find_log(self, call: ToolCallEvent, agent_id: str) -> Path | None:
        if not (self.origin.path and _SAFE_NAME.fullmatch(agent_id)):
            return self.by_prompt.get(as_string(call.args.get("prompt"))) if call.args.get("prompt") else None
        return self.by_id.get(agent_id, self.origin.path.with_name(f"agent-{agent_id}.jsonl"))

    def iter_inlined_events(self, lines: list[_SessionLine]) -> Iterator[tuple[_SessionLine, Event]]:
        """Yield (line, event) pairs. A subagent's calls follow the call that started the subagent."""
        resolver, unique_ids, agent_ids = CallIdResolver(), {}, {}
        for line in lines:
            for event in line.events:
                if isinstance(event, ToolCallEvent):
                    unique_ids[id(event)] = resolver.add_call(event)
                elif isinstance(event, ToolResultEvent):
                    agent_ids[resolver.resolve_id(event.id, is_result=True)] = line.agent_id
        for line in lines:
            for event in line.events:
                yield line, event
                if not isinstance(event, ToolCallEvent):
                    continue
                file = self._find_log(event, agent_ids.get(unique_ids[id(event)], ""))
                if file and file not in self.inlined_files and file.is_file():
                    self.inlined_files.add(file)
                    yield from self._iter_subagent_events(file)

    def _iter_subagent_events(self, file: Path) -> Iterator[tuple[_SessionLine, Event]]:
        error_count = len(self.errors)
        lines = map(_parse_line, iter_related_records(file, self.origin.limits, self.errors))
        for line, event in self.iter_inlined_events(_deduplicate_lines(lines)):
            if not isinstance(event, MessageEvent):
                yield line, event
        if len(self.errors) > error_count:
            yield _GAP_LINE, GAP


def _extract_requests(events: Iterable[tuple[_SessionLine, Event]]) -> list[Event | UserRequest]:
    entries: list[Event | UserRequest] = []
    has_main_thread = after_clear = False
    pending_command: UserRequest | None = None
    for line, event in events:
        is_dialogue = isinstance(event, MessageEvent) and event.role != "system"
        if is_dialogue and not line.sidechain:
            has_main_thread = True
        elif is_dialogue and has_main_thread:
            continue
        if isinstance(event, MessageEvent) and event.role == "user":
            request = UserRequest(event.text, line.id)
            if after_clear:
                request.is_follow_up = False
            elif line.queued:
                request.is_follow_up = True
            if event.text.startswith("/"):
                # A slash command is a request only if the model responds to it.
                pending_command = request
                after_clear = after_clear or event.text == "/clear"
            else:
                entries.append(request)
                pending_command, after_clear = None, False
            continue
        if pending_command and (is_dialogue or isinstance(event, ToolCallEvent)):
            if pending_command.text not in ("/clear", "/compact"):
                entries.append(pending_command)
            pending_command, after_clear = None, False
        entries.append(event)
    return entries


def _read_runs(lines: list[_SessionLine], origin: RecordOrigin) -> ReaderOutput:
    subagents = _SubagentLogs(origin)
    scope = get_repository_name(next((line.cwd for line in lines if line.cwd), ""))
    events = subagents.iter_inlined_events(_deduplicate_lines(lines))
    yield from split_session("claude-code", _extract_requests(events), scope)
    yield from subagents.errors


def _is_subagent(record: Json, path: Path, limits: ReadLimits) -> bool:
    session_id = as_string(record.get("sessionId"))
    parent_logs = [
        directory.parent.with_name(f"{directory.parent.name}.jsonl")
        for directory in path.parents
        if directory.name == "subagents" and directory.parent.name
    ]
    if path.name.startswith("agent-") and _SAFE_NAME.fullmatch(session_id):
        parent_logs.append(path.with_name(f"{session_id}.jsonl"))
    is_warmup = record.get("isSidechain") is True and get_nested(record, "message", "content") == "Warmup"
    return is_warmup or any(parent_log.is_file() for parent_log in parent_logs)


FORMAT = Log("Claude Code", _score_fit, lambda record: [("", _parse_line(record))], _read_runs, _is_subagent, _GAP_LINE)

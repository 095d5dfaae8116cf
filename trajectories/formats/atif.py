"""Reader for Harbor's Agent Trajectory Interchange Format (ATIF). Inlines continuations and subagents."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from trajectories.formats.base import Document, FormatError, ReaderOutput, ReadLimits, RecordOrigin
from trajectories.formats.events import Event, MessageEvent, ToolCallEvent, ToolResultEvent, build_call_event
from trajectories.formats.messages import parse_tool_definitions
from trajectories.formats.parts import get_result_text, has_error_flag, parse_tool_call
from trajectories.formats.related_files import iter_related_records, read_first_record
from trajectories.formats.scores import build_graded_outcome
from trajectories.formats.spelling import normalize_keys, normalize_record
from trajectories.formats.transcript import build_run
from trajectories.formats.values import (
    Json,
    as_dict,
    as_dicts,
    as_string,
    build_type_error,
    compute_digest,
    decode_embedded_json,
    get_first,
    get_nested,
)
from trajectories.run import Outcome

_CONTINUATION_ID = re.compile(r"(.*?)(?:-cont-(\d{1,6}))?", re.DOTALL)


class _DirectoryIndex(Struct):
    by_session: dict[str, Path] = {}
    # File names and session ids that another trajectory in the directory references.
    referenced_names: set[str] = set()


def _score_fit(record: Json) -> int:
    return 90 if as_string(record.get("schema_version")).upper().startswith("ATIF") else 0


def _get_results(step: Json) -> list[Json]:
    observation = normalize_keys(as_dict(step.get("observation")))
    return list(map(normalize_keys, as_dicts(observation.get("results"))))


def _normalize_step(step: Json) -> Json:
    step = normalize_record(step)
    source = as_string(step.get("source"))
    if source in ("agent", "assistant") or (step.get("tool_calls") and source != "user"):
        return {**step, "source": "agent"}
    if source not in ("user", "system") and step.get("message"):
        raise FormatError(f"a step's source must be user, agent or system, not {source[:40]!r}")
    return step


def _get_subagent_references(step: Json) -> list[Json]:
    return [reference for result in _get_results(step) for reference in as_dicts(result.get("subagent_trajectory_ref"))]


def _get_continuation_references(trajectory: Json) -> list[Json]:
    path = trajectory.get("continued_trajectory_ref")
    match = _CONTINUATION_ID.fullmatch(as_string(trajectory.get("session_id")))
    if not (path and match):
        return []
    return [{"trajectory_path": path, "session_id": f"{match[1]}-cont-{int(match[2] or 0) + 1}"}]


def _get_file_name(reference: Json) -> str:
    """Return the base name of `trajectory_path`, so that a trace cannot reference a file outside its directory."""
    return re.split(r"[/\\]", as_string(reference.get("trajectory_path")))[-1]


@lru_cache(maxsize=8)
def _build_directory_index(directory: Path, mtime_ns: int, limits: ReadLimits) -> _DirectoryIndex:
    """Index the ATIF files in `directory`. `mtime_ns` only invalidates the cache."""
    index = _DirectoryIndex()
    for file in sorted(directory.glob("*.json")):
        if _score_fit(trajectory := read_first_record(file, limits)):
            session_id = as_string(trajectory.get("session_id"))
            index.by_session[session_id] = file
            steps = as_dicts(trajectory.get("steps"))
            references = [reference for step in steps for reference in _get_subagent_references(step)]
            for reference in references + _get_continuation_references(trajectory):
                names = {_get_file_name(reference), as_string(reference.get("session_id"))}
                index.referenced_names |= names - {"", session_id, file.name}
    return index


def _get_directory_index(path: Path, limits: ReadLimits) -> _DirectoryIndex:
    return _build_directory_index(path.parent, path.parent.stat().st_mtime_ns, limits)


def _parse_terminus_commands(message: str) -> list[ToolCallEvent]:
    """Parse the model's raw JSON response, which Terminus can log instead of tool calls."""
    response = as_dict(decode_embedded_json(message.strip().removeprefix("```json").removesuffix("```")))
    calls = [
        build_call_event("bash_command", command)
        for command in as_dicts(response.get("commands"))
        if "keystrokes" in command
    ]
    if response.get("task_complete") is True:
        calls.append(build_call_event("mark_task_complete", {}))
    return calls


def _iter_agent_events(step: Json, id_prefix: str) -> Iterator[Event]:
    message = get_result_text(step.get("message"))
    native_calls = [parse_tool_call(call) for call in as_dicts(step.get("tool_calls"))]
    calls = native_calls or _parse_terminus_commands(message)
    if native_calls or not calls:
        yield MessageEvent("assistant", message)
    call_ids = [f"{id_prefix} {index}" for index in range(len(calls))]
    yield from (ToolCallEvent(call.tool, call.args, call_id) for call, call_id in zip(calls, call_ids, strict=True))
    ids_by_source_id: dict[str, list[str]] = {}
    for call, call_id in reversed(list(zip(calls, call_ids, strict=True))):
        ids_by_source_id.setdefault(call.id, []).append(call_id)
    ids_by_source_id.pop("", None)
    results = _get_results(step)
    if len(results) == 1 and not results[0].get("source_call_id"):
        yield from (ToolResultEvent("", call_id) for call_id in call_ids[:-1])
    last_id = call_ids[-1] if call_ids else id_prefix
    for index, result in enumerate(results):
        # Without `source_call_id`, pair by index. If the counts differ, one terminal capture covers all the calls.
        fallback_id = call_ids[index] if len(results) == len(call_ids) else last_id
        matching_ids = ids_by_source_id.get(as_string(result.get("source_call_id")), [fallback_id])
        call_id = matching_ids.pop() if len(matching_ids) > 1 else matching_ids[0]
        is_error = has_error_flag(as_dict(result.get("extra")))
        yield ToolResultEvent(get_result_text(result.get("content")), call_id, error=is_error)


class _AtifReader:
    def __init__(self, origin: RecordOrigin) -> None:
        self.origin = origin
        self.errors: list[FormatError] = []
        self.opened_paths = {origin.path}
        self.step_count = 0

    def _resolve_reference(self, reference: Json, embedded_trajectories: dict[str, Json]) -> Json:
        if trajectory := embedded_trajectories.pop(as_string(reference.get("trajectory_id")), None):
            return trajectory
        if (path := self.origin.path) is None or not (name := _get_file_name(reference)):
            return {}
        file: Path | None = path.parent / name
        if not os.path.isfile(path.parent / name):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            file = _get_directory_index(path, self.origin.limits).by_session.get(as_string(reference.get("session_id")))
        if file is None or file in self.opened_paths:
            return {}
        self.opened_paths.add(file)
        return next(iter_related_records(file, self.origin.limits, self.errors), {})

    def iter_events(self, trajectory: Json, *, nested: bool = False) -> Iterator[Event]:
        subagents = as_dicts(trajectory.get("subagent_trajectories"))
        embedded = {as_string(subagent.get("trajectory_id")): subagent for subagent in subagents}
        has_request, after_handoff = nested, False
        for step in map(_normalize_step, as_dicts(trajectory.get("steps"))):
            self.step_count += 1
            is_copied, source = step.get("is_copied_context"), step.get("source")
            if source == "agent":
                is_repeated = is_copied and (nested or not _get_results(step))
                if not is_repeated:
                    yield from _iter_agent_events(step, f"step {self.step_count}")
            else:
                # After a summarization, the harness writes messages with source "user".
                from_harness = has_request and (is_copied or after_handoff)
                from_user = source == "user" and not from_harness
                yield MessageEvent("user" if from_user else "system", get_result_text(step.get("message")))
                has_request = has_request or from_user
            after_handoff = source == "system" and bool(_get_subagent_references(step))
            for reference in _get_subagent_references(step):
                events = self.iter_events(self._resolve_reference(reference, embedded), nested=True)
                yield from (event for event in events if not isinstance(event, MessageEvent) and event.id)
        for reference in _get_continuation_references(trajectory):
            yield from self.iter_events(self._resolve_reference(reference, embedded), nested=True)


def _read_outcome(origin: RecordOrigin) -> Outcome | None:
    """Read the trial's rewards from result.json, a sibling of the `agent` directory."""
    if origin.path is None or origin.path.parent.name != "agent":
        return None
    result = read_first_record(origin.path.parent.with_name("result.json"), origin.limits)
    return build_graded_outcome("harbor", as_dict(get_nested(result, "verifier_result", "rewards")))


def _read_runs(trajectory: Json, origin: RecordOrigin) -> ReaderOutput:
    if not isinstance(steps := trajectory.get("steps"), list):
        raise build_type_error("steps", "a list", steps)
    reader = _AtifReader(origin)
    name = as_string(get_first(trajectory, "session_id", "trajectory_id"))
    attempt_digest = compute_digest(
        trajectory.get("trajectory_id"), get_nested(trajectory, "agent", "model_name"), steps[:1]
    )
    events = list(reader.iter_events(trajectory))
    yield build_run(
        "atif",
        events,
        has_derived_id=True,
        is_damaged=bool(reader.errors),
        keep_unmatched_results=False,
        id=f"{name[:100]}-{attempt_digest}" if name else "",
        tools=parse_tool_definitions(get_nested(trajectory, "agent", "tool_definitions")),
        outcome=_read_outcome(origin),
    )
    yield from reader.errors


def _is_referenced(record: Json, path: Path, limits: ReadLimits) -> bool:
    names = (path.name, as_string(record.get("session_id")))
    return not _get_directory_index(path, limits).referenced_names.isdisjoint(names)


FORMAT = Document("Harbor ATIF", _score_fit, _read_runs, _is_referenced)

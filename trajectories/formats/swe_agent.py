"""Reader for SWE-agent .traj files."""

from collections.abc import Iterator

from trajectories.formats.base import Document, ReaderOutput, RecordOrigin
from trajectories.formats.events import Event, MessageEvent, ToolResultEvent, build_call_event
from trajectories.formats.parts import get_result_text, parse_tool_call
from trajectories.formats.sessions import get_repository_name
from trajectories.formats.spelling import normalize_keys, normalize_record
from trajectories.formats.transcript import build_run
from trajectories.formats.values import (
    Json,
    as_dict,
    as_dicts,
    as_string,
    compute_digest,
    decode_embedded_json,
    get_nested,
)


def _score_fit(record: Json) -> int:
    return 80 if isinstance(record.get("trajectory"), list) and ("history" in record or "environment" in record) else 0


def _iter_events(steps: list[Json], history: list[Json]) -> Iterator[Event]:
    """`history` has the request and the model's original tool calls. `steps` has the untruncated results."""
    for message in history:
        if message.get("role") == "assistant":
            break
        text = get_result_text(message.get("content"))
        yield MessageEvent("user" if message.get("role") == "user" else "system", text)
    calls_by_action = {
        as_string(message.get("action")).strip(): as_dicts(message.get("tool_calls")) for message in history
    }
    for step in steps:
        yield MessageEvent("assistant", as_string(step.get("thought")))
        if action := as_string(step.get("action")).strip():
            calls = as_dicts(step.get("tool_calls")) or calls_by_action.get(action)
            yield parse_tool_call(calls[0]) if calls else build_call_event("bash", {"command": action})
            yield ToolResultEvent(get_result_text(step.get("observation")))


def _get_scope(record: Json, steps: list[Json]) -> str:
    config = as_dict(decode_embedded_json(record.get("replay_config")))
    image = as_string(get_nested(config, "env", "deployment", "image"))
    if "_1776_" in image:  # SWE-bench names an image OWNER_1776_REPOSITORY-NUMBER, and checks out into /testbed.
        return image.partition("_1776_")[2].rpartition("-")[0]
    working_directory = get_nested(decode_embedded_json(steps[0].get("state")), "working_dir") if steps else ""
    location = as_string(get_nested(config, "env", "repo", "github_url") or working_directory)
    return get_repository_name(location).rpartition("__")[2]


def _read_runs(record: Json, origin: RecordOrigin) -> ReaderOutput:
    steps = list(map(normalize_keys, as_dicts(record["trajectory"])))
    history = [normalize_record(message) for message in as_dicts(record.get("history")) if not message.get("is_demo")]
    # The file has no attempt id. The duration of the first step distinguishes attempts.
    first_duration = steps and steps[0].get("execution_time")
    run_id = f"swe-agent-{compute_digest(first_duration, steps[0].get('response'))}" if first_duration else ""
    yield build_run(
        "swe-agent", list(_iter_events(steps, history)), id=run_id, has_derived_id=True, scope=_get_scope(record, steps)
    )


FORMAT = Document("SWE-agent", _score_fit, _read_runs)

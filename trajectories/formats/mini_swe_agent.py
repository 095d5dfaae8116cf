"""Reader for mini-swe-agent .traj.json files. Its oldest versions write a list, which `message_list` reads."""

from trajectories.formats.base import Document, ReaderOutput, RecordOrigin
from trajectories.formats.events import Event, MessageEvent
from trajectories.formats.payloads import parse_response
from trajectories.formats.spelling import normalize_record
from trajectories.formats.transcript import build_run
from trajectories.formats.values import Json, as_dicts, as_string, compute_digest, get_nested


def _score_fit(record: Json) -> int:
    return 90 if as_string(record.get("trajectory_format")).startswith("mini-swe-agent") else 0


def _parse_events(message: Json) -> list[Event]:
    if get_nested(message, "extra", "interrupt_type") == "FormatError":
        return []
    if message.get("role") == "exit":  # Contains the submission, a copy of the last command's output.
        return [MessageEvent("system", as_string(message.get("content")))]
    return parse_response(message)


def _read_runs(record: Json, origin: RecordOrigin) -> ReaderOutput:
    messages = list(map(normalize_record, as_dicts(record.get("messages"))))
    attempt_keys = (
        get_nested(message, "extra", "timestamp") or get_nested(message, "extra", "response", "id")
        for message in messages
    )
    attempt_key, instance_id = next(filter(None, attempt_keys), None), as_string(record.get("instance_id"))
    yield build_run(
        "mini-swe-agent",
        [event for message in messages for event in _parse_events(message)],
        id=f"mini-swe-agent-{compute_digest(attempt_key, instance_id)}" if attempt_key else "",
        has_derived_id=True,
        # `instance_id` has the form OWNER__REPOSITORY-NUMBER.
        scope=instance_id.partition("__")[2].rpartition("-")[0],
    )


FORMAT = Document("mini-swe-agent", _score_fit, _read_runs)

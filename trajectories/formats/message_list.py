"""Reader for messages without an envelope, as a JSON list or JSON Lines."""

from typing import Any

from trajectories.formats.base import Log, ReaderOutput, RecordOrigin
from trajectories.formats.events import Event
from trajectories.formats.messages import check_message_count, detect_dialect, is_message, parse_message
from trajectories.formats.transcript import build_run
from trajectories.formats.values import Json


def _parse_entries(message: Json) -> list[tuple[str, Any]]:
    return [("", (message, parse_message(message)))]


def _read_runs(entries: list[tuple[Json, list[Event]]], origin: RecordOrigin) -> ReaderOutput:
    check_message_count(entries, origin.limits)
    events = [event for _, message_events in entries for event in message_events]
    yield build_run(detect_dialect([message for message, _ in entries]), events)


FORMAT = Log(
    "OpenAI, Anthropic, Gemini and LangChain messages",
    lambda record: 20 if is_message(record) else 0,
    _parse_entries,
    _read_runs,
)

"""Reader for the API's envelope: a message list with optional fields that describe the run."""

from typing import Any

from msgspec import Struct

from trajectories.formats.base import Document, ReaderOutput, RecordOrigin
from trajectories.formats.envelope_fields import parse_fields
from trajectories.formats.events import MessageEvent
from trajectories.formats.messages import check_message_count, conversation, detect_dialect, parse_tool_definitions
from trajectories.formats.transcript import build_run
from trajectories.formats.values import Json, as_string, as_text, convert_record


class _Conversation(Struct):
    messages: list[Any]
    # Anthropic requests have the system prompt, which may contain a note, outside `messages`.
    system: Any = None


def _read_runs(record: Json, origin: RecordOrigin) -> ReaderOutput:
    body, fields = convert_record(record, _Conversation), parse_fields(record, strict=True)
    check_message_count(body.messages, origin.limits)
    yield build_run(
        detect_dialect(body.messages),
        [MessageEvent("system", as_text(body.system)), *conversation(body.messages)],
        id=as_string(fields.id),
        task=fields.task or "",
        observation=as_text(fields.observation),
        tools=parse_tool_definitions(fields.tools),
        outcome=fields.get_outcome(),
        recall=fields.recall or "",
        scope=fields.scope or "",
        subject=as_string(fields.subject),
        metadata=fields.metadata or {},
    )


FORMAT = Document("the envelope", lambda record: 30 if "messages" in record else 0, _read_runs)

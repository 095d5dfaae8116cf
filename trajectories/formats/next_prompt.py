"""Decides whether a new Claude Code prompt starts a run, with the same reader that later ingests the log."""

import msgspec

from trajectories.formats import ReadLimits, TooLargeError
from trajectories.formats.base import RecordOrigin
from trajectories.formats.reading import read_records
from trajectories.formats.records import iter_body_records
from trajectories.run import Message, Run

_PLACEHOLDER_REPLY = Message("assistant", "(the reply to come)")


def detect_new_run(prompt: str, *, cwd: str, log: str, limits: ReadLimits) -> Run | None:
    """Return the run that `prompt` starts after `log`, or None for a follow-up or an automated prompt."""
    turns = [("user", prompt), (_PLACEHOLDER_REPLY.role, _PLACEHOLDER_REPLY.text)]
    records = [{"type": role, "sessionId": "", "cwd": cwd, "message": {"content": text}} for role, text in turns]
    body = f"{log}\n".encode() + msgspec.json.Encoder().encode_lines(records)
    results = list(read_records(iter_body_records(body, limits), RecordOrigin(limits)))
    if not (runs := [result for result in results if isinstance(result, Run)]):
        if size_error := next((result for result in results if isinstance(result, TooLargeError)), None):
            raise size_error
        return None
    first_step, *middle_steps, last_step = runs[-1].steps
    if last_step != _PLACEHOLDER_REPLY or not isinstance(first_step, Message):
        return None
    # `log` may already contain `prompt`, and an interrupted prompt is often resubmitted.
    if any(step != first_step for step in middle_steps):
        return None
    runs[-1].task = first_step.text
    return runs[-1]

"""Claude Code hooks: recall a note for each new task, and submit the transcript when the session ends.

The server's transcript parser decides whether a prompt starts a task and what its scope is, so that a recall is
consistent with the run that is later parsed from the same transcript.
"""

import json
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from trodden_client.api import Api
from trodden_client.transport import InvalidKeyError

# The handled events, each with the factor that is applied to the request timeout.
TIMEOUT_MULTIPLIERS = {"UserPromptSubmit": 1, "SessionEnd": 4}
# The first lines identify the repository. The last ones show whether a prompt is a follow-up.
_HEAD_LINES = 20
_TAIL_BYTES = 512 * 2**10


def run_hook(server: str, timeout: float) -> None:
    """Handles one event from standard input. No error blocks the user's prompt."""
    try:
        output = _handle_event(json.loads(sys.stdin.buffer.read()), server, timeout)
    except InvalidKeyError as error:
        # This error is not transient, so it is shown to the user.
        output = {"systemMessage": f"Trodden is off. {error}"}
    except Exception as error:
        print(f"Trodden: {error}", file=sys.stderr)
        return
    if output:
        print(json.dumps(output))


def _handle_event(event: dict[str, Any], server: str, timeout: float) -> dict[str, Any] | None:
    event_name = event.get("hook_event_name")
    if event_name not in TIMEOUT_MULTIPLIERS:
        return None
    api = Api(server, timeout=TIMEOUT_MULTIPLIERS[event_name] * timeout)
    lines = _read_lines(Path(event.get("transcript_path") or "").expanduser())
    if event_name == "SessionEnd":
        if transcript := _join_valid_records(lines):
            api.submit_trace(transcript).wait()
        return None
    log = _join_valid_records(_select_excerpt(lines)).decode(errors="replace")
    recall = api.recall_for_prompt(prompt=event["prompt"], cwd=event.get("cwd", ""), log=log).wait()
    if not recall.text:
        print(f"Trodden: no note ({recall.reason}). {recall.detail}", file=sys.stderr)
        return None
    return {"hookSpecificOutput": {"hookEventName": event_name, "additionalContext": recall.text}}


def _read_lines(transcript: Path) -> Iterator[bytes]:
    # The file does not exist until the first prompt has been accepted.
    if transcript.is_file():
        with transcript.open("rb") as file:
            yield from file


def _select_excerpt(lines: Iterator[bytes]) -> list[bytes]:
    """The first and last messages and calls, without the tool results that make up most of a transcript."""
    turns = (line for line in lines if b'"message":' in line or b'"queued_command"' in line)
    messages = (line for line in turns if b'"tool_use_id":' not in line)
    head, tail_bytes = list(islice(messages, _HEAD_LINES)), 0
    tail: deque[bytes] = deque()
    for line in messages:
        tail.append(line)
        tail_bytes += len(line)
        while tail_bytes > _TAIL_BYTES and len(tail) > 1:
            tail_bytes -= len(tail.popleft())
    return [*head, *tail]


def _join_valid_records(lines: Iterable[bytes]) -> bytes:
    """Drops invalid JSON lines: the last may be partly written, and the server would reject the whole body."""
    return b"".join(line.strip() + b"\n" for line in lines if _is_json(line))


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True

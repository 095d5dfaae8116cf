"""One method per HTTP API endpoint. Waiting for a response raises TroddenError if the request fails."""

import os
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from trodden_client.responses import BankSummary, Check, Outcome, Recall, SubmitResponse
from trodden_client.transport import PendingResponse, send_request

DEFAULT_TIMEOUT = 2.0


def resolve_server_url(url_option: str | None = None) -> str:
    url = (url_option or os.environ.get("TRODDEN_URL", "")).strip() or "http://127.0.0.1:8000"
    return url.rstrip("/").removesuffix("/api/v1")


class Api:
    """`url` and `key` default to TRODDEN_URL and TRODDEN_KEY. `timeout` is in seconds, for a whole request."""

    def __init__(self, url: str | None = None, key: str | None = None, *, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.url = resolve_server_url(url)
        self.timeout = timeout
        self._key = (os.environ.get("TRODDEN_KEY", "") if key is None else key).strip()

    def bank(self) -> PendingResponse[BankSummary]:
        return self._send_request("bank", None, BankSummary)

    def recall(self, **query: Any) -> PendingResponse[Recall]:
        return self._send_request("recall", _omit_empty(query), Recall)

    def recall_for_prompt(self, *, prompt: str, cwd: str, log: str) -> PendingResponse[Recall]:
        """Recalls for a Claude Code `prompt`. `log` holds the preceding lines of the transcript."""
        return self._send_request("recall/claude-code", {"prompt": prompt, "cwd": cwd, "log": log}, Recall)

    def check(
        self, recall_id: str, messages: Sequence[Any], tool: str | None = None, args: Mapping[str, Any] | None = None
    ) -> PendingResponse[Check]:
        """Checks a call of `tool`. Without `tool`, checks whether the run may finish."""
        call = None if tool is None else {"tool": tool, "args": dict(args or {})}
        body = _omit_empty({"call": call, "messages": list(messages)})
        return self._send_request(f"recalls/{quote(recall_id, safe='')}/check", body, Check)

    def report(self, recall_id: str, outcome: Outcome) -> PendingResponse[object]:
        return self._send_request(f"recalls/{quote(recall_id, safe='')}/outcome", outcome, object)

    def submit(self, messages: Sequence[Any], **envelope: Any) -> PendingResponse[SubmitResponse]:
        return self._send_request("trajectories", {"messages": list(messages), **_omit_empty(envelope)}, SubmitResponse)

    def submit_trace(self, trace: bytes) -> PendingResponse[SubmitResponse]:
        """Submits `trace`, in any format that the server supports."""
        return self._send_request("trajectories", trace, SubmitResponse)

    def _send_request[T](self, path: str, body: object, response_type: type[T]) -> PendingResponse[T]:
        return send_request(f"{self.url}/api/v1/{path}", self._key, body, response_type, self.timeout)


def _omit_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None and value != ""}

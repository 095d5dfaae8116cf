"""A task as a context manager: it recalls on entry, checks calls inside the block, and submits the run on exit.

Server errors are logged and never raised, so that the agent continues.
"""

import logging
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack

from trodden_client.api import DEFAULT_TIMEOUT, Api
from trodden_client.responses import Check, Outcome, Recall, Stored, SubmitResponse
from trodden_client.transport import PendingResponse, ServerUnavailableError, TroddenError

logger = logging.getLogger("trodden")

DEFAULT_PAUSE = 10.0


class TaskOptions(TypedDict, total=False):
    # The agent's own mutable list. It is read at each check and on exit.
    messages: list[Any]
    observation: str
    tools: Sequence[Any]
    scope: str
    max_tokens: int
    id: str
    subject: str
    metadata: Mapping[str, Any]


class _BaseClient:
    """After a ServerUnavailableError, recalls and checks are skipped for `pause` seconds. Runs are still sent."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        pause: float = DEFAULT_PAUSE,
    ) -> None:
        self.api = Api(url, key, timeout=timeout)
        self._pause = pause
        self._paused_until = 0.0

    def _send_unless_paused[T](self, send: Callable[[], PendingResponse[T]]) -> PendingResponse[T]:
        if time.monotonic() < self._paused_until:
            return PendingResponse.from_result(
                TroddenError(f"Request skipped: the server was unavailable within the last {self._pause:g} s.")
            )
        return send()

    def _handle_error(self, consequence: str, error: TroddenError) -> None:
        logger.warning("Trodden: %s. %s", consequence, error)
        if isinstance(error, ServerUnavailableError):
            self._paused_until = time.monotonic() + self._pause


class _BaseTask:
    def __init__(self, client: _BaseClient, text: str, details: TaskOptions) -> None:
        self.text = text
        self.id = details.get("id") or uuid.uuid4().hex
        self.messages: list[Any] = details.get("messages", [])
        self.recall = Recall("", "not_asked")
        self.outcome: Outcome | None = None
        # None until the server confirms that it stored the run.
        self.stored: Stored | None = None
        self._client = client
        self._details: Mapping[str, Any] = details

    @property
    def note(self) -> str:
        """Text for a prompt. If there is no note it is empty, and `recall.reason` gives the reason."""
        return self.recall.text

    def report(self, success: bool, *, verifier: str = "", evidence: str = "") -> None:
        """Sets the run's outcome, which is sent when the `with` block exits."""
        if success not in (True, False):
            raise TypeError(f"success must be True or False, not {success!r}")
        self.outcome = Outcome(bool(success), verifier, evidence)

    def _get_request_fields(self, *names: str) -> dict[str, Any]:
        return {name: self._details.get(name) for name in ("observation", "tools", "scope", *names)}

    def _start_recall(self) -> PendingResponse[Recall]:
        def handle_error(error: TroddenError) -> Recall:
            self._client._handle_error("carrying on without a note", error)
            return Recall("", "unavailable", str(error))

        query = {"task": self.text} if self.text else {"messages": self.messages}
        query |= self._get_request_fields("max_tokens")
        return self._client._send_unless_paused(lambda: self._client.api.recall(**query)).otherwise(handle_error)

    def _finish_recall(self, recall: Recall) -> Self:
        if recall.id and not recall.note:
            logger.info("Trodden: no note (%s). %s", recall.reason, recall.detail)
        self.recall = recall
        return self

    def _start_check(self, tool: str | None, args: Mapping[str, Any] | None) -> PendingResponse[Check]:
        def handle_error(error: TroddenError) -> Check:
            self._client._handle_error(f"{tool or 'finishing'} goes unchecked", error)
            return Check(True, checked=False)

        def send_check() -> PendingResponse[Check]:
            return self._client.api.check(self.recall.id, self.messages, tool, args)

        if not self.recall.id:
            return PendingResponse.from_result(Check(True, checked=False))
        return self._client._send_unless_paused(send_check).otherwise(handle_error)

    def _start_submit(self, exception_type: type[BaseException] | None) -> PendingResponse[Any]:
        def handle_error(error: TroddenError) -> Any:
            self._client._handle_error(f"run {self.id} is not known to be stored", error)

        api, envelope = self._client.api, self._get_request_fields("subject", "metadata")
        if not self.messages:
            if not (self.outcome and self.recall.id):
                return PendingResponse.from_result(None)
            return api.report(self.recall.id, self.outcome).otherwise(handle_error)
        if exception_type:
            # Not recorded as a failure: an outage of the model provider must not count against the memory.
            envelope["metadata"] = {**(envelope["metadata"] or {}), "raised": exception_type.__name__}
        envelope |= {"id": self.id, "task": self.text, "recall": self.recall.id, "outcome": self.outcome}
        return api.submit(self.messages, **envelope).otherwise(handle_error)

    def _finish_submit(self, response: object) -> None:
        self.stored = next(iter(response.trajectories), None) if isinstance(response, SubmitResponse) else None


class Task(_BaseTask):
    def __enter__(self) -> Self:
        return self._finish_recall(self._start_recall().wait())

    def check(self, tool: str | None = None, args: Mapping[str, Any] | None = None) -> Check:
        """Checks whether a call of `tool` may proceed. Without `tool`, checks whether the run may finish."""
        return self._start_check(tool, args).wait()

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        self._finish_submit(self._start_submit(exception_type).wait())


class AsyncTask(_BaseTask):
    async def __aenter__(self) -> Self:
        return self._finish_recall(await self._start_recall())

    async def check(self, tool: str | None = None, args: Mapping[str, Any] | None = None) -> Check:
        """Checks whether a call of `tool` may proceed. Without `tool`, checks whether the run may finish."""
        return await self._start_check(tool, args)

    async def __aexit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        self._finish_submit(await self._start_submit(exception_type))


class Trodden(_BaseClient):
    def task(self, text: str = "", **details: Unpack[TaskOptions]) -> Task:
        """Creates a task for a `with` block. In a conversation, `messages` may replace `text`."""
        return Task(self, text, details)


class AsyncTrodden(_BaseClient):
    def task(self, text: str = "", **details: Unpack[TaskOptions]) -> AsyncTask:
        """Creates a task for an `async with` block. In a conversation, `messages` may replace `text`."""
        return AsyncTask(self, text, details)

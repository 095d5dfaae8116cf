"""Sends a request with a total deadline, for both blocking and async callers.

A socket timeout bounds each read, but not DNS resolution or a slowly streamed response. The request therefore runs
on its own thread, and the timeout applies to the caller's wait.
"""

import gzip
import json
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from functools import partial
from typing import Any
from urllib import request
from urllib.parse import urlsplit

import msgspec

# The socket timeout exceeds the caller's timeout by this much, so that a slow upload still completes.
_GRACE_SECONDS = 30
_MAX_RESPONSE_BYTES = 16 * 2**20
_MIN_COMPRESSED_BYTES = 16 * 2**10
_OVERLOAD_STATUSES = (429, 502, 503, 504)
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


class TroddenError(Exception):
    """`status` is the HTTP status, or None if there was no response."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ServerUnavailableError(TroddenError):
    """The server is unreachable, timed out or is overloaded."""


class InvalidKeyError(TroddenError):
    """The key is missing, unknown or revoked."""


def _raise_error(error: TroddenError) -> Any:
    raise error


class PendingResponse[T]:
    """The response to a request in flight. Call `wait()`, or await it."""

    def __init__(self, future: Future[T | TroddenError], timeout: float = 0) -> None:
        self._future = future
        self._timeout = timeout
        self._recover: Callable[[TroddenError], T] = _raise_error

    @classmethod
    def from_result(cls, result: T | TroddenError) -> PendingResponse[T]:
        future: Future[T | TroddenError] = Future()
        future.set_result(result)
        return cls(future)

    def otherwise(self, recover: Callable[[TroddenError], T]) -> PendingResponse[T]:
        """On failure, the result is `recover(error)` and nothing is raised."""
        self._recover = recover
        return self

    def wait(self) -> T:
        wait([self._future], self._timeout)
        return self._get_result()

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio  # Slow to import, and a hook never needs it.

        if not self._future.done():
            yield from asyncio.wait([asyncio.wrap_future(self._future)], timeout=self._timeout).__await__()
        return self._get_result()

    def _get_result(self) -> T:
        timeout_error = ServerUnavailableError(f"The server did not answer within {self._timeout:g} s.")
        result = self._future.result() if self._future.done() else timeout_error
        return self._recover(result) if isinstance(result, TroddenError) else result


def send_request[T](url: str, key: str, body: object, response_type: type[T], timeout: float) -> PendingResponse[T]:
    """Sends a GET if `body` is None. Otherwise POSTs bytes unchanged, and any other value as JSON."""
    if not (key.isascii() and key.isprintable() and key):
        return PendingResponse.from_result(
            InvalidKeyError("There is no usable key. Set TRODDEN_KEY to one made by the `key` command.")
        )
    future: Future[T | TroddenError] = Future()
    future.set_running_or_notify_cancel()
    try:
        # Encoded before the thread starts, because the caller may modify its messages afterwards.
        data = body if isinstance(body, bytes | None) else _encode_body(body)
        fetch = partial(_fetch_and_decode, url, key, data, response_type, timeout)
        threading.Thread(target=lambda: future.set_result(fetch()), name="trodden", daemon=True).start()
    except Exception as error:
        return PendingResponse.from_result(TroddenError(f"The request could not be made: {error}"))
    return PendingResponse(future, timeout)


def _encode_body(body: object) -> bytes:
    return json.dumps(body, default=_convert_to_builtins, ensure_ascii=False).encode(errors="replace")


def _convert_to_builtins(value: Any) -> Any:
    # The messages of the OpenAI, Anthropic, Gemini and LangChain libraries are all Pydantic models.
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_none=True)
    return msgspec.to_builtins(value, enc_hook=str)


def _fetch_and_decode[T](
    url: str, key: str, data: bytes | None, response_type: type[T], timeout: float
) -> T | TroddenError:
    try:
        status, content = _fetch_response(url, key, data, timeout)
    except Exception as error:
        return ServerUnavailableError(f"The server could not be reached: {getattr(error, 'reason', error)}")
    try:
        if 200 <= status < 300:
            return msgspec.json.decode(content, type=response_type)
        detail = msgspec.json.decode(content, type=_ProblemDetails).detail
    except ValueError, RecursionError:
        detail = "The body is not a Trodden API response; check the server URL."
    message = f"The server answered {status}. {detail}"
    if status == 401:
        return InvalidKeyError(message, status)
    if status in _OVERLOAD_STATUSES:
        return ServerUnavailableError(message, status)
    return TroddenError(message, status)


class _ProblemDetails(msgspec.Struct):
    detail: str


def _fetch_response(url: str, key: str, data: bytes | None, timeout: float) -> tuple[int, bytes]:
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json", "User-Agent": "trodden-client"}
    if data and len(data) >= _MIN_COMPRESSED_BYTES:
        data, headers["Content-Encoding"] = gzip.compress(data, 1), "gzip"
    # No redirect handler, and no proxy for loopback hosts, so that the key is never sent to another host.
    opener = request.OpenerDirector()
    opener.add_handler(request.ProxyHandler({} if urlsplit(url).hostname in _LOOPBACK_HOSTS else None))
    opener.add_handler(request.HTTPHandler())
    opener.add_handler(request.HTTPSHandler())
    opener.add_handler(request.UnknownHandler())
    with opener.open(request.Request(url, data, headers), timeout=timeout + _GRACE_SECONDS) as response:
        return response.status, response.read(_MAX_RESPONSE_BYTES)

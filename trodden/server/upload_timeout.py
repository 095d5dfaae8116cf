"""A timeout for reading request bodies, so that a stalled upload releases its web thread.

Granian has no such timeout. A blocked read ends only when its socket closes, and Granian does not expose that socket.
So when a read times out, a watchdog shuts down each connection from that address that has been idle for as long.
"""

import os
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from wsgiref.types import WSGIEnvironment

from django.conf import settings

# Linux's `struct tcp_info`, as far as `tcpi_last_data_recv`, which is in milliseconds.
_TCP_INFO_IDLE_TIME = struct.Struct("52xI")
_read_deadlines: dict[TimedBody, float] = {}


class TimedBody:
    def __init__(self, environ: WSGIEnvironment) -> None:
        self._body = environ["wsgi.input"]
        self.connection_key = (environ.get("REMOTE_ADDR"), int(environ["SERVER_PORT"]))
        _start_watchdog()

    def read(self, size: int) -> bytes:
        return self._read_with_timeout(self._body.read, size)

    def readline(self, size: int) -> bytes:
        return self._read_with_timeout(self._body.readline, size)

    def _read_with_timeout(self, read: Callable[[int], bytes], size: int) -> bytes:
        deadline = _read_deadlines[self] = time.monotonic() + settings.UPLOAD_TIMEOUT
        try:
            chunk = read(size)
        finally:
            del _read_deadlines[self]
        if time.monotonic() > deadline:
            raise TimeoutError(f"Reading the body took over TRODDEN_UPLOAD_TIMEOUT ({settings.UPLOAD_TIMEOUT} s).")
        return chunk


@cache
def _start_watchdog() -> None:
    if sys.platform == "linux":
        threading.Thread(target=_run_watchdog, name="uploads", daemon=True).start()


def _run_watchdog() -> None:
    while True:
        time.sleep(1)
        now = time.monotonic()
        overdue_keys = {body.connection_key for body, deadline in _read_deadlines.copy().items() if deadline < now}
        if not overdue_keys:
            continue
        for descriptor in Path("/proc/self/fd").glob("*"):
            # The descriptor may be closed by now, or may not be a TCP socket.
            with suppress(OSError, IndexError):
                if descriptor.is_socket():
                    _shut_down_if_idle(int(descriptor.name), overdue_keys)


def _shut_down_if_idle(descriptor: int, connection_keys: set[tuple[str | None, int]]) -> None:
    with socket.socket(fileno=os.dup(descriptor)) as connection:
        if (connection.getpeername()[0], connection.getsockname()[1]) in connection_keys:
            (idle_milliseconds,) = _TCP_INFO_IDLE_TIME.unpack(
                connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO_IDLE_TIME.size)
            )
            if idle_milliseconds >= settings.UPLOAD_TIMEOUT * 1000:
                connection.shutdown(socket.SHUT_RD)

"""Checks that `up` has exclusive use of TRODDEN_HOME and of its port."""

import errno
import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.core.management import CommandError


@contextmanager
def lock_home(*, purpose: str) -> Iterator[None]:
    settings.HOME.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (settings.HOME / "up.lock").open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise CommandError(
                f"Trodden is already running from {settings.HOME} {lock.read()}. "
                "Stop it, or set TRODDEN_HOME to run a separate one."
            ) from None
        lock.truncate(0)
        lock.write(f"{purpose} (process {os.getpid()})")
        lock.flush()
        yield


def check_port(*, host: str, port: int) -> None:
    # The web server sets SO_REUSEPORT, so it would not detect another server that also sets it.
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise CommandError(f"Port {port} is already in use on {host}. Choose another with --port.") from None
        raise CommandError(f"Cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}.") from None

"""Starts, stops and kills server processes on loopback."""

import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import httpx
import psutil

from testkit.assertions import wait_until
from testkit.ports import reserve_port


class ServerProcess:
    """A restartable process that logs to `log_directory`. As a context manager, it is ready inside the block."""

    def __init__(self, name: str, log_directory: Path, command: list[str], **popen_options: Any) -> None:
        self.name, self.command, self.popen_options = name, command, popen_options
        self.log_path = log_directory / f"{name}.log"
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        try:
            # A first start downloads and exports the models.
            wait_until(self.is_ready, f"{self.name} to start", timeout=900)
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # The embedded Postgres writes a checkpoint when it stops.
        self.stop(timeout=180)

    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def is_ready(self) -> bool:
        """Raises if the process has exited, because polling further would only time out."""
        if not self.is_running():
            raise AssertionError(f"{self.name} has exited. Its log ends: {self.log_path.read_text()[-1000:]}")
        return True

    def start(self) -> None:
        if not self.is_running():
            with self.log_path.open("a") as log:
                streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                self.process = subprocess.Popen(self.command, cwd="/", **streams, **self.popen_options)

    def get_descendants(self) -> list[psutil.Process]:
        if self.process is None or not self.is_running():
            return []
        return psutil.Process(self.process.pid).children(recursive=True)

    def kill(self) -> None:
        """Sends SIGKILL to the process and its descendants, which simulates the loss of a machine."""
        if self.process is None:
            return
        # SIGSTOP first, so that it cannot fork after its descendants are listed.
        self.process.send_signal(signal.SIGSTOP)
        descendants = self.get_descendants()
        self.process.kill()
        kill_processes(descendants)
        self.process.wait()

    def stop(self, timeout: float = 10) -> None:
        """Sends SIGTERM, and SIGKILL after `timeout` seconds."""
        if self.process:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(timeout)
        self.kill()


class TcpServer(ServerProcess):
    """Ready when `port` accepts connections."""

    def __init__(self, name: str, log_directory: Path, command: list[str], port: int, **popen_options: Any) -> None:
        super().__init__(name, log_directory, command, **popen_options)
        self.port = port

    def is_ready(self) -> bool:
        return super().is_ready() and is_listening(self.port)


class RedisServer(TcpServer):
    """Persists nothing, so each kill loses every message."""

    def __init__(self, directory: Path) -> None:
        port = reserve_port()
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", str(directory)]
        super().__init__("redis", directory, command, port)
        self.url = f"redis://127.0.0.1:{port}/0"


class WebServer(TcpServer):
    """Trodden's web server, which is ready when /readyz returns 200."""

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def request(self, path: str, key: str = "", body: object = None, **options: Any) -> httpx.Response:
        """A relative `path` is under /api/v1/. A transport error gives status 0."""
        method = "GET" if body is None and "content" not in options else "POST"
        headers = {"Authorization": f"Bearer {key or 'none'}", **options.pop("headers", {})}
        url = self.url + (path if path.startswith("/") else f"/api/v1/{path}")
        try:
            # A new connection each time, so that requests spread over the server's processes.
            with httpx.Client(verify=False, trust_env=False, timeout=60) as client:
                return client.request(method, url, json=body, headers=headers, **options)
        except httpx.TransportError:
            return httpx.Response(0)

    def is_ready(self) -> bool:
        return super().is_ready() and self.request("/readyz").status_code == 200


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill_processes(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_until(lambda: not any(map(_is_alive, processes)), "the killed processes to exit")


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

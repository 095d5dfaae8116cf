"""The child processes of `up`, and their supervision."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from django.conf import settings

logger = logging.getLogger(__name__)

COMPONENTS = ("web", "worker", "scheduler")
# Recall latency has priority over background processing.
BACKGROUND_NICENESS = 19
SHUTDOWN_TIMEOUT_SECONDS = 5
RESTART_DELAY_SECONDS = 3


@dataclass
class SupervisedProcess:
    name: str
    arguments: list[str]
    niceness: int = 0
    environment: dict[str, str] = field(default_factory=dict)
    process: subprocess.Popen[bytes] = field(init=False)
    started_at: float = field(init=False)

    def start(self) -> None:
        python = [sys.executable, "-P", "-W", "ignore:You're running the worker with superuser privileges"]
        command = [*python, "-m", "trodden.server.launch.parent_watchdog", str(self.niceness), *self.arguments]
        # A separate process group, so that Ctrl-C reaches only `up`, which then shuts down in order.
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, env=os.environ | self.environment, process_group=0
        )
        self.started_at = time.monotonic()

    def has_exited(self) -> bool:
        return self.process.poll() is not None

    def restart_if_exited(self) -> None:
        if self.has_exited() and time.monotonic() > self.started_at + RESTART_DELAY_SECONDS:
            logger.warning("The %s exited with status %s. Restarting it.", self.name, self.process.returncode)
            self.kill()
            self.start()

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()


def build_processes(
    *, host: str, port: int, components: Collection[str], counters_directory: Path
) -> list[SupervisedProcess]:
    web_arguments = [
        *("granian", "trodden.wsgi:application", "--interface=wsgi", f"--host={host}", f"--port={port}"),
        *(f"--workers={settings.WEB_WORKERS}", f"--blocking-threads={settings.WEB_THREADS}"),
        *("--http=1", "--no-ws", "--log-level=error", "--workers-kill-timeout=3", "--respawn-failed-workers"),
    ]
    celery_arguments = ["celery", "--quiet", "--app=trodden.celery", "--skip-checks"]
    common_arguments = [*celery_arguments, "worker", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    # The solo pool acknowledges immediately on every broker, and does not fork a process with open connections.
    worker_arguments = [*common_arguments, f"--queues={settings.CELERY_TASK_DEFAULT_QUEUE}", "--pool=solo"]
    # Threads, so that slow tasks share one process's memory and do not wait for each other.
    slow_worker_arguments = [
        *common_arguments,
        *(f"--queues={settings.SLOW_QUEUE}", "--pool=threads", f"--concurrency={settings.SLOW_WORKER_THREADS}"),
    ]
    niceness = BACKGROUND_NICENESS if "web" in components else 0
    processes_by_component = {
        "web": [
            SupervisedProcess(
                "web server", web_arguments, environment={"PROMETHEUS_MULTIPROC_DIR": str(counters_directory)}
            )
        ],
        "worker": [
            *(SupervisedProcess("worker", worker_arguments, niceness) for _ in range(settings.QUEUE_WORKERS)),
            SupervisedProcess("slow worker", slow_worker_arguments, niceness),
        ],
        "scheduler": [
            SupervisedProcess(
                "scheduler", [*celery_arguments, "beat", f"--schedule={settings.HOME / 'schedule'}"], niceness
            )
        ],
    }
    return [child for component in COMPONENTS if component in components for child in processes_by_component[component]]


@contextmanager
def run_processes(children: list[SupervisedProcess]) -> Iterator[None]:
    started = []
    try:
        for child in children:
            child.start()
            started.append(child)
        yield
    finally:
        for child in started:
            child.process.terminate()
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
        for child in started:
            # The broker redelivers an interrupted task.
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(max(0, deadline - time.monotonic()))
            child.kill()

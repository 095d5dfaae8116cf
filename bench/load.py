"""A minimal HTTP client, load generators and result printing for the benchmarks."""

import json
import statistics
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from typing import Any

CLIENT_COUNT = 8


class BankEndpoint:
    """A client for one bank on one server, with one connection per thread."""

    def __init__(self, port: int, key: str) -> None:
        self.port, self.key = port, key
        self._local = threading.local()

    def send_request(self, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        connection = vars(self._local).setdefault("connection", HTTPConnection("127.0.0.1", self.port, timeout=300))
        # Reconnect before the server's keep-alive timeout closes an idle connection.
        if time.monotonic() - vars(self._local).get("last_used", 0) > 4:
            connection.close()
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
        connection.request("POST" if body else "GET", path, body, headers)
        response = connection.getresponse()
        self._local.last_used = time.monotonic()
        return response.status, response.read()

    def call_api(self, path: str, body: bytes | None = None) -> Any:
        status, content = self.send_request(f"/api/v1/{path}", body)
        if status >= 300:
            raise RuntimeError(f"{path} returned status {status}: {content[:300]!r}")
        return json.loads(content)

    def recall(self, task: str) -> Any:
        return self.call_api("recall", json.dumps({"task": task}).encode())


def measure_latencies(endpoint: BankEndpoint, tasks: Iterable[str]) -> list[float]:
    """The duration in seconds of each recall, sent sequentially."""
    durations = []
    for task in tasks:
        start = time.perf_counter()
        endpoint.recall(task)
        durations.append(time.perf_counter() - start)
    return durations


def measure_recall_throughput(endpoint: BankEndpoint, tasks: Sequence[str]) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        list(pool.map(endpoint.recall, tasks))
    return len(tasks) / (time.perf_counter() - start)


def measure_import_throughput(endpoint: BankEndpoint, runs: Sequence[bytes]) -> float:
    """Runs per second, from the first sequential POST until the bank has no pending runs."""
    start = time.perf_counter()
    for run in runs:
        endpoint.call_api("trajectories", run)
    # Polling a large bank adds load, so the interval grows with the response time.
    poll_time = time.perf_counter()
    while endpoint.call_api("bank")["pending"]:
        time.sleep(max(0.05, min(0.3, 5 * (time.perf_counter() - poll_time))))
        poll_time = time.perf_counter()
    return len(runs) / (time.perf_counter() - start)


def compute_p95(values: Sequence[float]) -> float:
    return statistics.quantiles(values, n=20)[-1]


def print_result(metric: str, value: float, target: str, is_met: bool, detail: str) -> None:
    print(f"{metric:<44}{value:>8.2f}  {target:<8}{'ok' if is_met else 'MISSED':<8}{detail}", flush=True)


def report_upper_bound(metric: str, value: float, limit: float, detail: str = "") -> None:
    print_result(metric, value, f"<= {limit:g}", value <= limit, detail)


def report_lower_bound(metric: str, value: float, limit: float, detail: str = "") -> None:
    print_result(metric, value, f">= {limit:g}", value >= limit, detail)

"""Clients that put a cluster under load, and record its responses."""

import itertools
import json
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from testkit.assertions import assert_true, wait_until
from testkit.faults.cluster import Cluster
from testkit.servers import WebServer
from trodden.demo.agent import ScriptedAgent
from trodden.demo.scenarios import TASK_TEMPLATES, create_scenario

KINDS = list(TASK_TEMPLATES)
# Each new scope creates new memories, which both workers race to insert.
RUNS_PER_SCOPE = 30
TASKS = [create_scenario(kind, 1_000_000 + seed).task for kind in KINDS for seed in range(4)]


def build_run(number: int) -> dict[str, Any]:
    scenario = create_scenario(KINDS[number % len(KINDS)], number)
    scope = f"team-{number // RUNS_PER_SCOPE}" if number >= RUNS_PER_SCOPE else ""
    messages = ScriptedAgent(scenario).run()
    return {
        "id": f"run-{number}",
        "messages": messages,
        "scope": scope,
        "outcome": {"success": scenario.verify_state()},
    }


class BankClient:
    def __init__(self, cluster: Cluster, name: str, runs: int = RUNS_PER_SCOPE) -> None:
        self.cluster, self.name, self.key = cluster, name, cluster.admin.create_key(name)
        self.acknowledged: set[int] = set()
        self.posts: Counter[int] = Counter()
        self.recalls: Counter[int] = Counter()
        self.notes_missing = 0
        self._numbers = itertools.count(runs)
        self.post_runs(list(range(runs)))
        self.wait_until_processed()

    def post_runs(self, numbers: list[int]) -> None:
        for start in range(0, len(numbers), 100):
            batch = numbers[start : start + 100]
            response = self.cluster.web_servers[0].request(
                "trajectories", self.key, [build_run(number) for number in batch]
            )
            assert_true(response.status_code == 202, f"Posting gave {response.status_code}: {response.text}")
            self.acknowledged.update(batch)

    def wait_until_processed(self, timeout: float = 900) -> float:
        def is_processed() -> bool:
            response = self.cluster.web_servers[0].request("bank", self.key)
            return response.status_code == 200 and response.json()["pending"] == 0

        return wait_until(is_processed, f"the workers to finish {self.name}", timeout)

    def recall_notes(self, web: WebServer) -> list[Any]:
        responses = [web.request("recall", self.key, {"task": task}) for task in TASKS]
        assert_true({response.status_code for response in responses} == {200}, f"A recall failed on {web.name}.")
        declined = [
            (task, response.text)
            for task, response in zip(TASKS, responses, strict=True)
            if not response.json()["note"]
        ]
        assert_true(not declined, f"No note for {declined}")
        # A note's text holds its recall's id.
        return [json.loads(response.text.replace(response.json()["id"], ""))["note"] for response in responses]

    def count_memories(self) -> Counter[tuple[Any, ...]]:
        query = "SELECT scope, title, tools::text, runs FROM memory_memory m JOIN banks_bank b ON b.id = m.bank_id"
        return Counter(self.cluster.execute_sql(f"{query} WHERE b.name = %s AND runs > 0", self.name))

    def assert_runs_verified_once(self) -> None:
        """Every acknowledged run is stored once, and was verified once."""
        rows = self.cluster.execute_sql(
            """SELECT external_id, status, (SELECT count(*) FROM trajectories_verdict WHERE trajectory_id = t.id)
            FROM trajectories_trajectory t JOIN banks_bank b ON b.id = t.bank_id WHERE b.name = %s""",
            self.name,
        )
        expected, actual = Counter((f"run-{number}", "verified", 1) for number in self.acknowledged), Counter(rows)
        assert_true(
            actual == expected, f"Missing: {list(expected - actual)[:5]}. Not expected: {list(actual - expected)[:5]}."
        )

    @contextmanager
    def generate_load(self, interval: float = 0.1) -> Iterator[None]:
        """Two clients post runs and two recall. On leaving, each run that was begun has been acknowledged."""
        stop_event = threading.Event()

        def send_repeatedly(send: Callable[[Iterator[WebServer]], None]) -> None:
            web_servers = itertools.cycle(self.cluster.web_servers)
            while not stop_event.wait(interval):
                send(web_servers)

        with ThreadPoolExecutor(4) as pool:
            clients = [pool.submit(send_repeatedly, send) for send in (self._post_run, self._send_recall) * 2]
            try:
                yield
            finally:
                stop_event.set()
        for client in clients:
            client.result()
        unexpected = (self.posts + self.recalls).keys() - {0, 200, 202, 503}
        assert_true(not unexpected, f"Clients received the unexpected statuses {unexpected}.")

    def _post_run(self, web_servers: Iterator[WebServer]) -> None:
        number = next(self._numbers)

        def try_post() -> bool:
            status = next(web_servers).request("trajectories", self.key, build_run(number)).status_code
            self.posts[status] += 1
            return status == 202

        wait_until(try_post, "a run to be accepted")
        self.acknowledged.add(number)

    def _send_recall(self, web_servers: Iterator[WebServer]) -> None:
        response = next(web_servers).request("recall", self.key, {"task": TASKS[self.recalls.total() % len(TASKS)]})
        self.recalls[response.status_code] += 1
        self.notes_missing += response.status_code == 200 and response.json()["note"] is None

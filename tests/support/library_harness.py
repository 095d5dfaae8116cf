"""An API client that runs the tasks of the sample library."""

import pytest

from trodden import pipeline
from trodden.demo.agent import ScriptedAgent
from trodden.demo.scenarios import create_scenario


class LibraryHarness:
    """Submits runs, recalls and outcomes for the sample library's scenarios through the API."""

    def __init__(self, client):
        self.client = client
        self.seeds = iter(range(1, 10_000, 2))

    def create_task(self, kind="return"):
        return create_scenario(kind, next(self.seeds))

    def recall_task(self, scenario, client=None):
        return (client or self.client).post("recall", {"task": scenario.task}).json()

    def submit_run(self, scenario, messages=None, client=None, **fields):
        messages = messages or ScriptedAgent(scenario).run()
        body = {
            "messages": messages,
            "tools": scenario.library.get_tool_schemas(),
            "outcome": {"success": scenario.verify_state()},
            **fields,
        }
        response = (client or self.client).post("trajectories", body)
        assert response.status_code == 202, response.content
        pipeline.drain_queues()
        return response.json()["trajectories"][0]["id"]

    def ingest_sample_runs(self, kind="return", runs=2):
        scenarios = [self.create_task(kind) for _ in range(runs)]
        for scenario in scenarios:
            self.submit_run(scenario)
        return scenarios

    def report_outcome(self, success, kind="return", client=None):
        answer = self.recall_task(self.create_task(kind), client)
        assert (client or self.client).post(f"recalls/{answer['id']}/outcome", {"success": success}).status_code == 200
        pipeline.drain_queues()
        return answer


@pytest.fixture
def harness(create_api_client):
    return LibraryHarness(create_api_client("harness"))

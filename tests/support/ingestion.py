"""Fixtures that store runs in a bank and process them."""

import json

import pytest

from trajectories.factories import get_format_limits
from trajectories.formats import read_objects
from trajectories.ingestion.run_store import store_runs
from trajectories.models import Trajectory
from trajectories.run import Call, Message, Outcome, Run
from trajectories.verdicts import verdict_pipeline
from trodden import pipeline
from trodden.demo.seed import generate_sample_runs


def store_and_process_runs(bank, runs, key=None):
    """Store `runs`, drain the work queue, and return the receipts."""
    receipts = store_runs(bank=bank, runs=runs, key=key)
    pipeline.drain_queues()
    return receipts


@pytest.fixture
def ingest_runs(bank):
    """Function that stores and processes `Run` objects, and returns their trajectories."""

    def ingest(*runs, key=None):
        receipts = store_and_process_runs(bank, runs, key=key)
        return [receipt.trajectory for receipt in receipts]

    return ingest


@pytest.fixture
def ingest_envelopes(bank):
    """Function that parses JSON envelopes, then stores, verifies and distils the runs."""

    def ingest(envelopes, bank=bank):
        store_and_process_runs(bank, read_objects(envelopes, get_format_limits()))

    return ingest


@pytest.fixture
def populated_bank(bank, ingest_envelopes):
    """The bank, with two sample runs of each kind."""
    ingest_envelopes(generate_sample_runs()[::3])
    return bank


@pytest.fixture
def ingest_and_get_statuses(bank):
    """Function that stores and processes runs, and returns the status of every current run by external id."""

    def ingest(*runs, key=None):
        store_and_process_runs(bank, runs, key=key)
        assert not Trajectory.objects.exclude(error="").values_list("error", flat=True)
        return dict(Trajectory.objects.current().values_list("external_id", "status"))

    return ingest


@pytest.fixture
def verify_envelopes(bank):
    """Function that stores and verifies envelopes. It skips distillation, which a playbook search does not need."""

    def verify(envelopes, key=None):
        runs = read_objects(envelopes, get_format_limits())
        store_runs(bank=bank, runs=runs, key=key)
        verdict_pipeline.verify_trajectories(
            trajectories=list(Trajectory.objects.with_payload().filter(bank=bank, status="pending"))
        )

    return verify


@pytest.fixture
def build_envelope():
    """Factory for a JSON envelope with `calls` tool calls and their results."""

    def build(calls=1, task="Look up the parcels", success=None, **fields):
        messages = [{"role": "user", "content": task}]
        for index in range(calls):
            function = {"name": "get_parcel", "arguments": json.dumps({"number": index})}
            messages += [
                {"role": "assistant", "tool_calls": [{"id": f"c{index}", "type": "function", "function": function}]},
                {"role": "tool", "tool_call_id": f"c{index}", "content": json.dumps({"state": "sent"})},
            ]
        outcome = {} if success is None else {"outcome": {"success": success, "verifier": "pytest"}}
        return {"messages": messages, **outcome, **fields}

    return build


@pytest.fixture
def synced_runs(monkeypatch):
    """Stubs `sync_memories`: records (external_id, status, superseded) of each run, and raises for a "poison" task."""
    records = []

    def record_runs(trajectories):
        if any("poison" in trajectory.task for trajectory in trajectories):
            raise ValueError("cannot distil this")
        records.extend((run.external_id, run.status, run.superseded) for run in trajectories)

    monkeypatch.setattr("memory.services.sync_memories", record_runs)
    return records


@pytest.fixture
def build_order_run():
    """Factory for a run that reads an order and refunds it. With `read_back`, it reads the order again."""

    def build(id, order="A-1001", amount=20, success=None, read_back=False):
        task, record = f"Refund order {order}.", {"order": order, "total": 20, "status": "paid"}
        steps = [
            Message("user", task),
            Call("get_order", {"order": order}, json.dumps(record)),
            Call("refund_order", {"order": order, "amount": amount}, "Accepted."),
        ]
        if read_back:
            steps.append(Call("get_order", {"order": order}, json.dumps(record | {"refunded": amount})))
        outcome = None if success is None else Outcome(success)
        return Run(format="native", id=id, task=task, steps=[*steps, Message("assistant", "Done.")], outcome=outcome)

    return build

import asyncio
import datetime
import logging
import subprocess
import sys

import pytest
from trodden_client import Api, AsyncTrodden, Trodden, TroddenError

from reuse.models import Recall
from trajectories.formats.marker import strip_notes
from trajectories.models import Trajectory
from trodden import pipeline
from trodden.demo.agent import ScriptedAgent

MATCHED_RESPONSE = {"id": "a" * 26, "reason": "matched", "note": {"text": "A note."}}
MESSAGES = [{"role": "user", "content": "Do it."}]


class SyncAdapter:
    """Adapts AsyncTrodden to the interface of Trodden, so that each test covers both clients."""

    def __init__(self, *arguments, **options):
        self.client = AsyncTrodden(*arguments, **options)

    def task(self, *arguments, **details):
        self.inner = self.client.task(*arguments, **details)
        return self

    def __enter__(self):
        asyncio.run(self.inner.__aenter__())
        return self

    def __exit__(self, *exception_info):
        return asyncio.run(self.inner.__aexit__(*exception_info))

    def check(self, *call):
        return asyncio.run(self.inner.check(*call))

    def __getattr__(self, name):
        return getattr(self.inner, name)


@pytest.fixture(params=[Trodden, SyncAdapter], ids=["sync", "async"])
def client_class(request):
    return request.param


def test_task_is_recalled_checked_and_submitted(client_class, seeded_server, sample_task):
    messages = [{"role": "user", "content": sample_task.task}]
    trodden = client_class(seeded_server.url, seeded_server.create_key("harness"), timeout=30)
    with trodden.task(
        sample_task.task, messages=messages, subject="sample", tools=sample_task.library.get_tool_schemas()
    ) as task:
        assert sample_task.email in task.note
        assert [step.tool for step in task.recall.note.workflow] == ["find_member", "list_loans", "return_loan"]
        assert task.check("find_member", {"email": sample_task.email}).checked
        refused = task.check("return_loan", {"loan_id": "L-424242"})
        assert not refused and refused.problems[0].param == "loan_id" and refused.text.startswith("Error: not done. ")
        messages += ScriptedAgent(sample_task).run()[1:]
        assert task.check().ok
        task.report(sample_task.verify_state(), verifier="sample library")
    pipeline.drain_queues()
    run = Trajectory.objects.get(external_id=task.stored.id)
    assert (run.status, run.recall, run.subject) == ("verified", task.recall.id, "sample")
    assert [(outcome.success, outcome.attested) for outcome in run.outcomes.all()] == [(True, True)]


def test_unreported_task_has_no_outcome_and_exception_propagates(client_class, seeded_server, sample_task):
    trodden = client_class(seeded_server.url, seeded_server.create_key("harness"), timeout=30)
    with trodden.task(sample_task.task, messages=ScriptedAgent(sample_task).run()):
        pass
    with pytest.raises(KeyError), trodden.task(sample_task.task, messages=MESSAGES):
        raise KeyError
    unreported, crashed = Trajectory.objects.exclude(recall="").order_by("pk")
    assert not unreported.outcomes.exists() and not crashed.outcomes.exists()
    assert (unreported.metadata, crashed.metadata) == ({}, {"raised": "KeyError"})


def test_outcome_without_messages_is_posted_to_recall(start_mock_server):
    server = start_mock_server(lambda request: request.send_reply(200, MATCHED_RESPONSE))
    with Trodden(server.url, "key").task("Do it.") as task:
        with pytest.raises(TypeError):
            task.report("false")
        task.report(False, evidence="3 failed")
    assert server.requests[-1].path == f"/api/v1/recalls/{MATCHED_RESPONSE['id']}/outcome"
    assert server.requests[-1].body == b'{"success": false, "verifier": "", "evidence": "3 failed"}'


def test_declined_recall_and_invalid_key_are_logged(seeded_server, caplog):
    caplog.set_level(logging.INFO, "trodden")
    with Trodden(f"{seeded_server.url}/api/v1/", seeded_server.create_key(), timeout=30).task(
        "Compose a sonnet about rain."
    ) as task:
        assert task.note == "" and f"no note ({task.recall.reason})" in caplog.text
    with Trodden(seeded_server.url, "trd_wrong", timeout=30).task("Do it.") as task:
        assert "unknown or revoked" in caplog.text and "trd_wrong" not in caplog.text
    assert Recall.objects.count() == 1


def test_dates_lone_surrogates_and_large_bodies_are_submitted(seeded_server, sample_task):
    request, *later_messages = ScriptedAgent(sample_task).run()
    trodden = Trodden(seeded_server.url, seeded_server.create_key(), timeout=30)
    with trodden.task(messages=[request], metadata={"day": datetime.date(2026, 1, 2)}) as task:
        assert sample_task.email in task.note
        task.messages += [*later_messages, {"role": "assistant", "content": "Half an emoji \ud83d. " + "ok " * 20_000}]
    run = Trajectory.objects.get(external_id=task.stored.id)
    assert (run.task, run.metadata) == (sample_task.task, {"day": "2026-01-02"})


def stream_slowly(request):
    request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n")
    while not request.server.stopped.wait(0.02):
        request.wfile.write(b" ")


FAULTS = {
    "no response": (lambda request: request.server.stopped.wait(), "did not answer within"),
    "slow body": (stream_slowly, "did not answer within"),
    "connection closed": (lambda request: None, "could not be reached"),
    "overloaded": (lambda request: request.send_reply(503, {"detail": "Try again."}), "503. Try again."),
    "proxy error page": (lambda request: request.send_reply(502, b"<html>"), "502"),
    "another service": (lambda request: request.send_reply(200, {"hello": 1}), "not a Trodden API response"),
    "not UTF-8": (lambda request: request.send_reply(200, b'{"id": "\xff"}'), "not a Trodden API response"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_server_fault_is_logged_not_raised(client_class, start_mock_server, caplog, fault):
    handler, expected_message = FAULTS[fault]
    with client_class(start_mock_server(handler).url, "key", timeout=0.3).task("Do it.", messages=MESSAGES) as task:
        check = task.check("tool", {})
    assert (task.note, task.recall.reason, check.ok, check.checked, task.stored) == (
        "",
        "unavailable",
        True,
        False,
        None,
    )
    recall_warning, submit_warning = caplog.messages
    assert (
        "without a note" in recall_warning
        and expected_message in recall_warning
        and "not known to be stored" in submit_warning
    )


def test_unreachable_server_raises_only_from_api(client_class, unreachable_url, caplog):
    with client_class(unreachable_url, "key").task("Do it.", messages=MESSAGES) as task:
        assert task.note == ""
    assert "could not be reached" in caplog.text
    with pytest.raises(TroddenError, match="could not be reached"):
        Api(unreachable_url, "key").bank().wait()


@pytest.mark.parametrize(("pause", "checks"), [(600, 1), (0, 5)])
def test_pause_skips_checks_but_not_submission(client_class, start_mock_server, pause, checks):
    server = start_mock_server(
        lambda request: request.send_reply(200 if request.path.endswith("/recall") else 503, MATCHED_RESPONSE)
    )
    with client_class(server.url, "key", pause=pause).task("Do it.", messages=MESSAGES) as task:
        assert all(task.check("tool", {}) for _ in range(5))
    paths = [request.path.rpartition("/")[2] for request in server.requests]
    assert paths == ["recall", *["check"] * checks, "trajectories"]


def test_async_recall_does_not_block_event_loop(start_mock_server):
    server = start_mock_server(
        lambda request: request.server.stopped.wait() and request.send_reply(200, MATCHED_RESPONSE)
    )

    async def recall():
        asyncio.get_running_loop().call_later(0.05, server.stopped.set)
        async with AsyncTrodden(server.url, "key", timeout=10).task("Do it.") as task:
            return task.note

    assert asyncio.run(recall()) == "A note."


def test_redirect_and_loopback_proxy_are_not_followed(start_mock_server, monkeypatch):
    other_server = start_mock_server(lambda request: request.send_reply(200, MATCHED_RESPONSE))
    monkeypatch.setenv("http_proxy", other_server.url)
    monkeypatch.setenv("no_proxy", "")
    server = start_mock_server(lambda request: request.send_reply(302, b"", Location=other_server.url))
    with Trodden(server.url, "key").task("Do it.") as task:
        assert "302" in task.recall.detail
    assert (len(server.requests), other_server.requests) == (1, [])


@pytest.mark.parametrize("key", ["", "trd_one\ntwo", "trd_é"])
def test_malformed_key_is_neither_sent_nor_logged(start_mock_server, caplog, key):
    server = start_mock_server(lambda request: request.send_reply(200, MATCHED_RESPONSE))
    with Trodden(server.url, key).task("Do it."):
        assert "TRODDEN_KEY" in caplog.text and "trd_" not in caplog.text
    assert server.requests == []


def test_hints_replace_missing_note_and_are_stripped_on_ingestion(start_mock_server):
    server = start_mock_server(
        lambda request: request.send_reply(200, {**MATCHED_RESPONSE, "note": None, "hints": [{"text": "Read first."}]})
    )
    with Trodden(server.url, "key").task("Do it.") as task:
        assert "- Read first." in task.note and strip_notes(f"Do it.\n{task.note}") == "Do it."


def test_cli_imports_no_slow_modules():
    code = "import sys, trodden_client.cli; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"django", "torch", "numpy", "mcp", "pydantic", "asyncio", "trodden"} & set(modules)

"""A real `up` whose webhook does not answer."""

import json
import shutil
import signal
from contextlib import ExitStack

import pytest

from testkit.assertions import wait_until
from testkit.servers import RedisServer
from tests.support.installation import UpProcess
from trodden.demo.seed import generate_sample_runs

CREATE_WEBHOOK_SCRIPT = "Webhook.objects.create(bank=Bank.objects.get(name='slow'), url={url!r})"
# `review reject` would also wait for the bank's other pending run.
REJECT_RUN_SCRIPT = """
from trajectories.verdicts.review_queue import reject_run
reject_run(trajectory=Trajectory.objects.get(external_id="ruled"), author="ann")
"""
NEEDS_REDIS = pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")


@pytest.fixture(params=["postgres", pytest.param("redis", marks=NEEDS_REDIS)])
def up(request, installation, tmp_path):
    with ExitStack() as stack:
        variables = {"BROKER_URL": stack.enter_context(RedisServer(tmp_path)).url} if request.param == "redis" else {}
        process = UpProcess(installation, **variables)
        yield process
        process.stop(signal.SIGTERM)


def test_a_waiting_webhook_blocks_neither_another_bank_nor_a_ruling(up, installation, start_mock_server):
    def reply_after_release(request):
        # Sends one header at a time, so that the webhook's read timeout does not expire on a slow machine.
        request.send_response(200)
        while not request.server.stopped.wait(0.5):
            request.send_header("X-Progress", "waiting")
            request.flush_headers()
        request.end_headers()
        request.wfile.write(b'{"success": true}')

    def request_json(path, body=None):
        status, content = up.request(f"/api/v1/{path}", body and json.dumps(body), Authorization=f"Bearer {key}")
        assert status < 300, content
        return json.loads(content)

    webhook = start_mock_server(reply_after_release)
    key = installation.create_key("slow")
    installation.check_output("shell", "-c", CREATE_WEBHOOK_SCRIPT.format(url=webhook.url))
    first_run, second_run = generate_sample_runs()[:2]
    request_json("trajectories", [{**first_run, "id": "ruled"}, {**second_run, "id": "waiting"}])
    wait_until(lambda: len(webhook.requests) >= 2, "both webhook requests")

    up.assert_processes_run("in-another-bank")
    installation.check_output("shell", "-c", REJECT_RUN_SCRIPT)
    wait_until(lambda: request_json("bank")["pending"] == 1, "the ruling to be processed")
    assert request_json("trajectories/waiting")["status"] == "pending"

    webhook.stopped.set()
    wait_until(lambda: request_json("bank")["pending"] == 0, "the webhook's result to be processed")
    assert request_json("trajectories/ruled")["status"] == "rejected"
    assert request_json("trajectories/waiting")["status"] != "pending"

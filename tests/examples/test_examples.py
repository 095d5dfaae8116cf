"""Each example as its user runs it, on the real library, with a scripted model and a real server."""

import json
import os
import re
import subprocess
import sys

import pytest

from reuse.models import Recall
from tests.support.commands import REPOSITORY_ROOT
from trajectories.models import Trajectory
from trodden import pipeline


def scripted_model(old_loan):
    """It follows the note, but first tries a loan from an earlier run, twice."""

    def next_message(messages):
        results = [message["content"] for message in messages if message["role"] == "tool"]
        if not results:
            return "find_member", {"email": re.search(r'find_member\(email="(.*?)"', messages[0]["content"])[1]}
        if len(results) == 1:
            return "list_loans", {"member_id": re.search(r"M-\d+", results[0])[0]}
        if len(results) < 4:
            return "return_loan", {"loan_id": old_loan}
        return ("return_loan", {"loan_id": re.findall(r"L-\d+", results[1])[-1]}) if len(results) == 4 else None

    def answer(request):
        messages = json.loads(request.body)["messages"]
        message = {"role": "assistant", "content": "It is checked in."}
        if call := next_message(messages):
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            calls = [{"id": f"call_{len(messages)}", "type": "function", "function": function}]
            message = {"role": "assistant", "content": None, "tool_calls": calls}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if call else "stop"}
        completion = {"id": f"c{len(messages)}", "object": "chat.completion", "created": 0, "model": "scripted"}
        request.send_reply(200, {**completion, "choices": [choice]})

    return answer


@pytest.mark.parametrize("example", ["openai_loop", "langgraph_agent", "agents_sdk"])
def test_an_example_gets_its_note_is_stopped_from_using_an_old_value_and_submits(
    seeded_server, start_mock_server, sample_task, example
):
    model = start_mock_server(scripted_model(seeded_server.source_loan_ids[0]))
    variables = {
        **{name: value for name, value in os.environ.items() if not name.startswith(("OPENAI", "LANG", "OTEL"))},
        "OPENAI_BASE_URL": f"{model.url}/v1",
        "OPENAI_API_KEY": "none",
        "OPENAI_MODEL": "scripted",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LANGSMITH_TRACING": "false",
        "TRODDEN_URL": seeded_server.url,
        "TRODDEN_KEY": seeded_server.create_key("harness"),
    }
    command = [sys.executable, "-m", f"examples.{example}"]
    done = subprocess.run(command, cwd=REPOSITORY_ROOT, env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "It is checked in.\n"), done.stderr
    pipeline.drain_queues()
    run = Trajectory.objects.with_payload().get(recall=Recall.objects.get().id)
    assert (run.task, run.status) == (sample_task.task, "verified")
    calls = [(call.tool, call.result.startswith("Error: not done."), call.error) for _, call in run.run.iter_calls()]
    read, refused = [("find_member", False, False), ("list_loans", False, False)], [("return_loan", True, True)] * 2
    assert calls == [*read, *refused, ("return_loan", False, False)]

import gzip
import json
import os
import shlex
import subprocess
import sys

import pytest
from trodden_client import agent_settings

from reuse.models import Recall
from tests.support.commands import MANAGE_PY
from trajectories.factories import get_format_limits
from trajectories.formats.next_prompt import detect_new_run
from trajectories.models import Trajectory
from trodden.demo.agent import ScriptedAgent


class FakeClaudeCodeSession:
    """Simulates Claude Code: writes the transcript, and runs the hook commands from the generated settings."""

    def __init__(self, directory, url, key, timeout=30):
        self.directory = directory / "my shop"
        self.directory.mkdir()
        # Files in the repository must not shadow the hook's modules.
        (self.directory / "json.py").write_text("raise SystemExit(2)")
        self.cwd = self.directory
        self.transcript = directory / "s1.jsonl"
        self.hooks = json.loads(agent_settings.build_claude_code_settings(url, timeout)[0])["hooks"]
        self.key = key
        self.line_count = 0

    def run_hook(self, name, stdin=None, **fields):
        event = {"session_id": "s1", "transcript_path": str(self.transcript), "cwd": str(self.cwd), **fields}
        result = subprocess.run(
            shlex.split(self.hooks[name][0]["hooks"][0]["command"]),
            input=json.dumps({"hook_event_name": name, **event}) if stdin is None else stdin,
            env={**os.environ, "TRODDEN_KEY": self.key},
            cwd=self.directory,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert result.returncode == 0
        self.stderr = result.stderr
        return json.loads(result.stdout) if result.stdout else None

    def append_record(self, kind, **fields):
        self.line_count += 1
        record = {"type": kind, "sessionId": "s1", "uuid": f"u{self.line_count}", "cwd": str(self.cwd), **fields}
        with self.transcript.open("a") as file:
            print(json.dumps(record), file=file)

    def append_message(self, role, content):
        self.append_record(role, message={"role": role, "content": content})

    def submit_prompt(self, text):
        output = self.run_hook("UserPromptSubmit", prompt=text)
        self.append_message("user", text)
        if output is None:
            return None
        assert output["hookSpecificOutput"]["hookEventName"] == "UserPromptSubmit"
        note = output["hookSpecificOutput"]["additionalContext"]
        self.append_record("attachment", attachment={"type": "hook_additional_context", "content": [note]})
        return note

    def append_tool_call(self, tool, args, result):
        call_id = f"toolu_{self.line_count}"
        self.append_message("assistant", [{"type": "tool_use", "id": call_id, "name": tool, "input": args}])
        self.append_message("user", [{"type": "tool_result", "tool_use_id": call_id, "content": result}])

    def run_scenario(self, scenario):
        *calls, final_message = ScriptedAgent(scenario).run()[1:]
        for call_message, result_message in zip(calls[::2], calls[1::2], strict=True):
            function = call_message["tool_calls"][0]["function"]
            self.append_tool_call(function["name"], json.loads(function["arguments"]), result_message["content"])
        self.append_message("assistant", final_message["content"])


def test_session_recalls_only_for_new_tasks_and_is_submitted_on_session_end(seeded_server, sample_task, tmp_path):
    session = FakeClaudeCodeSession(tmp_path, seeded_server.url, seeded_server.create_key())
    assert sample_task.email in session.submit_prompt(sample_task.task)
    session.run_scenario(sample_task)
    session.cwd = session.directory / "src"
    assert session.submit_prompt(f"Actually, check it in again for {sample_task.email}.") is None
    session.append_message("assistant", "It is closed already.")
    assert session.run_hook("SessionEnd", reason="prompt_input_exit") is None

    assert session.submit_prompt("Write a sonnet about rain.") is None and "no note" in session.stderr
    session.append_tool_call("Bash", {"command": "env"}, "API_TOKEN=sample-secret-0123456789")
    session.append_message("assistant", "Done.")
    assert "other@example.com" in session.submit_prompt(
        "Next task: other@example.com brought the jigsaw back. Check it in."
    )
    with session.transcript.open("a") as file:
        file.write('{"type": "assist')
    for _ in range(2):
        session.run_hook("SessionEnd", reason="other")
        assert session.stderr == ""

    recalls = list(Recall.objects.order_by("created"))
    first, second = Trajectory.objects.current().with_payload().filter(format="claude-code").order_by("pk")
    assert len(recalls) == 3 and {recall.scope for recall in recalls} == {first.scope, second.scope} == {"my shop"}
    assert (first.task, first.recall) == (sample_task.task, recalls[0].id)
    assert "API_TOKEN" in repr(second.run) and "sample-secret" not in repr(second.run)


def test_long_transcript_is_truncated_and_keeps_its_scope(start_mock_server, tmp_path):
    server = start_mock_server(lambda request: request.send_reply(200, {"id": "", "reason": "follow_up"}))
    session = FakeClaudeCodeSession(tmp_path, server.url, "key")
    session.append_message("user", "Fix the failing build.")
    session.cwd = session.directory / "src"
    for _ in range(300):
        session.append_tool_call("Write", {"content": "x" * 10_000}, "a result " * 1_000)
    session.append_message("assistant", "The build passes.")
    session.run_hook("UserPromptSubmit", prompt="Add a changelog.")
    request_body = json.loads(gzip.decompress(server.requests[0].body))
    assert len(request_body["log"]) < 800_000 and "a result" not in request_body["log"]
    assert detect_new_run(**request_body, limits=get_format_limits()).scope == "my shop"
    assert detect_new_run(**{**request_body, "prompt": "No, undo that."}, limits=get_format_limits()) is None


def build_transcript(*turns):
    records = (
        {"type": role, "sessionId": "s1", "cwd": "/srv/shop", "message": {"content": text}} for role, text in turns
    )
    return "\n".join(map(json.dumps, records))


COMPLETED_TURNS = [("user", "Fix the failing build."), ("assistant", "The build passes.")]


@pytest.mark.parametrize(
    ("turns", "prompt", "task"),
    [
        ([], "Add a changelog.", "Add a changelog."),
        (COMPLETED_TURNS, "Add a changelog.", "Add a changelog."),
        ([*COMPLETED_TURNS, ("user", "Add a changelog.")], "Add a changelog.", "Add a changelog."),
        (COMPLETED_TURNS, "<ide_selection>x = 1</ide_selection>Add a changelog.", "Add a changelog."),
        (COMPLETED_TURNS, "/deploy staging", "/deploy staging"),
        (COMPLETED_TURNS, "yes", None),
        (COMPLETED_TURNS, "It still fails.", None),
        (COMPLETED_TURNS[:1], "Add a changelog.", None),
        (COMPLETED_TURNS, "<task-notification>An agent has finished.</task-notification>", None),
        ([], "/clear", None),
        ([], " ", None),
    ],
)
def test_only_new_task_prompts_start_a_run(turns, prompt, task):
    run = detect_new_run(
        prompt, cwd="/srv/shop/.claude/worktrees/fix", log=build_transcript(*turns), limits=get_format_limits()
    )
    assert (run and (run.task, run.scope)) == (task and (task, "shop"))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        *((text, "empty") for text in ("not JSON", "[1]", '{"messages": 3}')),
        *((text, "follow_up") for text in ("\0", "[" * 5_000, build_transcript(*COMPLETED_TURNS)[:-9])),
    ],
    ids=["text", "array", "envelope", "null byte", "deep nesting", "truncated"],
)
def test_malformed_log_is_declined_with_status_200(create_api_client, text, reason):
    response = create_api_client().post("recall/claude-code", {"prompt": "Add a changelog.", "log": text})
    assert (response.status_code, response.json()["reason"]) == (200, reason)


@pytest.mark.parametrize("stdin", ["", "not JSON", "[]", '{"hook_event_name": "UserPromptSubmit"}'])
def test_malformed_event_does_not_block_prompt(unreachable_url, tmp_path, stdin):
    session = FakeClaudeCodeSession(tmp_path, unreachable_url, "key")
    assert session.run_hook("UserPromptSubmit", stdin) is None and session.stderr.startswith("Trodden: ")


def test_connection_error_or_timeout_does_not_block_prompt(unreachable_url, start_mock_server, tmp_path):
    session = FakeClaudeCodeSession(tmp_path, unreachable_url, "key")
    assert session.submit_prompt("Add a changelog.") is None and "could not be reached" in session.stderr
    assert session.run_hook("SessionEnd") is None and "could not be reached" in session.stderr
    session.hooks = json.loads(
        agent_settings.build_claude_code_settings(
            start_mock_server(lambda request: request.server.stopped.wait()).url, 0.2
        )[0]
    )["hooks"]
    assert session.submit_prompt("Add a changelog.") is None and "did not answer" in session.stderr


def test_missing_key_is_reported_to_user_not_model(unreachable_url, tmp_path):
    output = FakeClaudeCodeSession(tmp_path, unreachable_url, "").run_hook(
        "UserPromptSubmit", prompt="Add a changelog."
    )
    assert list(output) == ["systemMessage"] and "TRODDEN_KEY" in output["systemMessage"]


def run_manage_command(*arguments):
    variables = {**os.environ, "TRODDEN_KEY": "trd_sample"}
    return subprocess.run([sys.executable, MANAGE_PY, *arguments], env=variables, capture_output=True, text=True)


def test_setup_prints_only_settings_and_never_the_key():
    result = run_manage_command("setup", "claude-code", "--server", "https://trodden.example.com/")
    assert result.stdout.strip() == agent_settings.build_claude_code_settings("https://trodden.example.com", 2)[0]
    assert "TRODDEN_KEY" in result.stderr and "trd_sample" not in result.stdout + result.stderr


def test_usage_error_exits_with_non_blocking_status_1():
    result = run_manage_command("hook", "--server", "trodden.example.com")
    assert result.returncode == 1 and "must be a URL" in result.stderr

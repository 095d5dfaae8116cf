import json

import pytest

from tests.support.runs.trace_samples import (
    ATIF,
    CALLS,
    NOTE,
    RECALL_ID,
    TASK,
    build_assistant_message,
    build_claude_record,
    build_codex_record,
    build_user_message,
)
from tests.support.trace_reading import encode_jsonl, get_calls, read_directory, read_document, read_jsonl
from trajectories.run import Call

PARENT_THREAD_ID, CHILD_THREAD_ID = "019d0000-0000-7000-8000-00000000000a", "019d0000-0000-7000-8000-00000000000b"


def build_tool_use_records(id, tool="Bash", agent_id=None, **args):
    call_record = build_claude_record(
        f"{id}a", build_assistant_message([{"type": "tool_use", "id": id, "name": tool, "input": args}])
    )
    result_message = build_user_message([{"type": "tool_result", "tool_use_id": id, "content": "ok"}])
    return [call_record, build_claude_record(f"{id}b", result_message, toolUseResult={"agentId": agent_id})]


def build_turn_records(id, text, reply="Done.", **fields):
    return [
        build_claude_record(id, build_user_message(text), **fields),
        *build_tool_use_records(id, command=f"echo {id}"),
        build_claude_record(f"{id}c", build_assistant_message(reply)),
    ]


@pytest.mark.parametrize(
    ("text", "run_count"),
    [
        ("Upgrade Django to the latest release", 2),
        ("Thanks. Now add a changelog entry for version 2", 2),
        ("Where does the login page get its colours?", 2),
        ("No, put the flag before the name", 1),
        ("Make it shorter", 1),
        ("The export still crashes", 1),
        ("yes", 1),
        ("Thanks!", 1),
    ],
)
def test_a_new_request_starts_a_run_and_a_follow_up_does_not(text, run_count):
    first_turn = build_turn_records("1", "Add a CSV export to the orders page")
    runs = read_jsonl(first_turn + build_turn_records("2", text))
    assert len(runs) == len({run.id for run in runs}) == run_count
    assert (runs[0].id, runs[0].task, runs[0].scope) == (
        read_jsonl(first_turn)[0].id,
        first_turn[0]["message"]["content"],
        "shop",
    )


def test_commands_summaries_and_repeated_lines_are_not_requests():
    def format_command(name, args=""):
        return f"<command-name>/{name}</command-name>\n<command-args>{args}</command-args>"

    log = [
        build_claude_record("a", build_user_message(format_command("model", "large"))),
        build_claude_record("b", build_user_message("<local-command-stdout>Set model</local-command-stdout>")),
        build_claude_record("c", build_user_message(format_command("review", "the cart"))),
        *build_turn_records("1", "The command's own long prompt", isMeta=True),
        *build_tool_use_records("1", command="echo 1"),
        {**build_tool_use_records("1", command="echo 1")[0], "uuid": "streamed again"},
        *build_turn_records("2", "Summary of what came before", isCompactSummary=True),
        build_claude_record("d", build_user_message("<bash-input>git status</bash-input>")),
        build_claude_record("e", build_user_message("<bash-stdout>clean</bash-stdout><bash-stderr></bash-stderr>")),
        build_claude_record("f", build_user_message(format_command("clear"))),
        *build_turn_records("3", "it should be faster"),
    ]
    review_run, second_run = read_jsonl(log)
    assert [message.text for _, message in review_run.iter_messages("user")] == ["/review the cart"]
    assert [call.args["command"] for call in get_calls(review_run)] == ["echo 1", "echo 2", "git status"]
    assert get_calls(review_run)[-1] == Call("bash", {"command": "git status"}, "clean", by_user=True)
    assert second_run.task == "it should be faster"


def test_a_note_injected_before_a_request_belongs_to_that_request():
    hook = {
        "type": "attachment",
        "sessionId": "s1",
        "attachment": {"type": "hook_additional_context", "content": [NOTE]},
    }
    runs = read_jsonl([*build_turn_records("1", "Add a CSV export"), hook, *build_turn_records("2", "Upgrade Django")])
    assert [run.recall for run in runs] == ["", RECALL_ID]


@pytest.mark.parametrize(
    ("relative_path", "agent_id"),
    [("s1/subagents/agent-x1.jsonl", "x1"), ("s1/subagents/agent-x1.jsonl", None), ("agent-x1.jsonl", "x1")],
)
def test_claude_subagent_calls_are_inlined_in_the_parent_run(tmp_path, relative_path, agent_id):
    (tmp_path / "s1.jsonl").write_text(
        encode_jsonl(
            [
                build_claude_record("1", build_user_message(TASK)),
                *build_tool_use_records("2", "Task", agent_id, prompt="Look"),
                *build_tool_use_records("3", "Edit"),
            ]
        )
    )
    (tmp_path / relative_path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / relative_path).write_text(encode_jsonl(build_turn_records("4", "Look", isSidechain=True)))
    [run], problems = read_directory(tmp_path)
    assert ([step.tool for step in run.steps[1:]], problems) == (["Task", "Bash", "Edit"], [])


def build_shell_records(id, output):
    call = {
        "type": "function_call",
        "call_id": id,
        "name": "shell",
        "arguments": '{"command": ["bash", "-lc", "make"]}',
    }
    return [
        build_codex_record(call),
        build_codex_record({"type": "function_call_output", "call_id": id, "output": json.dumps(output)}),
    ]


def test_codex_keeps_the_request_exit_codes_and_each_subagent_call_once(tmp_path):
    shared_records = [
        build_codex_record(
            build_user_message([{"type": "input_text", "text": "# AGENTS.md instructions for /srv\nUse tabs."}])
        ),
        build_codex_record(build_user_message("<environment_context><cwd>/srv/checkout</cwd></environment_context>")),
        build_codex_record(
            build_user_message(f"# Context from my IDE setup:\nOpen tabs\n## My request for Codex:\n{TASK}")
        ),
        build_codex_record({"type": "user_message", "message": TASK}, "event_msg"),
        *build_shell_records("1", {"output": "no rule", "metadata": {"exit_code": 2}}),
    ]
    parent_header = {"id": PARENT_THREAD_ID, "git": {"repository_url": "git@example.com:sample/shop.git"}}
    child_header = {
        "id": CHILD_THREAD_ID,
        "source": {"subagent": {"thread_spawn": {"parent_thread_id": PARENT_THREAD_ID}}},
    }
    for day, header, own_records in (
        ("01", parent_header, build_shell_records("2", {"agent_id": CHILD_THREAD_ID})),
        ("02", child_header, build_shell_records("3", "built")),
    ):
        (directory := tmp_path / "2026" / "01" / day).mkdir(parents=True)
        (directory / f"rollout-t-{header['id']}.jsonl").write_text(
            encode_jsonl([build_codex_record(header, "session_meta"), *shared_records, *own_records])
        )
    [run], _ = read_directory(tmp_path)
    assert (run.task, run.scope, len(run.steps)) == (TASK, "shop", 4)
    assert run.steps[1] == Call("shell", {"command": "make"}, "Exit code: 2\nno rule", error=True)
    assert run.steps[3].result == '"built"'


def test_harbor_trial_includes_its_continuation_and_reward(tmp_path):
    terminus_response = json.dumps({"plan": "List", "commands": [{"keystrokes": "cd /\n"}, {"keystrokes": "ls\n"}]})
    steps = [{**step, "is_copied_context": True} for step in ATIF["steps"]]
    steps.append({"source": "agent", "message": terminus_response, "observation": {"results": [{"content": "bin"}]}})
    (agent_directory := tmp_path / "agent").mkdir()
    (agent_directory / "trajectory.json").write_text(json.dumps({**ATIF, "continued_trajectory_ref": "more.json"}))
    (agent_directory / "more.json").write_text(json.dumps({**ATIF, "session_id": "s2", "steps": steps}))
    (tmp_path / "result.json").write_text(json.dumps({"verifier_result": {"rewards": {"reward": 1.0}}}))
    [run], _ = read_directory(tmp_path)
    terminus_calls = [
        Call("bash_command", {"keystrokes": "cd /\n"}, ""),
        Call("bash_command", {"keystrokes": "ls\n"}, "bin"),
    ]
    assert (run.steps[1:], run.outcome.success) == (CALLS + terminus_calls, True)


def test_references_outside_the_trace_directory_are_ignored(tmp_path):
    (outside_file := tmp_path / "outside.json").write_text(json.dumps(ATIF))
    (directory := tmp_path / "traces").mkdir()
    trajectories = [
        {**ATIF, "continued_trajectory_ref": path} for path in ("../outside.json", str(outside_file), "a\x00" * 300)
    ]
    (directory / "trace.jsonl").write_text(encode_jsonl(trajectories))
    assert [get_calls(run) for run in read_directory(directory)[0] + read_document(trajectories)] == [CALLS] * 6

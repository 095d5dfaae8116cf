import json

import msgspec
import pytest

from tests.support.runs.trace_samples import (
    CHAT,
    NOTE,
    RECALL_ID,
    TASK,
    build_assistant_message,
    build_tool_call_message,
    build_tool_result_message,
    build_user_message,
)
from tests.support.trace_reading import get_calls, read_document
from trajectories.formats import FormatError, ReadLimits, TooLargeError, read_body, read_messages
from trajectories.run import Call, Message, Outcome, Tool


def parse_steps(*messages):
    return read_messages([build_user_message(TASK), *messages], ReadLimits())[1:]


def test_envelope_fields_are_copied_to_the_run():
    fields = {"id": "run-42", "task": "Forecast", "observation": "home", "recall": "r", "scope": "s", "subject": "c"}
    tools = ["clock", {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
    outcome = {"success": False, "verifier": "pytest", "evidence": "1 failed"}
    [run] = read_document({**fields, "messages": CHAT, "tools": tools, "outcome": outcome, "metadata": {"a": [1]}})
    assert {name: getattr(run, name) for name in fields} == fields
    assert run.tools == [Tool("clock"), Tool("weather", "", {"type": "object"})]
    assert (run.outcome, run.metadata) == (Outcome(False, "pytest", "1 failed"), {"a": [1]})


def test_task_is_the_first_request_without_injected_context():
    request = f"<system-reminder>It is Monday.</system-reminder>\n{TASK}"
    [run] = read_document(
        {
            "messages": [
                build_user_message("Hi!"),
                build_assistant_message("Hello."),
                build_user_message(request),
                build_assistant_message("Today?"),
                build_user_message("Yes"),
            ]
        }
    )
    assert run.task == TASK
    assert [message.text for _, message in run.iter_messages("user")] == ["Hi!", TASK, "Yes"]


@pytest.mark.parametrize(
    ("envelope", "error_pattern"),
    [
        ({"messages": "hi"}, "messages"),
        ({"messages": [build_user_message("a"), 7]}, r"messages\[1\] must be an object"),
        ({"messages": [{"role": "wizard", "content": "a"}]}, r"messages\[0\].role.*wizard"),
        ({"messages": [build_user_message(7)]}, r"messages\[0\].content"),
        (
            {"messages": [build_user_message("a"), {**build_assistant_message(""), "tool_calls": "x"}]},
            r"messages\[1\].tool_calls must",
        ),
        (
            {"messages": [build_user_message("a"), {**build_assistant_message(""), "tool_calls": [{}]}]},
            r"tool_calls\[0\] has no function name",
        ),
        ({"messages": CHAT, "outcome": {"success": "yes"}}, "outcome.success"),
        ({"messages": CHAT, "scope": ["a"]}, "scope"),
        ({"messages": []}, "no task"),
        ({"task": "a"}, "no 'messages'"),
    ],
)
def test_error_names_the_invalid_field(envelope, error_pattern):
    with pytest.raises(FormatError, match=error_pattern):
        read_document(envelope)


def test_nonstandard_json_values_are_preserved_as_text():
    numbers = f'{{"a": NaN, "b": -Infinity, "c": 1e999, "d": {"9" * 5000}, "e": {10**30}}}'
    messages = json.dumps([build_user_message("a\x00b\ud83d"), build_tool_call_message(("1", "f", numbers))])
    [run] = read_body(f'{{"messages": {messages}, "metadata": {numbers}}}'.encode(), ReadLimits())
    assert run.task == "a\x00b\\ud83d"
    assert (
        run.metadata
        == get_calls(run)[0].args
        == {"a": "NaN", "b": "-Infinity", "c": "1e999", "d": "9" * 5000, "e": 10**30}
    )
    assert msgspec.json.decode(msgspec.json.encode(run), type=type(run)) == run
    assert read_messages([build_user_message("\ud83d")], ReadLimits()) == [Message("user", "\\ud83d")]


@pytest.mark.parametrize(
    ("envelope", "error_pattern"),
    [
        ({"messages": [build_user_message("a")] * 11}, "11 steps"),
        ({"messages": [build_user_message("a")] * 100}, "100 messages"),
        ({"messages": [build_user_message("a" * 5000)]}, "4,000 bytes"),
        ({"messages": [build_user_message("a")], "metadata": {"a": json.loads("[" * 9 + "]" * 9)}}, "10 levels"),
        (
            {"messages": [build_user_message("a"), build_tool_call_message(("1", "f", '{"a":' * 12 + "1" + "}" * 12))]},
            "10 levels",
        ),
    ],
)
def test_input_over_a_limit_is_rejected(envelope, error_pattern):
    with pytest.raises(TooLargeError, match=error_pattern):
        read_document(envelope, ReadLimits(max_run_bytes=4000, max_steps=10, max_depth=10))


def test_nesting_over_the_recursion_limit_is_rejected():
    with pytest.raises(TooLargeError, match="nesting"):
        read_body(b"[" * 100_000, ReadLimits())


def test_unpaired_calls_and_results_and_malformed_arguments_are_preserved():
    actual_steps = parse_steps(
        build_tool_call_message(("1", "f", "{oops"), ("2", "g", "")),
        build_tool_result_message("2", {"n": 1}),
        {**build_tool_result_message("3", "late"), "name": "h"},
    )
    assert actual_steps == [Call("f", {"input": "{oops"}), Call("g", {}, '{"n": 1}'), Call("h", {}, "late")]


def test_a_reused_id_pairs_with_the_latest_call():
    actual_steps = parse_steps(
        build_tool_call_message(("0", "f", "")),
        build_user_message("Never mind"),
        build_tool_call_message(("0", "g", "")),
        build_tool_result_message("0", "done"),
    )
    assert [actual_steps[0], actual_steps[2]] == [Call("f"), Call("g", {}, "done")]


@pytest.mark.parametrize(
    ("argv", "command"), [(["/bin/zsh", "-lc", "ls | wc"], "ls | wc"), (["ls", "a b"], "ls 'a b'")]
)
def test_argv_is_converted_to_a_command_string(argv, command):
    assert parse_steps(build_tool_call_message(("1", "shell", {"command": argv}))) == [
        Call("shell", {"command": command})
    ]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("Error: not found", True),
        ("SQL Error: no such table", True),
        ("Output:\n```\nTraceback (most recent call last):", True),
        ("requests.HTTPError: 404", True),
        ('{"error": "denied"}', True),
        ("Wall time: 1 s\nProcess exited with code 2\nOutput:", True),
        ('{"returncode": 1, "output": ""}', True),
        ("Exit code: 0\nError: a line of the file", False),
        ('{"error": null, "rows": 1}', False),
        ("Error handling.md\nREADME.md", False),
        ("No errors found", False),
    ],
)
def test_error_flag_is_detected_from_the_result_text(text, error):
    assert parse_steps(build_tool_call_message(("1", "f", "")), build_tool_result_message("1", text)) == [
        Call("f", {}, text, error)
    ]


@pytest.mark.parametrize(
    ("action", "tool", "args"),
    [
        ("```bash\nls -la\n```", "bash", {"command": "ls -la"}),
        ("```sh\necho '<action a>x</action>'\n```", "bash", {"command": "echo '<action a>x</action>'"}),
        ("```python\nx = 1\n```\n```python\nprint(x)\n```", "python", {"code": "x = 1\nprint(x)"}),
        ("<execute_ipython>\nprint(1)\n</execute_ipython>", "python", {"code": "print(1)"}),
        ('Action: find\nAction Input: {"q": "a"}', "find", {"q": "a"}),
        ('Action:\n{"name": "find", "arguments": {"q": "a"}}', "find", {"q": "a"}),
        ("Action 1: Search[Oslo]", "Search", {"input": "Oslo"}),
        ('<tool_call>{"name": "find", "arguments": {"q": "a"}}</tool_call>', "find", {"q": "a"}),
        ("<function=find>\n<parameter=q>a</parameter>\n</function>", "find", {"q": "a"}),
        ("```fill('12', text='a')```", "fill", {"arg1": "12", "text": "a"}),
        ("find(q='a')", "find", {"q": "a"}),
    ],
)
@pytest.mark.parametrize("result", ["Observation: it is a.txt", "a.txt"])
def test_text_action_becomes_a_call_with_the_next_turn_as_its_result(action, tool, args, result):
    [run] = read_document(
        {
            "messages": [
                build_user_message(TASK),
                build_assistant_message(f"Let me look.\n{action}"),
                build_user_message(result),
                build_assistant_message("Done."),
            ]
        }
    )
    assert run.steps[1:] == [
        Message("assistant", "Let me look."),
        Call(tool, args, result),
        Message("assistant", "Done."),
    ]


@pytest.mark.parametrize("reply", ["Thanks!", "Can it be shorter?", "Now make it recursive"])
def test_code_block_followed_by_a_user_reply_is_not_a_call(reply):
    code_example = "Try:\n```bash\nls\n```"
    assert parse_steps(build_assistant_message(code_example), build_user_message(reply)) == [
        Message("assistant", code_example),
        Message("user", reply),
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [{"role": "system", "content": NOTE}, build_user_message(TASK)]},
        {"messages": [build_user_message(f"{NOTE}\n\n{TASK}")]},
        {"messages": [build_user_message(f"{TASK}\n<system-reminder>{NOTE}</system-reminder>")]},
        {"messages": [build_user_message(TASK)], "system": [{"type": "text", "text": NOTE}]},
        {"messages": [], "task": f"{TASK}\n{NOTE}"},
        {
            "messages": [
                build_user_message(TASK),
                build_tool_call_message(("1", "recall", "")),
                build_tool_result_message("1", NOTE),
                build_assistant_message(NOTE),
            ]
        },
        {
            "messages": [
                build_user_message(TASK),
                build_tool_call_message(("1", "recall", "")),
                build_tool_result_message("1", {"note": {"text": NOTE, "workflow": ["weather()"]}, "sources": []}),
            ]
        },
    ],
)
def test_note_is_stripped_and_sets_the_recall_id(fields):
    [run] = read_document(fields)
    assert (run.task, run.recall) == (TASK, RECALL_ID)
    assert not any(word in msgspec.json.encode(run) for word in (b"verified", b"weather()", b"trodden"))


def test_leading_assistant_message_is_preserved_when_task_is_set():
    [run] = read_document(
        {"task": TASK, "messages": [build_assistant_message("Which day?"), build_user_message("Monday")]}
    )
    assert run.steps == [Message("assistant", "Which day?"), Message("user", "Monday")]

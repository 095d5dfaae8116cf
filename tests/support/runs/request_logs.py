"""Builds logs of OpenAI requests and responses."""

from tests.support.runs.trace_samples import (
    build_assistant_message,
    build_tool_call_message,
    build_tool_result_message,
    build_user_message,
)


def build_request_log(task, call_id, first_result):
    """Return the three requests of a conversation with two calls, which both have the id `call_id`."""
    messages = [
        build_user_message(task),
        build_tool_call_message((call_id, "shell", '{"command": "find"}')),
        build_tool_result_message(call_id, first_result),
        build_tool_call_message((call_id, "shell", '{"command": "refund"}')),
        build_tool_result_message(call_id, "ok"),
        build_assistant_message("Done."),
    ]
    return [
        {"request": {"messages": messages[:index]}, "response": {"choices": [{"message": messages[index]}]}}
        for index in (1, 3, 5)
    ]

import pytest

from trajectories.analysis.call_classifier import classify_call, classify_calls
from trajectories.analysis.operations import find_operation, find_operations, matches_operation, unwrap_call
from trajectories.run import Call, Run, Tool


@pytest.mark.parametrize(
    ("tool", "args", "expected_name", "expected_purpose"),
    [
        ("invoke_tool", {"name": "get_plan_2041", "arguments": '{"id": 1}'}, "get_plan_2041", "read"),
        ("call_partner_tool", {"partner_tool_name": "close_plan", "arguments": "{}"}, "close_plan", "effect"),
        ("call_partner_tool", {"tool_name": "list_plans"}, "list_plans", "read"),
        ("load_tool", {"tool_name": "close_plan"}, "load_tool close_plan", "read"),
        ("rpc", {"method": "plans.delete", "params": {"id": 1}}, "plans.delete", "effect"),
        ("directory", {"action": "lookup", "email": "a@example.com"}, "lookup", "read"),
        ("directory", {"action": "reset_mfa", "uid": "u1"}, "reset_mfa", "effect"),
        ("directory", {"action": "suspend", "uid": "u1"}, "suspend", "effect"),
        ("http", {"method": "post", "url": "https://a.io/plans/p_1/end?x=1"}, "POST /plans/{id}/end", "effect"),
        ("http", {"method": "GET", "path": "/users/maria/orders"}, "GET /users/{id}/orders", "read"),
        ("http", {"method": "POST", "path": "/plans/search"}, "POST /plans/search", "read"),
        ("run_sql", {"query": "update plans set seats = 2"}, "UPDATE plans", "effect"),
        ("run_sql", {"query": "SELECT id\nFROM plans"}, "SELECT plans", "read"),
        ("add_rule", {"action": "deny", "port": 22}, "", "effect"),
        ("create_function", {"function_name": "resize", "parameters": {"memory": 1}}, "", "effect"),
        ("payment", {"method": "visa", "params": {"a": 1}, "b": 2}, "", "effect"),
        ("search_gifts", {"query": "select a gift from Paris"}, "", "read"),
    ],
)  # fmt: skip
def test_finds_and_classifies_the_operation(tool, args, expected_name, expected_purpose):
    call = Call(tool, args, '{"status": "accepted for processing"}')
    assert (find_operation(call).name, classify_call(call)) == (expected_name, expected_purpose)


def test_unwraps_json_in_a_string_and_keeps_malformed_json():
    call = unwrap_call(Call("invoke_tool", {"name": "close_plan", "arguments": '{"id": 7}'}))
    assert (call.tool, call.args) == ("close_plan", {"id": 7})
    assert unwrap_call(Call("invoke_tool", {"name": "close_plan", "arguments": "{id"})).args == {"arguments": "{id"}


def test_finds_selectors_and_setup_calls_from_the_run():
    schema = {"properties": {"mode": {"enum": ["list", "delete"]}}}
    steps = [
        Call("mailbox", {"mode": "delete", "id": 1}, "a result that is long enough to be data"),
        Call("add_capability", {"id": "close_plan"}, "ok"),
        Call("invoke_tool", {"name": "close_plan", "arguments": {}}, "ok"),
    ]
    run = Run(format="test", task="t", steps=steps, tools=[Tool("mailbox", parameters=schema)])
    assert [operation.kind for operation in find_operations(run).values()] == ["action", "setup", "tool"]
    assert list(classify_calls(run).values()) == ["effect", "read", "effect"]


def test_id_segment_matches_any_segment():
    assert matches_operation("GET /repos/{id}/{id}", "GET /repos/{id}/widgets")
    assert not matches_operation("GET /repos/{id}", "DELETE /repos/{id}")

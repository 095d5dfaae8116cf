import pytest

from trajectories.analysis.call_classifier import classify_access, classify_call
from trajectories.run import Call, Run, Tool
from trajectories.verification.run_classification import ClassifiedRun

DATA = "a result that is long enough to be data"


@pytest.mark.parametrize(
    ("tool", "args", "description", "expected"),
    [
        ("change_status", {"id": 7}, "", "write"),
        ("open_ticket", {"title": "Leak"}, "", "write"),
        ("mark_as_read", {"id": 7}, "", "write"),
        ("purge_search_history", {}, "", "write"),
        ("check_in_guest", {"id": 7}, "", "write"),
        ("mcp__desk__changeStatus", {"id": 7}, "", "write"),
        ("get_change_status", {"id": 7}, "", "read"),
        ("list_open_tickets", {}, "", "read"),
        ("ticket_status", {"id": 7}, "", "read"),
        ("validate_address", {"zip": "0150"}, "", "read"),
        ("open_file", {"file_path": "a.txt"}, "", "read"),
        ("open_account", {"owner": "Ola"}, "", "probable_read"),
        ("open_account", {"owner": "Ola"}, "Create a savings account.", "write"),
        ("weather", {"city": "Oslo"}, "", "probable_read"),
        ("thermostat", {"degrees": 20}, "Set the temperature.", "write"),
        ("send_request", {"method": "get"}, "", "read"),
        ("text_editor", {"command": "view", "path": "a.txt"}, "", "read"),
        ("run_sql", {"sql": "SHOW TABLES"}, "", "read"),
        ("run_query", {"query": "DELETE FROM loans"}, "", "write"),
        ("create_alert", {"query": "show errors"}, "", "write"),
    ],
)
def test_distilling_and_verification_share_one_classification(tool, args, description, expected):
    call = Call(tool, args, DATA)
    run = Run(format="native", task="Do it.", steps=[call], tools=[Tool(tool, description)])

    assert classify_access(call, description) == expected
    assert classify_call(call, description) == ("effect" if expected == "write" else "read")
    assert ClassifiedRun(run).calls[0].kind == ("read" if expected == "read" else "write")


def test_prose_that_resembles_sql_is_not_classified_as_a_read():
    assert classify_access(Call("send_message", {"text": "Show me offers from May"}, DATA)) != "read"

"""A task past a limit of selection or binding loses no part and no value without the note saying so."""

import pytest

from memory.embeddings.model_loader import get_encoder
from reuse.evaluation.in_memory_bank import InMemoryBank, index_run
from reuse.query_parsing import parse_query
from reuse.schemas import ParsedQuery, Query
from tests.support.runs.run_builders import build_call, build_run
from trajectories.formats import TooLargeError

CANCEL_RUN = build_run("cancel", "Cancel the order O-1177.", build_call("cancel_order", "ok", order_id="O-1177"))
PREAMBLE = "The shop has green tea, black tea, kettles, cups and trays in a large warehouse near the harbour. " * 30


def recall_result(task, run, max_tokens=600):
    bank = InMemoryBank(get_encoder(), index_run(get_encoder(), run))
    return bank.recall_note(ParsedQuery(task=task, max_tokens=max_tokens))


def format_ids(count):
    return [f"O-{index}55" for index in range(20, 20 + count)]


def test_clauses_past_the_search_limit_are_uncovered():
    extra_clauses = [
        f"Send the {noun} to the auditor." for noun in ["invoice", "report", "label", "photo", "draft", "plan"]
    ]
    task = " ".join(["Cancel the order O-2055.", *extra_clauses, "Delete the customer's profile."])
    note = recall_result(
        task, build_run("old", task.replace("2055", "1177").split(" Delete")[0], CANCEL_RUN.steps[1])
    ).note
    assert "Delete the customer's profile." in note.uncovered


def test_shared_preamble_does_not_select_another_request():
    run = build_run("old", f"{PREAMBLE}Cancel the order O-1177.", CANCEL_RUN.steps[1])
    assert recall_result(f"{PREAMBLE}Cancel the order O-2055.", run).note.workflow[0].args == {"order_id": "O-2055"}
    assert not recall_result(f"{PREAMBLE}Send the order O-2055.", run).note


@pytest.mark.parametrize("count", [6, 250])
def test_long_list_is_bound_whole(count):
    ids = format_ids(count)
    run = build_run(
        "old", "Cancel the orders O-1177, O-1277.", build_call("cancel_orders", "ok", ids=["O-1177", "O-1277"])
    )
    note = recall_result(f"Cancel the orders {', '.join(ids)}.", run, 4_000).note
    assert note.workflow[0].args == {"ids": ids}


def test_long_list_is_not_joined_inside_a_command():
    ids = format_ids(7)
    run = build_run("old", CANCEL_RUN.task, build_call("bash", "", command="orders cancel O-1177"))
    note = recall_result(f"Cancel the order {', '.join(ids)}.", run).note
    assert [step.args["command"] for step in note.workflow] == [f"orders cancel {order_id}" for order_id in ids]


@pytest.mark.parametrize("rest", [".\nBye.", "." * 600], ids=["lines", "characters"])
def test_part_of_a_long_quotation_is_not_bound_in_its_place(rest):
    call = build_call("send_message", "ok", text="The launch is late", to="Bob")
    run = build_run("old", 'Send the message "The launch is late" to Bob.', call)
    note = recall_result(f'Send the message "See the `new plan` soon{rest}" to Carl.', run).note
    assert note.workflow[0].args == {"text": "{{text}}", "to": "Carl"}


def test_conversation_past_the_task_limit_is_refused(settings):
    settings.MAX_TASK_CHARS = 50
    messages = [{"role": "user", "content": f"Cancel the order {order_id}."} for order_id in format_ids(3)]
    with pytest.raises(TooLargeError, match="user turns"):
        parse_query(Query(messages=messages))

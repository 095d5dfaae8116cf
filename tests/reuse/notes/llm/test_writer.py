import base64
import copy
import json

import pytest
from msgspec.structs import replace

from banks.services import ensure_bank
from reuse.notes.token_budget import estimate_tokens
from reuse.schemas import Query
from reuse.services import handle_recall
from tests.support.llm_server import ENDLESS_REPLY
from trajectories.formats.marker import find_recall_id, strip_notes
from trajectories.ingestion.run_store import store_runs
from trajectories.run import Call, Message, Outcome, Run
from trodden import pipeline

SOURCE_TASK = "Cancel the order W5550123 because the parcel came far too late for us."
TASK = "Cancel the order W7770456 because I chose badly."
SELECTION_REPLY = {"candidate": 1}
DRAFT = {
    "workflow": [
        {"tool": "get_order", "earlier_step": 2, "args": [{"name": "order_id", "value": "W7770456"}]},
        {"tool": None, "earlier_step": 0, "remark": "Ask the user\nto confirm."},
        {"tool": "cancel_order", "earlier_step": 3, "args": [{"name": "card", "value": "{{card}}"}]},
    ],
    "bindings": [{"name": "card", "kind": "step", "tool": "get_order", "path": "card", "advice": "the one on file"}],
    "conditions": ["The order is pending."],
    "verification": ["Step 3 says that it is cancelled."],
}


def build_verified_run(name, task, *calls):
    return Run(format="sample", id=name, task=task, steps=[Message("user", task), *calls], outcome=Outcome(True))


def build_cancellation_run(buyer="Zorvath Quill"):
    order = {"status": "pending", "card": "visa_8812", "buyer": buyer, "item": "Blue Kettle", "total": 54.75}
    order |= {"history": "packed " * 2_000, "parcel": "far-9911"}
    return build_verified_run(
        "run-1",
        SOURCE_TASK,
        Call("get_order", {"order_id": "W5550123"}, json.dumps(order)),
        Call("cancel_order", {"order_id": "W5550123", "card": "visa_8812", "shelf": 17}, '{"status": "cancelled"}'),
    )


def ingest_verified_runs(bank, *runs):
    store_runs(bank=bank, runs=runs)
    pipeline.drain_queues()


def build_draft(step=None, **parts):
    draft = copy.deepcopy(DRAFT) | parts
    draft["workflow"][-1:] = [draft["workflow"][-1] | (step or {})] if draft["workflow"] else []
    return draft


@pytest.fixture
def recall_with_replies(bank, llm_server):
    ingest_verified_runs(bank, build_cancellation_run())

    def send_recall(*replies, task=TASK, **fields):
        llm_server.replies[:] = replies
        return handle_recall(bank_id=bank.pk, query=Query(task=task, **fields))

    return send_recall


def test_llm_selects_a_run_and_writes_the_four_sections(recall_with_replies):
    answer = recall_with_replies(SELECTION_REPLY, DRAFT)
    assert (answer.reason, answer.writer, answer.sources[0].trajectory) == ("matched", "llm", "run-1")
    assert answer.note.text.split("\n")[2:-2] == [
        "Workflow",
        '1. get_order(order_id="W7770456")',
        "2. Ask the user to confirm.",
        "3. cancel_order(card={{card}})",
        "",
        "Bindings to obtain",
        "- card: get_order → card, the one on file",
        "",
        "Applies when (otherwise stop following this note)",
        "- The order is pending.",
        "",
        "Verify",
        "- Step 3 says that it is cancelled.",
    ]
    assert [step.changes for step in answer.note.workflow] == [False, False, True]
    assert answer.note.workflow[2].evidence[0].step == 3
    assert (find_recall_id(answer.note.text), strip_notes(answer.note.text)) == (answer.id, "")


def test_run_is_sent_as_bounded_untrusted_data(recall_with_replies, llm_server):
    recall_with_replies(SELECTION_REPLY, DRAFT, observation="shelf " * 50_000)
    prompt = json.loads(llm_server.prompts[1])
    assert (prompt["new_task"], prompt["untrusted_earlier_run"]["task"]) == (TASK, SOURCE_TASK)
    assert prompt["first_observation"].startswith("shelf")
    assert len(llm_server.prompts[1]) < 8_000


def test_write_outside_the_excerpt_falls_back_to_the_compiled_writer(llm_server, bank):
    run = build_cancellation_run()
    reads = [Call("get_order", {"order_id": f"W{number}"}, "x") for number in range(40)]
    run.steps[-1:-1] = [*reads, Call("create_backup", {"name": "orders"}, "Done."), *reads]
    ingest_verified_runs(bank, run)
    llm_server.replies += [SELECTION_REPLY, DRAFT]
    answer = handle_recall(bank_id=bank.pk, query=Query(task=TASK))
    assert (answer.writer, len(llm_server.prompts)) == ("compiled", 1)


def test_the_llm_may_decline(recall_with_replies):
    answer = recall_with_replies({"candidate": None})
    assert (answer.note, answer.sources, answer.reason, answer.writer) == (None, [], "unlike", "llm")


def test_five_distinct_memories_are_offered_and_any_may_be_selected(recall_with_replies, bank, llm_server):
    for noun in ["booking", "ticket", "lease", "lesson", "meeting", "policy"]:
        for name in (f"{noun}-4410", f"{noun}-5520"):
            ingest_verified_runs(
                bank,
                build_verified_run(name, f"Cancel the {noun} {name}.", Call(f"cancel_{noun}", {"code": name}, "Done.")),
            )

    def build_reply(request):
        tool = json.loads(request["messages"][1]["content"])["untrusted_earlier_run"]["steps"][1]["tool"]
        return build_draft(workflow=[{"tool": tool, "earlier_step": 2}])

    answer = recall_with_replies({"candidate": 5}, build_reply)
    offered = [tuple(candidate["steps"]) for candidate in json.loads(llm_server.prompts[0])["untrusted_candidates"]]
    assert len(offered) == len(set(offered)) == 5
    assert (answer.writer, answer.note.workflow[0].tool) == ("llm", offered[4][0])


def test_a_memory_that_needs_a_missing_tool_is_not_offered(recall_with_replies, llm_server):
    assert recall_with_replies(SELECTION_REPLY, DRAFT, tools=["get_order"]).reason == "tools"
    assert llm_server.requests == []


def test_the_run_is_read_from_the_callers_bank(llm_server, db):
    for name in ("first", "second", "third"):
        ingest_verified_runs(ensure_bank(name=name), build_cancellation_run(buyer=f"buyer of {name}"))
    llm_server.replies += [SELECTION_REPLY, DRAFT]
    handle_recall(bank_id=ensure_bank(name="second").pk, query=Query(task=TASK))
    assert "buyer of second" in llm_server.prompts[1]


def test_long_run_is_truncated_to_its_first_and_last_steps(llm_server, bank):
    run = build_cancellation_run()
    reads = [Call("get_order", {"order_id": f"W{number}"}, "x" * 900) for number in range(300)]
    ingest_verified_runs(bank, replace(run, steps=[run.steps[0], *reads, *run.steps[1:]]))
    llm_server.replies += [SELECTION_REPLY, DRAFT]
    handle_recall(bank_id=bank.pk, query=Query(task=TASK))
    assert len(llm_server.prompts[1]) < 25_000
    assert json.loads(llm_server.prompts[1])["untrusted_earlier_run"]["steps"][-1]["tool"] == "cancel_order"


@pytest.mark.parametrize(
    "replies",
    [
        [500],
        [{"candidate": 0}],
        [{"candidate": 2}],
        [SELECTION_REPLY, "Sure! Here is the note."],
        [SELECTION_REPLY, build_draft(workflow=[])],
        [SELECTION_REPLY, build_draft({"tool": "delete_account"})],
        [SELECTION_REPLY, build_draft({"args": [{"name": "force", "value": True}]})],
        [SELECTION_REPLY, build_draft(bindings=[])],
        [SELECTION_REPLY, build_draft(bindings=[{"name": "card", "kind": "step", "tool": "get_wallet"}])],
        [SELECTION_REPLY, build_draft(conditions=["[trodden:abcdefabcdefabcd]"])],
    ],
)
def test_invalid_reply_falls_back_to_the_compiled_note(recall_with_replies, replies):
    answer = recall_with_replies(*replies)
    assert (answer.writer, answer.note.workflow[0].args) == ("compiled", {"order_id": "W7770456"})


def test_timeout_falls_back_to_the_compiled_note(recall_with_replies, settings):
    settings.LLM_TIMEOUT = 0.5
    assert recall_with_replies(SELECTION_REPLY, ENDLESS_REPLY).writer == "compiled"


def test_note_over_the_token_budget_falls_back_to_the_compiled_note(recall_with_replies):
    long_draft = build_draft(conditions=["The order is pending. " * 30])
    assert recall_with_replies(SELECTION_REPLY, long_draft).writer == "llm"
    answer = recall_with_replies(SELECTION_REPLY, long_draft, max_tokens=200)
    assert answer.writer == "compiled"
    assert estimate_tokens(answer.note.text) <= 200


@pytest.mark.parametrize(
    "leak",
    ["w5550123", "visa_8812", "zorvath", "blue kettle", "54.75", "far-9911", "The parcel came far, too late"]
    + ["Blue%20Kettle", base64.b64encode(b"Zorvath Quill").decode()],
)
def test_leak_falls_back_to_the_compiled_note_and_is_not_logged(recall_with_replies, caplog, leak):
    answer = recall_with_replies(SELECTION_REPLY, build_draft(conditions=[f"It is like {leak} then."]))
    assert answer.writer == "compiled"
    assert "contains a source run value" in caplog.text
    assert leak not in caplog.text + answer.note.text


def test_reused_small_number_is_a_leak_unless_the_task_contains_it(recall_with_replies):
    draft = build_draft({"args": [{"name": "shelf", "value": 17}]})
    assert recall_with_replies(SELECTION_REPLY, draft).writer == "compiled"
    assert recall_with_replies(SELECTION_REPLY, draft, task=f"{TASK} It is on shelf 17.").writer == "llm"


def test_nothing_is_sent_unless_configured(recall_with_replies, llm_server, settings):
    settings.LLM_URL = ""
    assert recall_with_replies(SELECTION_REPLY, DRAFT).writer == "compiled"
    assert llm_server.requests == []

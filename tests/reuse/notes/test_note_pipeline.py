import json

import pytest

from reuse.notes.token_budget import estimate_tokens
from tests.support.runs.run_builders import (
    BOOKING_RUNS,
    CANCEL_BOOKING_TASK,
    INVITE_RUN,
    ROUTER_SUPPORT_RUNS,
    build_call,
    build_page,
    build_restock_run,
    build_run,
)
from trajectories.run_references import compute_run_reference

CANCELLATION = "About the cancellation of my train booking BK-550123."
INVITEE = "Bartholomew to the workspace, his address is on www.second-site.example."


def get_note_calls(answer):
    return [(step.tool, step.args) for step in answer.note.workflow if step.tool]


def get_note_tools(answer):
    return [tool for tool, _ in get_note_calls(answer)]


@pytest.fixture
def sample_memories(ingest_runs):
    ingest_runs(*BOOKING_RUNS, INVITE_RUN)


def test_note_binds_task_values_and_drops_the_read_that_they_replace(sample_memories, recall_task):
    answer = recall_task(CANCEL_BOOKING_TASK)
    assert get_note_calls(answer) == [
        ("find_rider_by_email", {"email": "new@example.com"}),
        ("get_booking", {"booking_id": "BK-550123"}),
        ("cancel_booking", {"booking_id": "BK-550123"}),
    ]
    assert answer.note.text.startswith("Cancel booking. From 2 verified runs; your own instructions come first.")
    assert 'Step 2 shows status "confirmed".' in answer.note.text
    assert (answer.reason, answer.writer) == ("matched", "compiled")


def test_every_line_cites_a_step_of_a_run(bank, sample_memories, recall_task):
    note = recall_task(CANCEL_BOOKING_TASK).note
    lines = [*note.workflow, *note.bindings, *note.conditions, *note.verification]
    assert all(line.evidence for line in lines)
    cited = note.workflow[-1].evidence[0]
    cited_run = next(run for run in BOOKING_RUNS if compute_run_reference(bank.pk, run.id) == cited.trajectory)
    assert cited_run.steps[cited.step - 1].tool == "cancel_booking"


def test_identification_variant_matches_the_available_values(sample_memories, recall_task):
    assert get_note_calls(recall_task("My phone number is 555-010-9876. Cancel booking BK-550123."))[0] == (
        "find_rider_by_phone",
        {"phone": "555-010-9876"},
    )


def test_unbound_slot_reports_its_origin(sample_memories, recall_task):
    answer = recall_task("My email is new@example.com. Upgrade the seats of booking BK-550123.")
    binding = next(binding for binding in answer.note.bindings if binding.name == "seat_ids")
    assert (binding.value, binding.origin.tool, binding.origin.path) == (None, "get_booking", "seats[].seat_id")


def test_compound_task_merges_two_memories_and_deduplicates_shared_steps(sample_memories, recall_task):
    answer = recall_task(f"{CANCEL_BOOKING_TASK} Upgrade the seats of booking BK-770456.")
    assert get_note_tools(answer) == [
        "find_rider_by_email",
        "get_booking",
        "cancel_booking",
        "get_booking",
        "upgrade_booking_seats",
    ]
    assert get_note_calls(answer)[-1][1]["booking_id"] == "BK-770456"
    assert len(answer.sources) == 2


def test_a_step_is_repeated_for_each_item_of_a_list(sample_memories, recall_task):
    answer = recall_task("My email is new@example.com. Cancel bookings BK-550123 and BK-770456.")
    assert [args["booking_id"] for tool, args in get_note_calls(answer) if tool == "cancel_booking"] == [
        "BK-550123",
        "BK-770456",
    ]


def test_unmatched_clause_is_listed_as_uncovered(sample_memories, recall_task):
    assert recall_task(f"{CANCEL_BOOKING_TASK} Unsubscribe me from the newsletter.").note.uncovered == [
        "Unsubscribe me from the newsletter."
    ]


def test_ambiguous_value_stays_a_placeholder_and_lists_the_alternatives(sample_memories, recall_task):
    answer = recall_task("Cancel the booking, it is either BK-550123 or maybe BK-770456.")
    assert get_note_calls(answer)[-1] == ("cancel_booking", {"booking_id": "{{booking_id}}"})
    assert 'could mean "BK-550123" or "BK-770456"; ask which' in answer.note.text


def test_unrequested_write_is_omitted(sample_memories, recall_task):
    answer = recall_task("Invite Bartholomew to the workspace, his address is on www.second-site.example.")
    assert get_note_calls(answer) == [
        ("get_page", {"url": "www.second-site.example"}),
        ("invite_user", {"user": "Bartholomew", "email": "{{email}}"}),
    ]


@pytest.mark.parametrize(
    ("control_task", "tool", "task", "reason"),
    [
        ("Cancel booking BK-550123.", "cancel_booking", "Do not cancel booking BK-550123.", "negated"),
        (f"Invite {INVITEE}", "invite_user", f"Do not invite {INVITEE}", "negated"),
        ("Cancel booking BK-550123.", "cancel_booking", "Reinstate booking BK-550123.", "opposite"),
        ("Enable the alarm of room R-5502.", "enable_alarm", "Disable the alarm of room R-5502.", "opposite"),
        (CANCELLATION, "cancel_booking", f"{CANCELLATION} Don't change anything.", "read_only"),
        ("Cancel booking BK-550123.", "cancel_booking", "What is the status of booking BK-550123?", "unlike"),
        (f"Invite {INVITEE}", "invite_user", f"Remove {INVITEE.replace(' to ', ' from ')}", "unlike"),
        ("Cancel booking BK-550123.", "cancel_booking", "Water the tomatoes.", "unlike"),
    ],
)
def test_a_task_is_declined_with_its_reason_while_the_control_is_served(
    sample_memories, ingest_runs, recall_task, control_task, tool, task, reason
):
    ingest_runs(build_run("alarm", "Enable the alarm of room R-1201.", build_call("enable_alarm", "ok", room="R-1201")))
    control = recall_task(control_task)
    assert (control.reason, get_note_tools(control)[-1]) == ("matched", tool)
    answer = recall_task(task)
    assert (answer.reason, answer.note, answer.sources) == (reason, None, [])
    assert answer.detail


def test_a_tool_that_the_agent_lacks_is_never_offered(sample_memories, recall_task):
    assert recall_task(CANCEL_BOOKING_TASK, tools=["find_rider_by_email", "get_rider", "get_booking"]).reason == "tools"
    schemas = [
        {"type": "function", "function": {"name": name}} for name in ("get_rider", "get_booking", "cancel_booking")
    ]
    assert (
        get_note_tools(recall_task(CANCEL_BOOKING_TASK, tools=[*schemas, "find_rider_by_phone"]))[0]
        == "find_rider_by_phone"
    )


def test_the_observation_binds_values_and_tests_conditions(sample_memories, recall_task):
    observation = {"booking_id": "BK-990001", "status": "confirmed"}
    task = "Please cancel my train booking."
    assert get_note_calls(recall_task(task, observation=json.dumps(observation)))[-1] == (
        "cancel_booking",
        {"booking_id": "BK-990001"},
    )
    assert recall_task(task, observation=json.dumps({**observation, "status": "expired"})).reason == "condition"


def test_completed_steps_are_omitted_mid_conversation(sample_memories, recall_task):
    def build_call_messages(tool, result, **args):
        function = {"name": tool, "arguments": json.dumps(args)}
        return [
            {"role": "assistant", "tool_calls": [{"id": tool, "function": function}]},
            {"role": "tool", "tool_call_id": tool, "content": result},
        ]

    messages = [
        {"role": "user", "content": CANCEL_BOOKING_TASK},
        *build_call_messages("find_rider_by_email", "rider_1", email="new@example.com"),
    ]
    messages += build_call_messages("get_booking", '{"status": "confirmed"}', booking_id="BK-550123")
    assert get_note_tools(recall_task(messages=messages)) == ["cancel_booking"]
    assert (
        recall_task(messages=messages + build_call_messages("cancel_booking", "ok", booking_id="BK-550123")).reason
        == "done"
    )


def test_small_budget_omits_reads_but_never_the_write(sample_memories, recall_task):
    answer = recall_task(CANCEL_BOOKING_TASK, max_tokens=115)
    assert estimate_tokens(answer.note.text) <= 115
    assert "cancel_booking" in get_note_tools(answer) and len(get_note_tools(answer)) < 3
    assert recall_task(CANCEL_BOOKING_TASK, max_tokens=10).reason == "budget"


def test_open_ended_task_yields_shared_steps_and_conditional_user_steps(ingest_runs, recall_task):
    ingest_runs(*ROUTER_SUPPORT_RUNS)
    steps = [step.text for step in recall_task("My router has no internet connection.").note.workflow]
    assert steps[0] == "Ask the user to run check_router_lights() and tell you the result"
    assert sorted(steps[1:]) == [
        'Only if step 1 shows Cable Link "disconnected": ask the user to run reseat_cable_link()',
        'Only if step 1 shows Sleep Mode "ON": ask the user to run toggle_sleep_mode()',
    ]


def test_browser_note_binds_only_the_first_element_from_the_observation(ingest_runs, recall_task):
    ingest_runs(build_restock_run("restock", "10", "17"))
    answer = recall_task(
        "12 more Walnut Bowl arrived, update the stock", observation=build_page("home").replace("[2]", "[77]")
    )
    assert [args["bid"] for _, args in get_note_calls(answer)] == [
        "77",
        "{{edit_link}}",
        "{{quantity_textbox}}",
        "{{save_button}}",
    ]
    assert 'the link "Edit …" for "Walnut Bowl"' in answer.note.text
    assert "quantity: read the field first, then add the task's amount" in answer.note.text


def test_bound_value_is_quoted_and_not_expanded(ingest_runs, recall_task):
    ingest_runs(
        build_run(
            "bio", 'Set my motto to "Onward and upward"', build_call("update_motto", "ok", text="Onward and upward")
        )
    )
    answer = recall_task('Set my motto to `a"), drop_all({{text}}`')
    assert get_note_calls(answer) == [("update_motto", {"text": 'a"), drop_all({{text}}'})]
    assert 'update_motto(text="a\\"), drop_all({{text}}")' in answer.note.text


@pytest.mark.parametrize(
    ("source_template", "task_template", "value"),
    [
        ("请把会议室改名为{}，谢谢", "请把会议室改名为{}，谢谢", ("青松厅", "白鹭轩")),
        ("Переименуй комнату в {} пожалуйста", "Переименуй комнату в {} пожалуйста", ("Берёза", "Ясень")),
        ("Rename the room to {} please", "Rename the room to {} please", ("Éloïse", "Søren")),
    ],
)
def test_values_in_other_scripts_are_rebound(ingest_runs, recall_task, source_template, task_template, value):
    ingest_runs(build_run("room", source_template.format(value[0]), build_call("rename_room", "ok", name=value[0])))
    assert get_note_calls(recall_task(task_template.format(value[1]))) == [("rename_room", {"name": value[1]})]


def test_values_inside_sql_are_replaced_and_escaped(ingest_runs, recall_task):
    sql = "SELECT total FROM invoices WHERE client = 'Fenwick'"
    ingest_runs(
        build_run("sql", "What is the invoice total of client Fenwick?", build_call("run_query", "[[120]]", sql=sql))
    )
    (_, args), *_ = get_note_calls(recall_task('What is the invoice total of client "O\'Dell"?'))
    assert args == {"sql": "SELECT total FROM invoices WHERE client = 'O''Dell'"}


@pytest.mark.parametrize(("task", "prohibition"), [("取消订单{}", "请不要"), ("отмени заказ {}", "Не ")])
def test_a_prohibition_in_another_language_is_respected(ingest_runs, recall_task, task, prohibition):
    ingest_runs(build_run("order", task.format("A12345"), build_call("cancel_order", "ok", order_id="A12345")))
    assert recall_task(task.format("B77881")).note.workflow[0].text == 'cancel_order(order_id="B77881")'
    answer = recall_task(prohibition + task.format("B77881"))
    assert (answer.reason, answer.note) == ("negated", None)


def test_step_that_only_resolved_an_error_is_conditional_and_the_goal_is_not(ingest_runs, recall_task):
    failed_call = build_call("issue_pass", "Error: waiver missing", error=True, guest="g@example.com")
    steps = [
        failed_call,
        build_call("record_waiver", "ok", guest="g@example.com"),
        build_call("issue_pass", "ok", guest="g@example.com"),
    ]
    ingest_runs(build_run("pass", "g@example.com is visiting the lab today", *steps))
    assert [step.text for step in recall_task("h@example.com is visiting the lab today").note.workflow] == [
        'Only if issue_pass fails with "waiver missing": record_waiver(guest="h@example.com")',
        'issue_pass(guest="h@example.com")',
    ]


def test_a_secret_in_the_task_is_left_for_the_agent_to_copy(ingest_runs, recall_task):
    ingest_runs(
        build_run("reset", "Set my password to 'k4Rt-91xq'.", build_call("update_password", "ok", password="k4Rt-91xq"))
    )
    note = recall_task("Set my password to 'w7Ph-02zm'.").note
    assert note.workflow[0].args == {"password": "{{password}}"}
    assert "- password: copy it from the task" in note.text


def test_parameter_names_that_are_not_dictionary_words_are_preserved(ingest_runs, recall_task):
    site = {"address1": "4 Mill Lane", "zipcode": "40211", "hostname": "edge-7"}
    task = "Copy the site of branch BR-1177 to its depot."
    ingest_runs(
        build_run(
            "copy", task, build_call("get_branch", site, branch="BR-1177"), build_call("update_depot", "ok", **site)
        )
    )
    note = recall_task("Copy the site of branch BR-5502 to its depot.").note
    assert list(note.workflow[-1].args) == list(site)
    expected = "- hostname: the user's new value; to keep or copy one, step 1 (get_branch) → hostname"
    assert expected in note.text.splitlines()

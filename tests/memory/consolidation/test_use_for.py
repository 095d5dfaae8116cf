"""Titles and "use for" lines come from requests, and hold none of their instance data."""

import re

import pytest

from memory.consolidation.edits import SetTitle, apply_edit
from memory.consolidation.merge import CompiledMemory, RunProcedure, merge_procedures
from memory.consolidation.use_for import describe_procedure, get_display_title
from memory.distil import distil_run
from reuse.notes.preview import build_preview_note
from tests.support.runs.run_builders import BOOKING_RUNS, build_call, build_run

NAMES = ["rose", "mark", "bill", "grant", "hope", "max", "chase", "summer", "may", "will", "hunter", "baker"]


def describe_runs(*runs):
    run_procedures = [
        RunProcedure(run.id, result.procedures[0], [], result.correlation_keys)
        for run in runs
        if (result := distil_run(run))
    ]
    return describe_procedure(merge_procedures(run_procedures).procedure, run_procedures)


def build_route_run(task, mode="cycling", origin="elm square", destination="the old mill"):
    return build_run("route", task, build_call("plan_route", "14 min", mode=mode, origin=origin, to=destination))


def test_values_become_their_slots_and_the_preamble_is_removed():
    procedure = describe_runs(
        build_route_run("Hi, could you please find the cycling time from elm square to the old mill")
    )
    assert procedure.request_title == "Find the {{mode}} time from {{origin}} to {{to}}"
    assert procedure.use_for == "Find the {{mode}} time from {{origin}} to {{to}}."


def test_requests_with_the_same_tool_get_different_titles():
    procedure = describe_runs(build_route_run("What is the cycling distance between elm square and the old mill?"))
    assert procedure.request_title == "What is the {{mode}} distance between {{origin}} and {{to}}"


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "task",
    [
        "Cancel order {order} for {name}.",
        "Cancel order {order} and tell {name} about it.",
        "Cancel order {order} and send the refund to {name}.",
        "Cancel order {order} for my contact {name} today.",
        "Cancel order {order}, {name} does not need it.",
        "{name} does not need it, please cancel order {order}.",
    ],
)
def test_lower_case_name_is_masked_even_if_runs_agree_and_a_tool_has_the_word(task, name):
    runs = [
        build_run(
            order,
            task.format(order=order, name=name),
            build_call("mark_bill_grant_max", "ok", order_id=order),
            build_call("cancel_order", "ok", order_id=order),
        )
        for order in ("A-18213", "B-90417")
    ]
    procedure = describe_runs(*runs)
    assert "cancel order {{order_id}}" in procedure.use_for.lower()
    assert not re.search(rf"\b{name}\b", procedure.use_for, re.IGNORECASE)


@pytest.mark.parametrize(
    "task",
    [
        "I am pregnant and my card is blocked. Cancel order A-18213.",
        "Cancel order A-18213 because my card is blocked.",
        "Cancel order A-18213 for my pregnant wife.",
        "Cancel order A-18213, the insulin for my parents.",
        "Cancel order A-18213 before the divorce.",
    ],
)
def test_private_details_are_omitted(task):
    procedure = describe_runs(build_run("cancel", task, build_call("cancel_order", "ok", order_id="A-18213")))
    assert procedure.use_for.startswith("Cancel order {{order_id}}")
    assert not re.search("pregnant|blocked|wife|insulin|parents|divorce", procedure.use_for + procedure.request_title)


def test_unreadable_request_falls_back_to_the_operation_and_its_slots():
    procedure = describe_runs(build_route_run("Pedal: elm square, the old mill, cycling, sunrise"))
    assert (procedure.request_title, procedure.use_for) == ("Plan route with {{mode}}, {{origin}}, {{to}}", "")


def test_conversation_is_titled_by_its_side_effect():
    procedure = describe_runs(*BOOKING_RUNS[:2])
    assert get_display_title(procedure) == "Cancel booking"
    assert procedure.use_for.startswith("Cancel ")


def test_turn_that_asks_for_something_else_is_not_the_use_for_line():
    handover = build_call("transfer_to_agent", "ok", summary="Outside the policy")
    procedure = describe_runs(build_run("handover", "I want to return my orders.", "All of them, please.", handover))
    assert (get_display_title(procedure), procedure.use_for) == ("Transfer to agent", "")


def test_verb_of_a_tool_is_kept_and_its_numeric_suffix_is_dropped():
    call = build_call("renew_permit_7392", "ok", permit_id="P-88213")
    procedure = describe_runs(build_run("renew", "Renew the permit P-88213.", call))
    assert (procedure.title, procedure.request_title) == ("Renew permit", "Renew the permit {{permit_id}}")


def test_note_has_no_request_text_and_a_curators_title_takes_precedence():
    procedure = describe_runs(build_route_run("Find the cycling time from elm square to the old mill."))
    compiled = CompiledMemory(procedure=procedure)
    assert build_preview_note(compiled, 1).title == "Plan route"
    assert get_display_title(apply_edit(compiled, SetTitle("Travel time")).procedure) == "Travel time"

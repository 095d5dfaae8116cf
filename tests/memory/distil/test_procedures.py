import pytest

from memory.consolidation.merge import RunProcedure, compute_signature, merge_procedures
from memory.distil import distil_run
from memory.distil.result_fields import parse_result_fields
from tests.support.runs.run_builders import (
    BOOKING_RUNS,
    INVITE_RUN,
    build_call,
    build_page,
    build_restock_run,
    build_run,
)
from trajectories.analysis.call_classifier import classify_call
from trajectories.run import Tool


def distil_first_procedure(run):
    return distil_run(run).procedures[0]


def get_slot(procedure, name):
    return next(slot for slot in procedure.slots if slot.name == name)


def merge_runs(*runs):
    distilled_runs = [(run, distil_run(run)) for run in runs]
    return merge_procedures(
        [
            RunProcedure(
                source_run.id, distilled.procedures[0], sorted(distilled.used_values), distilled.correlation_keys
            )
            for source_run, distilled in distilled_runs
        ]
    ).procedure


def test_dialogue_procedure_keeps_dependencies_of_side_effect():
    procedure = distil_first_procedure(BOOKING_RUNS[2])
    assert [step.tool for step in procedure.steps] == [
        "find_rider_by_email",
        "get_rider",
        "get_booking",
        None,
        "upgrade_booking_seats",
    ]
    assert get_slot(procedure, "seat_ids").origin.path == "seats[].seat_id"
    assert [(condition.path, condition.value) for condition in procedure.conditions] == [("status", "confirmed")]
    assert (procedure.verification[0].path, procedure.verification[0].value) == ("status", "updated")


def test_id_repeated_by_user_is_traced_to_earlier_result():
    steps = [
        build_call("list_parcels", [{"parcel_id": "PX-90210"}]),
        "Yes, PX-90210.",
        build_call("hold_parcel", "ok", parcel_id="PX-90210"),
    ]
    assert get_slot(distil_first_procedure(build_run("r", "Hold my parcel", *steps)), "parcel_id").origin.kind == "step"


def test_failed_call_is_replaced_by_masked_pitfall():
    procedure = distil_first_procedure(INVITE_RUN)
    assert [step.tool for step in procedure.steps] == ["get_page", "invite_user", "post_message"]
    assert procedure.pitfalls[0].text == "{step} has failed; correcting email fixed it."
    assert '"seat limit … reached for …"' in procedure.pitfalls[0].withheld.text


def test_calls_over_list_collapse_into_loop():
    reads = [build_call("count_members", str(size), room=room) for size, room in enumerate(["alpha", "beta", "gamma"])]
    steps = [build_call("list_rooms", ["alpha", "beta", "gamma"]), *reads, build_call("close_room", "ok", room="alpha")]
    procedure = distil_first_procedure(build_run("r", "Close the emptiest room", *steps))
    assert [(step.tool, bool(step.loop)) for step in procedure.steps] == [
        ("list_rooms", False),
        ("count_members", True),
        ("close_room", False),
    ]


def test_browser_procedure_omits_navigation_cycle_and_keeps_timed_out_click():
    procedure = distil_first_procedure(build_restock_run("r", "10", "17"))
    assert [step.name for step in procedure.steps] == ["Inventory", "Edit …", "Quantity", "Save"]
    assert procedure.verification[0].text == 'After {step} the page says "You saved the item".'


@pytest.mark.parametrize(("old_value", "new_value"), [("10", "17"), ("0", "7")])
def test_sum_of_field_value_and_task_amount_has_computed_origin(old_value, new_value):
    assert (
        get_slot(distil_first_procedure(build_restock_run("r", old_value, new_value)), "quantity").origin.kind
        == "computed"
    )


def test_combobox_label_equal_to_its_value_is_omitted():
    page = build_page("new", "[40] combobox 'gardening' value='gardening'", "[41] button 'Save'")
    run = build_run(
        "r",
        "Move it",
        build_call("click", page + " ", bid="40"),
        build_call("click", build_page("ok"), bid="41"),
        observation=page,
    )
    assert "gardening" not in [step.name for step in distil_first_procedure(run).steps]


def build_export_run(number, **details):
    task = details.pop("task", f"Export the sales of shop {number}00417")
    return build_run(
        f"r{number}", task, build_call("export_sales", "ok", shop=f"{number}00417", layout="wide"), **details
    )


@pytest.mark.parametrize(
    ("subjects", "expected"),
    [(["ann"], None), (["", ""], None), (["ann", ""], None), (["ann", "Ann"], None), (["ann", "bo"], "wide")],
)
def test_literal_of_unknown_origin_becomes_constant_only_when_different_subjects_agree(subjects, expected):
    runs = [build_export_run(number, subject=subject) for number, subject in enumerate(subjects, 1)]
    assert get_slot(merge_runs(*runs), "layout").constant == expected


def test_identifier_never_becomes_constant():
    runs = [build_run(f"r{n}", f"Export report {n}", build_call("export_sales", "ok", shop="900417")) for n in "12"]
    assert get_slot(merge_runs(*runs), "shop").constant is None


def test_signature_depends_on_data_flow():
    list_call = build_call("list_rooms", ["garden"])
    task_origin_run = build_run(
        "a", "Post in garden about the rooms", list_call, build_call("post_message", "ok", room="garden")
    )
    result_origin_run = build_run(
        "b", "Post in the first of the rooms", list_call, build_call("post_message", "ok", room="garden")
    )
    assert compute_signature(distil_first_procedure(task_origin_run)) != compute_signature(
        distil_first_procedure(result_origin_run)
    )
    assert compute_signature(distil_first_procedure(BOOKING_RUNS[0])) == compute_signature(
        distil_first_procedure(BOOKING_RUNS[1])
    )


def test_schema_enum_becomes_slot_options_and_value_stays_placeholder():
    schema = {"properties": {"why": {"enum": ["too late", "too dear"]}}}
    run = build_run(
        "r",
        "Refuse it, it is too dear",
        build_call("reject_offer", "ok", why="too dear"),
        tools=[Tool("reject_offer", "Rejects an offer that is too late or too dear.", schema)],
    )
    assert (distil_first_procedure(run).steps[0].args, get_slot(distil_first_procedure(run), "why").options) == (
        {"why": "{{why}}"},
        ["too late", "too dear"],
    )


@pytest.mark.parametrize("result", ['[{"fee": 12}]', "[{'fee': 12}]", "- fee: 12"])
def test_json_python_and_yaml_results_parse_to_same_fields(result):
    assert [(field.path, field.text) for field in parse_result_fields(result)] == [("[].fee", "12")]


def test_data_key_becomes_wildcard_in_field_path():
    assert parse_result_fields('{"lots": {"88231": {"lot_id": "88231"}}}')[0].path == "lots.*.lot_id"


@pytest.mark.parametrize(
    ("tool", "expected"),
    [
        ("lend_item", "effect"),
        ("order_status", "read"),
        ("check_in_guest", "effect"),
        ("can_send", "read"),
        ("think", "scratch"),
    ],
)
def test_call_is_classified_by_tool_name(tool, expected):
    assert classify_call(build_call(tool, "a result that is long enough to be data", id="1")) == expected

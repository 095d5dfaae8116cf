import pytest

from tests.support.runs.run_builders import build_call, build_run

RECORD = {"rental_id": "RN-40417", "status": "active"}


def build_dialogue_run(name, first_message, *turns):
    """Each of `turns` is a user message, or the name of a write tool that is confirmed and called."""
    steps = ["It is rental RN-40417.", build_call("get_rental", RECORD, rental_id="RN-40417")]
    for item in turns:
        steps += [item] if " " in item else ["Yes.", build_call(item, RECORD, rental_id="RN-40417")]
    return build_run(name, first_message, *steps)


@pytest.fixture(autouse=True)
def ingest_car_rental_runs(ingest_runs):
    ingest_runs(
        build_dialogue_run("cancel", "I have to cancel my rental.", "cancel_rental"),
        build_dialogue_run("dates", "Could I change the day that I collect the car?", "update_rental_dates"),
        build_dialogue_run(
            "both", "I'd like to change my dates.", "update_rental_dates", "Now add my wife.", "update_rental_drivers"
        ),
        build_dialogue_run(
            "voucher", "The car was filthy and I waited an hour for it. I expect compensation.", "send_voucher"
        ),
    )


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        ("You are calm. You want to cancel rental RN-77120.", ["cancel_rental"]),
        ("Please move the dates of RN-77120 a week later.", ["update_rental_dates"]),
        ("You want to add a second driver to RN-77120.", ["update_rental_drivers"]),
        ("The car of RN-77120 was dirty and late. You expect compensation.", ["send_voucher"]),
        ("Change the dates of RN-77120. Cancel rental RN-88231.", ["update_rental_dates", "cancel_rental"]),
    ],
)
def test_each_request_clause_selects_only_its_own_write(recall_task, task, changes):
    assert [step.tool for step in recall_task(task).note.workflow if step.changes] == changes


@pytest.mark.parametrize(
    ("control_task", "task", "reason"),
    [
        ("Cancel my rental RN-77120.", "Do not cancel my rental RN-77120.", "negated"),
        ("Cancel RN-77120.", "Do not cancel RN-77120.", "unlike"),
        ("You want to cancel rental RN-77120.", "You want to rate rental RN-77120 five stars.", "unlike"),
    ],
)
def test_a_request_is_declined_with_its_reason_while_the_control_is_served(recall_task, control_task, task, reason):
    assert recall_task(control_task).note.workflow[-1].tool == "cancel_rental"
    answer = recall_task(task)
    assert (answer.reason, answer.note) == (reason, None)

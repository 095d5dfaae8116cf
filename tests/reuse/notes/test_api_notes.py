"""Notes for agents that call JSON APIs in one turn, with no schemas."""

import pytest

from memory.embeddings.model_loader import get_encoder
from reuse.evaluation.in_memory_bank import InMemoryBank, index_run
from reuse.schemas import ParsedQuery
from tests.support.runs.run_builders import build_call, build_run
from trajectories.analysis.call_classifier import classify_call

EVENT = (
    "- id_: '24'\n  guests:\n  - ola@fern.example\n  status: confirmed\n  title: Budget Review\n  about: Weekly sync"
)


def recall_note(task, source_task, *steps):
    result = InMemoryBank(get_encoder(), index_run(get_encoder(), build_run("old", source_task, *steps))).recall_note(
        ParsedQuery(task=task)
    )
    assert result.note, result.reason
    return result.note


def test_list_in_a_yaml_record_is_parsed_as_part_of_the_record():
    text = recall_note(
        "Email the guests of the Yoga Class, then cancel it.",
        "Email the guests of the Budget Review, then cancel it.",
        build_call("search_events", EVENT, query="Budget Review"),
        build_call("send_email", "sent", to="ola@fern.example", subject="Budget Review cancelled"),
        build_call("cancel_event", "ok", event_id="24"),
    ).text
    assert "step 1 (search_events) → *[]" in text
    assert 'Step 1 shows status "confirmed".' in text
    assert "subject: write it for this task" in text


def test_a_record_that_only_mentions_a_value_sets_no_condition():
    mail = build_call(
        "search_emails", [{"id": "17", "sender": "dana@fern.example", "status": "received"}], query="retreat"
    )
    reply = build_call("send_email", "ok", to="dana@fern.example")
    assert not recall_note(
        "Reply to the email about the invoice.", "Reply to the email about the retreat.", mail, reply
    ).conditions


@pytest.mark.parametrize(("date_text", "expected"), [("June 2nd, 2032", "2032-06-02"), ("June 2nd", "{{day}}")])
def test_natural_language_date_is_converted_to_the_tool_format(date_text, expected):
    steps = build_call("get_today", "2031-05-15"), build_call("list_events", EVENT, day="2031-05-19")
    note = recall_note(f"What events do I have on {date_text}?", "What events do I have on May 19th?", *steps)
    assert [(step.tool, step.args) for step in note.workflow] == [("get_today", {}), ("list_events", {"day": expected})]
    assert ("written as YYYY-MM-DD" in note.text) == (expected == "{{day}}")


def test_date_does_not_bind_a_timestamp_slot():
    step = build_call("create_reminder", "ok", at="2031-05-22T15:30:00Z")
    note = recall_note("Create a reminder for 2031-07-09.", "Create a reminder for 2031-05-22 at 15:30.", step)
    assert "at: work it out for this task, written as YYYY-MM-DDThh:mm:ssZ" in note.text


@pytest.mark.parametrize(
    ("source_task", "source_args", "task", "expected_args"),
    [
        (
            "Book a trip from Oslo to Rome.",
            {"origin": "Oslo", "goal": "Rome"},
            "Book a trip to Paris from Berlin.",
            {"origin": "Berlin", "goal": "Paris"},
        ),
        ("Book a 3-night trip.", {"nights": 3}, "Book a 12-night trip.", {"nights": 12}),
        ("Book a trip, with a .pdf ticket.", {"kind": ".pdf"}, "Book a trip, with a .png ticket.", {"kind": ".png"}),
        (
            "Book a trip for Ana Ruiz and Leo Sanz.",
            {"people": [{"first": "Ana", "last": "Ruiz"}, {"first": "Leo", "last": "Sanz", "infant": True}]},
            "Book a trip for Kim Park and Jo Lee.",
            {
                "people": [
                    {"first": "Kim", "last": "Park", "infant": "{{infant}}"},
                    {"first": "Jo", "last": "Lee", "infant": "{{infant}}"},
                ]
            },
        ),
        (
            "Book a trip with dinner at Chez Anna and lunch at Pho Tam.",
            {"stops": ["Chez Anna", "Pho Tam"]},
            "Book a trip with dinner at Luigi Bar and lunch at Sushi Go.",
            {"stops": ["Luigi Bar", "Sushi Go"]},
        ),
    ],
)
def test_task_values_are_bound_to_their_arguments(source_task, source_args, task, expected_args):
    assert (
        recall_note(task, source_task, build_call("book_trip", "ok", **source_args)).workflow[0].args == expected_args
    )


def test_one_value_binds_a_list_and_a_string_but_not_a_composed_title():
    note = recall_note(
        "Check the rating of Hotel Brio and reserve it.",
        "Check the rating of Casa Azul and reserve it.",
        build_call("get_ratings", {"rating": 4.6}, hotels=["Casa Azul"]),
        build_call("reserve_hotel", "ok", hotel="Casa Azul", title="Stay at Casa Azul"),
    )
    assert [step.args for step in note.workflow] == [
        {"hotels": ["Hotel Brio"]},
        {"hotel": "Hotel Brio", "title": "{{title}}"},
    ]


def test_update_argument_copied_in_the_source_run_may_take_a_new_value():
    text = recall_note(
        "Update the Town Hall.",
        "Update the Budget Review.",
        build_call("search_events", EVENT, query="Budget Review"),
        build_call("update_event", "ok", event_id="24", about="Weekly sync"),
    ).text
    assert "about: the user's new value; to keep or copy one, step 1" in text
    assert "event_id: step 1" in text


@pytest.mark.parametrize(
    "error", [{"error": "the room is not available"}, {"error": {"message": "the room is not available"}}]
)
def test_json_error_produces_a_pitfall(error):
    steps = build_call("book_room", error, error=True, room="Birch"), build_call("book_room", "ok", room="Birch")
    assert 'failed with "the room is not available"' in recall_note("Book room Maple.", "Book room Birch.", *steps).text


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (build_call("freebusy", {"busy": []}, day="2031-05-19"), "read"),
        (build_call("car_reservation", {"confirmation": "CR-88123"}, car="van", start="May 1", end="May 4"), "effect"),
        (build_call("car_reservation", {"confirmation": "CR-88123"}, id="CR-88123"), "read"),
    ],
)
def test_tool_without_a_verb_is_classified_by_its_arguments_and_result(step, expected):
    assert classify_call(step) == expected

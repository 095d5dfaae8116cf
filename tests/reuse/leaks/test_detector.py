"""Unit tests of LeakDetector, with notes that the built-in writers would not produce."""

import json
import unicodedata

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memory.procedure import Evidence
from reuse.leaks.detector import LeakDetector
from reuse.schemas import Binding, From, Line, Note, NoteStep
from tests.support.canary_values import ENCODINGS, STYLES, CanaryValues
from trajectories.analysis.language.words import normalize_text
from trajectories.formats.marker import format_recall_marker

ENCODERS = ENCODINGS | {"json": json.dumps, "decomposed": lambda text: unicodedata.normalize("NFD", text)}
fast_settings = settings(max_examples=200, derandomize=True, deadline=None)


def build_note(text="Look it up.", **parts):
    return Note(**{"text": text, "workflow": [], "bindings": []} | parts)


def build_step(**fields):
    return NoteStep(**{"tool": "get_parcel", "args": {}, "text": "", "evidence": []} | fields)


NOTE_BUILDERS = {
    "text": lambda value: build_note(f"Ask about {value} first."),
    "address": lambda value: build_note(f"Open https://example.org/find?q={value}&page=2"),
    "path": lambda value: build_note(f"Open https://example.org/files/{value}"),
    "argument": lambda value: build_note(workflow=[build_step(args={"to": [{"name": value}]})]),
    "key": lambda value: build_note(workflow=[build_step(args={"to": {value: 1}})]),
    "argument named evidence": lambda value: build_note(workflow=[build_step(args={"evidence": value})]),
    "argument named kind": lambda value: build_note(workflow=[build_step(args={"kind": value})]),
    "binding": lambda value: build_note(bindings=[Binding("name", value, From("task"))]),
    "origin": lambda value: build_note(
        bindings=[Binding("name", None, From("step", "get_parcel", f"items[{value}].id"))]
    ),
    "condition": lambda value: build_note(conditions=[Line(text="It holds.", value=value, evidence=[])]),
    "verification": lambda value: build_note(verification=[Line(text=f'It says "{value}".', evidence=[])]),
    "pitfall": lambda value: build_note(pitfalls=[Line(text=f"({value})", evidence=[])]),
    "hint": lambda value: build_note(hints=[Line(text=value, evidence=[])]),
}


@pytest.mark.parametrize("encoding", ENCODERS)
def test_source_value_is_detected_in_every_field(encoding):
    missed = []
    for style in STYLES:
        value = CanaryValues([style], "plain", 0)["value"]
        detector = LeakDetector([normalize_text(value)], "Send the parcel", ["get_parcel"])
        missed += [
            (style, name)
            for name, build in NOTE_BUILDERS.items()
            if not detector.find_in_note(build(ENCODERS[encoding](value)))
        ]
    assert missed == []


@fast_settings
@given(
    st.sampled_from(list(STYLES)), st.sampled_from(list(ENCODINGS)), st.sampled_from(list(NOTE_BUILDERS)), st.integers()
)
def test_masked_note_is_clean_or_still_detected(style, encoding, location, seed):
    canaries = CanaryValues([style], encoding, seed)
    detector = LeakDetector([normalize_text(canaries["value"])], "", [])
    masked = detector.mask_leaks(NOTE_BUILDERS[location](canaries.get_encoded("value")))
    assert detector.find_in_note(masked) or not canaries.find_leaks(msgspec.to_builtins(masked))


@fast_settings
@given(st.sampled_from(list(STYLES)), st.sampled_from(list(NOTE_BUILDERS)), st.integers())
def test_value_in_the_request_is_not_a_leak(style, location, seed):
    value = CanaryValues([style], "plain", seed)["value"]
    assert (
        LeakDetector([normalize_text(value)], f"Send it to {value.upper()}.", []).find_in_note(
            NOTE_BUILDERS[location](value)
        )
        == []
    )


@pytest.mark.parametrize(
    ("source_value", "request_value"), [("48213", "482139"), ("ann@example.org", "joann@example.org")]
)
def test_substring_of_a_request_value_is_still_a_leak(source_value, request_value):
    assert LeakDetector([source_value], f"Send it to {request_value}", []).find_in_note(
        build_note(f"Use {source_value}.")
    ) == [source_value]


@pytest.mark.parametrize("identifier", ["someone@example.org", "ord-5550123", "[secret:0a1b2c3d]"])
def test_ungrounded_identifier_is_a_leak(identifier):
    assert LeakDetector([], "Send the parcel", []).find_in_note(build_note(f"Use {identifier} here.")) == [identifier]


def test_vocabulary_evidence_and_the_marker_are_not_leaks():
    step = build_step(args={"speed": "next_day"}, evidence=[Evidence("run-5550123", 2)])
    note = build_note(f"1. get_parcel\n{format_recall_marker('1234567890abcdef')}", workflow=[step])
    assert LeakDetector(["next_day", "1"], "", ["next_day"]).find_in_note(note) == []


@fast_settings
@given(st.text() | st.text("Aa9+/-_=%\\u&#;", min_size=12), st.lists(st.text(max_size=5)))
def test_arbitrary_text_can_be_checked_and_masked(text, source_values):
    assert isinstance(LeakDetector(source_values, "", []).mask_leaks(build_note(text)), Note)


def test_run_count_and_field_names_are_not_leaks():
    assert LeakDetector(["run_count", "recall_id"], "", []).find_in_note(build_note(run_count=12345)) == []


@pytest.mark.parametrize(
    "fields",
    [{"title": "Zorblat"}, {"binding_instructions": ["Zorblat"]}, {"workflow": [build_step(control_label="Zorblat")]}],
)
def test_a_source_value_in_a_typed_field_is_found_and_masked(fields):
    detector = LeakDetector(["zorblat"], "", [])
    assert detector.find_in_note(build_note(**fields)) == ["zorblat"]
    assert "Zorblat" not in str(detector.mask_leaks(build_note(**fields)))


def test_authored_text_rejects_identifiers_even_from_the_vocabulary():
    detector = LeakDetector([], "", ["TK-48213"])
    assert detector.find_in_text("Close TK-48213 first.") == []
    assert detector.find_in_authored_text("Close TK-48213 first.") == ["tk-48213"]


def test_a_common_word_or_small_number_is_a_leak_as_an_argument():
    detector = LeakDetector(["7", "blue", "#general", "#w5550123", "fast"], "A general question on W5550123", ["fast"])
    assert detector.find_in_text("7 blue") == []
    assert detector.find_in_arguments(["7", "Blue", "#general", "#W5550123", "fast", "red"]) == [
        "#general",
        "7",
        "blue",
    ]


def test_a_quotation_of_the_source_task_is_a_leak_unless_the_request_has_it():
    quotation = "send it to my old house"
    source_task, text = f"Please {quotation} today", f"Then {quotation}."
    assert LeakDetector([], "Send the parcel", []).find_quotations(text, source_task) == [quotation]
    assert LeakDetector([], f"Do {quotation}", []).find_quotations(text, source_task) == []

"""Behaviour depends on the typed fields of a note, never on its wording."""

from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection
from msgspec.structs import replace

from memory.consolidation.merge import RunProcedure, merge_procedures
from memory.distil import distil_run
from reuse.feedback.adherence import classify_adherence
from reuse.models import Recall
from reuse.notes.preview import build_preview_note
from reuse.notes.rendering import render_note
from tests.support.runs.run_builders import (
    BOOKING_RUNS,
    INVITE_RUN,
    ROUTER_SUPPORT_RUNS,
    build_call,
    build_restock_run,
    build_run,
)
from trajectories.serialization import pack_payload
from trodden.pages.notes import build_note_lines

RECALL_ID = "0123456789abcdef"


def build_run_procedure(source_run):
    distilled = distil_run(source_run)
    procedure = max(distilled.procedures, key=lambda procedure: len(procedure.steps))
    return RunProcedure(source_run.id, procedure, sorted(distilled.used_values), distilled.correlation_keys)


def build_note(source_run):
    return build_preview_note(merge_procedures([build_run_procedure(source_run)]), run_count=1)


def reword_steps(note):
    return render_note(replace(note, workflow=[replace(step, text="Do this.") for step in note.workflow]))


def test_a_conditional_step_may_be_skipped_whatever_its_wording():
    source_run = ROUTER_SUPPORT_RUNS[0]
    note = reword_steps(build_note(source_run))
    assert [step.conditional for step in note.workflow] == [False, True]
    assert classify_adherence(note, replace(source_run, steps=source_run.steps[:-1])) == ("followed", None)


def test_a_required_step_stays_required_whatever_its_wording():
    source_run = build_run("close", "Close ticket TK-48213", build_call("close_ticket", "ok", ticket="TK-48213"))
    note = build_note(source_run)
    note.workflow[0].text = "Only if you are ready: close_ticket()"
    assert classify_adherence(note, replace(source_run, steps=source_run.steps[:1])) == ("ignored", 1)


def test_click_on_another_control_is_a_divergence_whatever_the_wording():
    source_run = build_restock_run("restock", "10", "17")
    note = reword_steps(build_note(source_run))
    other_click = replace(source_run.steps[-1], args={"bid": "2"})
    assert [step.control_label for step in note.workflow] == ["Inventory", "Edit …", "Quantity", "Save"]
    assert classify_adherence(note, source_run) == ("followed", None)
    assert classify_adherence(note, replace(source_run, steps=[*source_run.steps[:-1], other_click])) == ("left", 4)


def test_pitfalls_are_merged_by_error_whatever_their_wording():
    run_procedures = [build_run_procedure(replace(INVITE_RUN, id=run_id)) for run_id in ("first", "second", "third")]
    for run_procedure in run_procedures:
        run_procedure.procedure.pitfalls[0].error = "an error"
    run_procedures[1].procedure.pitfalls[0].text = "Mind the seat limit in {step}."
    run_procedures[2].procedure.pitfalls[0].error = "another error"
    pitfalls = merge_procedures(run_procedures).procedure.pitfalls
    cited_runs = [[evidence.trajectory for evidence in pitfall.evidence] for pitfall in pitfalls]
    assert cited_runs == [["first", "second"], ["third"]]


def test_page_shows_the_exact_text_and_distinguishes_steps_with_equal_wording():
    note = reword_steps(build_note(BOOKING_RUNS[0]))
    lines = build_note_lines(note)
    assert [line.bullet + line.text for line in lines] == [line for line in note.text.split("\n") if line]
    step_lines = [line for line in lines if line.text == "Do this."]
    assert [line.kind for line in step_lines] == ["item"] * 4 + ["change"]
    assert [line.evidence for line in step_lines] == [step.evidence[0] for step in note.workflow]


def test_the_page_shows_a_text_with_another_wording_as_it_was_served():
    note = replace(build_note(BOOKING_RUNS[0]), text="Cancel.\n\nSteps\n1. cancel_booking()")
    assert [line.text for line in build_note_lines(note)] == ["Cancel.", "Steps\n1. cancel_booking()"]


@pytest.mark.parametrize("reason", ["matched", "control", "shadow"])
def test_the_migration_fills_the_fields_of_a_logged_note(bank, reason):
    step_texts = ['click(bid={{link}}), the link "Edit …" for "Bowl"', "Only if step 1 points to it: save(n={{count}})"]
    text = (
        "Edit an item. From 1,204 verified runs; your own instructions come first.\n\n"
        f"What is left (some steps are left out)\n1. {step_texts[0]}\n2. {step_texts[1]}\n\n"
        f"Bindings to obtain\n- count: from the task\n\n[trodden:{RECALL_ID}]"
    )
    workflow = [{"tool": "click", "args": {}, "text": step_text, "evidence": []} for step_text in step_texts]
    answer = {"id": RECALL_ID, "reason": reason, "note": {"text": text, "workflow": workflow, "bindings": []}}
    Recall.objects.create(
        id=RECALL_ID, bank=bank, reason=reason, score=1, payload=pack_payload([{"task": "Edit"}, answer])
    )

    migration = import_module("reuse.migrations.0002_note_typed_fields")
    migration.upgrade_logged_notes(apps, SimpleNamespace(connection=connection))

    note = Recall.objects.get().query_and_answer[1].note
    assert [(step.conditional, step.control_label) for step in note.workflow] == [(False, "Edit …"), (True, "")]
    assert (note.title, note.run_count, note.recall_id, note.text) == ("Edit an item", 1204, RECALL_ID, text)
    assert (note.in_progress, note.shortened, note.binding_instructions) == (True, True, ["count: from the task"])

import io

import pytest
from django.core.management import call_command

from curation.audit import reverting
from curation.editing import corrections
from memory.services import rebuild_memories
from tests.support.runs.run_builders import BOOKING_RUNS, INVITE_RUN

EXCLUDED_TASK = "Invite Bartholomew to the trial workspace, his address is on www.second-site.example."


@pytest.fixture
def correction_changes(bank, ingest_runs, recall_task):
    ingest_runs(*BOOKING_RUNS, INVITE_RUN)
    memory_ids = [source.memory for source in recall_task(EXCLUDED_TASK).sources]
    assert memory_ids
    return corrections.add_corrections(bank=bank, memory_ids=memory_ids, task=EXCLUDED_TASK, scope="", author="curator")


def test_correction_applies_to_other_values_and_survives_a_rebuild(correction_changes, bank, recall_task):
    rebuild_memories(bank=bank)
    for task in (EXCLUDED_TASK, "Invite Philippa to the trial workspace, her address is on www.third-site.example."):
        assert (recall_task(task).note, recall_task(task).reason) == (None, "corrected")


def test_corrected_memory_still_serves_its_source_tasks(correction_changes, recall_task):
    answer = recall_task(
        "Invite Philippa to the workspace, her address is on www.third-site.example. Then post 'Yo' in den."
    )
    assert answer.sources[0].trajectory == "invite"


def test_reverting_removes_a_correction(correction_changes, bank, recall_task):
    assert [correction.task for correction in corrections.list_active_corrections(bank=bank)] == [EXCLUDED_TASK] * len(
        correction_changes
    )
    for change in correction_changes:
        reverting.revert_change(change=change, author="curator")
    assert corrections.list_active_corrections(bank=bank) == []
    assert recall_task(EXCLUDED_TASK).note


def test_evaluate_uses_corrections_as_regression_cases(correction_changes, bank):
    call_command("evaluate", bank=bank.name, stdout=(output := io.StringIO()))
    assert f"Regression cases passed: {len(correction_changes)} of {len(correction_changes)}." in output.getvalue()

"""Hints are ordered by relevance, and none repeats the note or names a step that the task excludes."""

import json

import pytest

from memory.embeddings.model_loader import get_encoder
from reuse.evaluation.in_memory_bank import InMemoryBank, index_run
from reuse.notes.hint_ranking import HintRow, rank_hints
from reuse.notes.note_pipeline import build_context
from reuse.schemas import ParsedQuery
from tests.support.runs.run_builders import build_call, build_run

FOLDER = HintRow("Earlier changes were made under web/.", "folder web", [], 9, "[]")
SCRIPT = HintRow("Earlier tasks changed scripts/release.sh.", "file scripts/release.sh", [], 2, "[]")
RELEASE = HintRow(
    "Earlier tasks ran `scripts/release.sh …`, then `git push`.", "chore a", [], 2, json.dumps([["a", 1]])
)
MIGRATION = HintRow("Earlier tasks ran `make migrate`.", "chore b", [], 5, json.dumps([["b", 1]]))


@pytest.fixture(scope="module")
def rank_for_task():
    runs = [
        build_run("a", "Release version 1.2.0", build_call("Bash", "tagged", command="scripts/release.sh 1.2.0")),
        build_run("b", "Migrate the database", build_call("Bash", "applied", command="make migrate")),
    ]
    bank = InMemoryBank(get_encoder(), [indexed for run in runs for indexed in index_run(get_encoder(), run)])

    def rank(task):
        context = build_context(
            "", ParsedQuery(task=task), get_encoder(), lambda query: bank.find_nearest("", query), bank.load_compiled
        )
        return rank_hints([FOLDER, MIGRATION, RELEASE, SCRIPT], frozenset(), context)

    return rank


def test_chore_of_the_nearest_run_comes_first_without_a_note(rank_for_task):
    assert rank_for_task("What went into the previous release?") == [RELEASE, MIGRATION, FOLDER]


def test_chore_with_an_excluded_command_is_omitted(rank_for_task):
    assert rank_for_task("Tidy the stylesheet, and don't push") == [MIGRATION, FOLDER, SCRIPT]


def test_hints_that_repeat_the_note_are_omitted(rank_for_task):
    assert rank_for_task("Release version 1.6.0") == [FOLDER]

"""Fixtures that recall notes and configure what is served."""

import msgspec
import pytest

from memory.embeddings.model_loader import get_encoder
from reuse.evaluation.in_memory_bank import InMemoryBank, index_run
from reuse.models import Playbook
from reuse.schemas import ParsedQuery, Query
from reuse.services import handle_recall
from trajectories.factories import create_redactor


@pytest.fixture
def recall_task(bank):
    return lambda task="", key=None, **query: handle_recall(bank_id=bank.pk, key=key, query=Query(task=task, **query))


@pytest.fixture(scope="session")
def recall_note():
    """Function that returns the note for `task` from an in-memory bank of `runs`."""

    def recall(task, *runs):
        entries = [entry for run in runs for entry in index_run(get_encoder(), create_redactor().redact_run(run))]
        result = InMemoryBank(get_encoder(), entries).recall_note(ParsedQuery(task=task), "shop")
        assert result.note, result.reason
        return result.note

    return recall


@pytest.fixture
def activate_playbook(bank):
    """Function that saves `rules` as the next, and so the active, playbook version of `scope`."""

    def activate(*rules, scope=""):
        version = bank.playbooks.filter(scope=scope).count() + 1
        return Playbook.objects.create(bank=bank, scope=scope, version=version, source=msgspec.to_builtins(rules))

    return activate

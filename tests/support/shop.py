"""A bank that holds the memories of the sample shop."""

import io

import pytest
from django.core.management import call_command

from curation.audit import change_log
from curation.editing import editor
from memory.models import Memory
from reuse.schemas import Query
from reuse.services import handle_recall
from tests.support.ingestion import store_and_process_runs
from tests.support.runs.shop_runs import (
    build_close_ticket_run,
    build_invite_run,
    build_quick_refund_run,
    build_refund_run,
)


class ShopBank:
    """Wraps a bank with the operations that the curation tests use."""

    def __init__(self, bank):
        self.bank = bank

    def ingest_runs(self, *runs, key=None):
        receipts = store_and_process_runs(self.bank, runs, key=key)
        return [receipt.status for receipt in receipts]

    def get_memory(self, run_id):
        return Memory.objects.get(bank=self.bank, contributions__trajectory__external_id=run_id)

    def get_edit_arguments(self, run_id):
        """Return the arguments that identify the current version of the memory of `run_id`."""
        memory = self.get_memory(run_id)
        return {"memory": memory, "expected_version": change_log.compute_version(memory), "author": "ann"}

    def edit_memory(self, run_id, *edits, **options):
        return editor.edit_memory(edits=edits, **self.get_edit_arguments(run_id), **options)

    def recall_task(self, task, key=None, **query):
        return handle_recall(bank_id=self.bank.pk, key=key, query=Query(task=task, **query))

    def recall_note_text(self, task, **query):
        answer = self.recall_task(task, **query)
        return answer.note and answer.note.text.replace(answer.id, "")

    def run_command(self, *arguments):
        output = io.StringIO()
        call_command(*map(str, arguments), "--bank", self.bank.name, stdout=output, stderr=output)
        return output.getvalue()


@pytest.fixture
def create_shop():
    return ShopBank


@pytest.fixture
def shop(bank):
    """Four memories. The ticket runs have only the old `policy` metadata, and the refund runs have both values."""
    shop, old_policy, new_policy = ShopBank(bank), {"metadata": {"policy": 1}}, {"metadata": {"policy": 2}}
    shop.ingest_runs(
        build_refund_run(1, **old_policy),
        build_refund_run(2, **new_policy),
        build_refund_run(3, **new_policy),
        build_quick_refund_run(1),
        build_close_ticket_run(1, **old_policy),
        build_close_ticket_run(2, **old_policy),
    )
    shop.ingest_runs(build_invite_run(1, scope="acme"))
    return shop

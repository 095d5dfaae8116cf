from datetime import timedelta

import pytest
from django.utils import timezone

from reuse.feedback import counters
from reuse.models import Ledger, Objection, Recall, Report, Total
from trodden.api import admission


@pytest.fixture(autouse=True)
def reset_admission_state():
    admission._open_bucket_file().close()
    admission._open_bucket_file.cache_clear()
    admission._is_backlog_full.cache_clear()


@pytest.fixture
def recall_ids(create_api_client, bank):
    """Five recalls with an outcome each, made 50, 40, 3, 2 and 1 days ago."""
    client, ids = create_api_client(), []
    for days in (50, 40, 3, 2, 1):
        ids.append(client.post("recall", {"task": "Renew a loan."}).json()["id"])
        Recall.objects.filter(pk=ids[-1]).update(created=timezone.now() - timedelta(days=days))
        client.post(f"recalls/{ids[-1]}/outcome", {"success": True})
    Objection.objects.create(recall_id=ids[0], kind="stale", message="An old value.")
    return ids


def list_logged_recall_ids():
    return list(Recall.objects.order_by("created").values_list("pk", flat=True))


def test_trim_log_deletes_expired_recalls_and_keeps_their_totals(recall_ids, bank):
    counters.roll_up_recalls(bank_id=bank.pk)
    before = list(Total.objects.order_by("pk").values())
    assert counters.trim_log(bank_id=bank.pk)
    counters.roll_up_recalls(bank_id=bank.pk)
    assert list_logged_recall_ids() == recall_ids[2:]
    assert list(Total.objects.order_by("pk").values()) == before
    assert sum(row["recalls"] for row in before) == sum(row["successes"] for row in before) == 5
    assert Report.objects.count() == 5


def test_trim_log_enforces_the_row_limit(recall_ids, bank, settings):
    settings.RECALL_LOG_ROWS = 2
    counters.roll_up_recalls(bank_id=bank.pk)
    counters.trim_log(bank_id=bank.pk)
    assert list_logged_recall_ids() == recall_ids[3:]


def test_trim_log_keeps_recalls_after_the_rollup_checkpoint(recall_ids, bank):
    Ledger.objects.update(counted_until=timezone.now() - timedelta(days=45))
    counters.trim_log(bank_id=bank.pk)
    assert list_logged_recall_ids() == recall_ids[1:]

from importlib import import_module

import pytest
from django.apps import apps
from django.core.management import CommandError
from django.utils import timezone

from curation import erasure
from curation.erasure import run_erasure, sweep
from curation.models import Erasure
from tests.support.database_search import find_columns_containing
from tests.support.released_digests import build_released_digest
from tests.support.runs.shop_runs import build_refund_run
from trajectories.factories import get_erasure_key
from trodden.tasks.erasure import continue_erasures

NAME = "quillfeather"
EMAIL = f"{NAME}@example.com"


@pytest.fixture(autouse=True)
def stored_runs(shop, monkeypatch):
    monkeypatch.setattr(sweep, "MAX_BATCH_ROWS", 4)
    shop.ingest_runs(*(build_refund_run(number, EMAIL) for number in range(10, 16)))


def start_erasure(client):
    token = client.post("forget", {"value": EMAIL}).json()["token"]
    response = client.post("forget", {"value": EMAIL, "token": token, "wait": False})
    assert response.status_code == 202
    return f"forget/{response.json()['progress']['id']}"


def test_the_worker_erases_in_batches_and_the_api_reports_progress(shop, create_api_client):
    curator = create_api_client("curator")
    path = start_erasure(curator)
    assert start_erasure(curator) == path
    assert not any(column.startswith("curation_") for column in find_columns_containing(NAME))
    shop.ingest_runs(build_refund_run(20, EMAIL))
    assert EMAIL not in shop.bank.trajectories.get(external_id="refund-20").task
    for _ in range(3):
        assert erasure.process_due_batch()
    findings = curator.get(path).json()
    assert findings["places"]["run"] == 5
    assert 0 < findings["progress"]["percent"] < 100 and not findings["progress"]["finished"]
    continue_erasures.run()
    assert curator.get(path).json()["progress"]["finished"]
    assert curator.get(path).json()["places"]["run"] == 6
    assert find_columns_containing(NAME) == set()
    assert shop.bank.changes.get(act="forget").author == f"key {curator.key}"
    assert create_api_client("curator", bank="other").get(path).status_code == 404


def test_a_failed_batch_is_resumed_and_its_error_does_not_quote_the_value(shop, monkeypatch, caplog):
    def fail_derivation(run_ids):
        raise ValueError(f"Cannot derive {EMAIL}")

    with monkeypatch.context() as patch:
        patch.setattr(run_erasure, "rederive_runs", fail_derivation)
        with pytest.raises(CommandError, match="incomplete: a batch failed with ValueError"):
            shop.run_command("prune", "--forget-value", EMAIL, "--yes")
    assert "ValueError" in caplog.text and NAME not in caplog.text
    assert shop.bank.trajectories.filter(task__contains=NAME).count() == 6
    assert not erasure.process_due_batch()
    Erasure.objects.update(due_at=timezone.now())
    while erasure.process_due_batch():
        pass
    assert erasure.get_progress(Erasure.objects.get()).places["run"] == 6
    assert find_columns_containing(NAME) == set()


def test_the_upgrade_erases_the_copies_that_the_release_missed(shop):
    shop.ingest_runs(build_refund_run(20, observation=f"\x1b[32m{EMAIL}\x1b[0m"))
    digest = build_released_digest(get_erasure_key(shop.bank), NAME, "example", "com")
    shop.bank.forgotten.create(digest=digest.digest, opening=digest.first_word_digest, words=digest.word_count)
    import_module("curation.migrations.0003_rescan_forgotten_values").queue_rescans(apps, None)
    continue_erasures.run()
    assert find_columns_containing(NAME) == set()
    assert "remaining copies of forgotten values from 7 runs" in shop.bank.changes.get(act="forget").summary


def test_the_command_needs_no_worker_and_prints_progress(shop):
    output = shop.run_command("prune", "--forget-value", EMAIL, "--yes")
    assert "% scanned" in output and "Every run keeps its verdict.\nForgotten." in output
    assert find_columns_containing(NAME) == set()

"""Redaction of stored data after an upgrade, and after a longer version of a run reveals a secret."""

import json
from compression import zstd
from contextlib import contextmanager

import pytest
from django.db.models import BinaryField
from django.utils import timezone
from msgspec.structs import replace

from banks.services import ensure_bank
from curation import table_registry
from curation.audit import change_log
from curation.export.reading import restore_export
from curation.export.writing import export_bank
from curation.models import ChangeAction
from curation.rescanning import batches, runs
from memory.rederivation import rederive_batch
from reuse.models import Recall
from reuse.schemas import Query
from reuse.services import handle_recall
from tests.support.ingestion import store_and_process_runs
from trajectories.formats.spans import Span
from trajectories.ingestion.run_store import StoreStatus
from trajectories.ingestion.span_store import store_spans
from trajectories.models import Trace, Trajectory, Verdict
from trajectories.redaction import Redactor, redactor
from trajectories.run import Call, Message, Outcome, Run
from trodden import pipeline

SECRET = "Sommer!Regen7"


def find_tables_with(text, bank):
    tables = set()
    for model in table_registry.CONTENT_TABLES:
        for row in table_registry.get_bank_rows(model, bank):
            for field in model._meta.fields:
                value = getattr(row, field.attname)
                if isinstance(field, BinaryField) and value:
                    value = zstd.decompress(value) if field.name == "payload" else bytes(value)
                if text in str(value):
                    tables.add(model.__name__)
    return tables


def run_background_jobs():
    while batches.rescan_batch() or rederive_batch() or pipeline.process_batch():
        pass


@pytest.fixture
def earlier_release(monkeypatch):
    """Context in which the rules find nothing. On exit, the redactor version is incremented."""

    @contextmanager
    def run_earlier_release():
        with monkeypatch.context() as patch:
            patch.setattr(Redactor, "_build_replacer", lambda self, value: None)
            yield
            run_background_jobs()
        monkeypatch.setattr(redactor, "REDACTOR_VERSION", redactor.REDACTOR_VERSION + 1)

    return run_earlier_release


def build_report_run(number, run_id=None):
    task = f"Export the report A-{number}"
    steps = [
        Message("user", task),
        Call("anmelden", {"benutzer": "svc_report", "passwort": SECRET}, '{"ok": true}'),
        Call("export_report", {"report_id": f"A-{number}"}, '{"status": "done"}'),
    ]
    run_id = f"report-{number}" if run_id is None else run_id
    outcome = Outcome(True, "test", f"Signed in with {SECRET}")
    return Run(format="native", id=run_id, task=task, steps=steps, outcome=outcome, subject=f"customer-{number}")


def store_old_data(bank):
    stored_runs = [build_report_run(48213), build_report_run(77120, run_id="")]
    store_and_process_runs(bank, stored_runs)
    findings = [{"message": f"It used {SECRET} as agreed.", "steps": [2]}]
    Verdict.objects.create(trajectory=bank.trajectories.first(), status="verified", findings=findings, author="ann")
    change_log.log_change(bank.pk, "ann", ChangeAction.EDIT, "Edited a step", diff=f'-anmelden(passwort="{SECRET}")')
    return stored_runs


def assert_runs_are_duplicates(bank, stored_runs):
    results = store_and_process_runs(bank, stored_runs)
    assert [result.status for result in results] == [StoreStatus.UNCHANGED] * 2
    assert [(row.status, row.outcomes.count()) for row in bank.trajectories.all()] == [("verified", 1)] * 2


def test_upgrade_redacts_every_table_and_a_repost_is_a_duplicate(bank, earlier_release, create_api_client, monkeypatch):
    with earlier_release():
        stored_runs = store_old_data(bank)
        query = Query(task="Export the report A-31999", observation=f"DB_PW={SECRET}")
        handle_recall(bank_id=bank.pk, key=None, query=query)
        span = Span(trace_id="a" * 32, span_id="b" * 16, name="tool", attributes={"passwort": SECRET})
        store_spans(key=create_api_client().key, spans=[span])
        Trace.objects.update(due_at=None)
    assert find_tables_with(SECRET, bank) >= {"Trajectory", "Outcome", "Verdict", "Recall", "StoredSpan", "Change"}
    assert "Contribution" in find_tables_with(SECRET, bank)
    monkeypatch.setattr(batches, "BATCH_SIZE", 1)

    run_background_jobs()

    assert not find_tables_with(SECRET, bank)
    assert Recall.objects.get().query_and_answer[0].observation.startswith("DB_PW=[secret:")
    assert "export_report" in handle_recall(bank_id=bank.pk, key=None, query=query).note.text
    assert_runs_are_duplicates(bank, stored_runs)


def test_export_of_an_earlier_release_is_redacted(bank, earlier_release, tmp_path):
    path = tmp_path / "export.jsonl"
    with earlier_release(), path.open("wb") as file:
        stored_runs = store_old_data(bank)
        export_bank(bank=bank, output=file)
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for line in lines:
        for column in ("redactor_version", "rescan_retry_at"):
            line.get("fields", {}).pop(column, None)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    run_background_jobs()
    restored_bank = ensure_bank(name="restored")

    restore_export(bank=restored_bank, path=path, author="ann")
    run_background_jobs()

    assert not find_tables_with(SECRET, restored_bank)
    assert_runs_are_duplicates(restored_bank, stored_runs)


@pytest.mark.parametrize("secret", [SECRET, "blue heron at dawn"])
@pytest.mark.parametrize("run_id", ["chat", ""])
def test_secret_revealed_by_a_longer_version_is_removed_from_earlier_ones(bank, run_id, secret):
    task = f"Sign in with {secret}, please."
    recall_id = handle_recall(bank_id=bank.pk, key=None, query=Query(task=task)).id
    steps = [Message("user", task), Call("open_page", {"path": "/"}, "ok"), Call("login", {"password": secret}, "ok")]
    run = Run(format="native", id=run_id, task=task, steps=steps, recall=recall_id)
    for step_count in (1, 2):
        store_and_process_runs(bank, [replace(run, steps=steps[:step_count], outcome=Outcome(False, evidence=task))])
        run_background_jobs()
    assert find_tables_with(secret, bank) >= {"Trajectory", "Outcome", "Recall"}

    store_and_process_runs(bank, [run])
    run_background_jobs()

    assert not find_tables_with(secret, bank)


def test_secret_revealed_by_a_run_is_removed_from_its_spans(bank, create_api_client):
    key, secret = create_api_client().key, "blue heron at dawn"
    span = Span(trace_id="a" * 32, span_id="b" * 16, name="chat", attributes={"input": f"Sign in with {secret}."})
    store_spans(key=key, spans=[span])
    Trace.objects.update(due_at=None)
    run = Run(format="native", id="chat", task="Sign in", steps=[Call("login", {"password": secret}, "ok")])
    store_and_process_runs(bank, [run], key=key)
    bank.trajectories.update(trace=Trace.objects.get())
    assert find_tables_with(secret, bank) == {"StoredSpan"}
    run_background_jobs()
    assert not find_tables_with(secret, bank)


def test_unrelated_run_with_the_same_word_is_unchanged(bank):
    task = "Describe the swordfish"
    store_and_process_runs(bank, [Run(format="native", task=task, steps=[Message("user", task), Call("search")])])
    steps = [Message("user", task), Call("login", {"password": "swordfish"}, "ok")]
    store_and_process_runs(bank, [Run(format="native", task=task, steps=steps)])
    run_background_jobs()
    assert bank.trajectories.earliest("pk").task == task


def test_run_that_raises_blocks_no_other_and_is_retried(bank, earlier_release, monkeypatch, caplog):
    with earlier_release():
        store_old_data(bank)
    failing_ids, rescan_run = {bank.trajectories.earliest("pk").pk}, runs.rescan_run

    def raise_for_failing_run(pk):
        if pk in failing_ids:
            raise ValueError(SECRET)
        rescan_run(pk)

    monkeypatch.setattr(runs, "rescan_run", raise_for_failing_run)
    run_background_jobs()
    outdated_runs = Trajectory.objects.filter(redactor_version__lt=redactor.REDACTOR_VERSION)
    assert {row.pk for row in outdated_runs} == failing_ids
    assert "ValueError" in caplog.text and SECRET not in caplog.text

    failing_ids.clear()
    outdated_runs.update(rescan_retry_at=timezone.now())
    run_background_jobs()
    assert not find_tables_with(SECRET, bank)

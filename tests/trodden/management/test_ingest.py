import gzip
import json

import pytest
from django.core.management import CommandError
from django.db import OperationalError
from django.utils import timezone

from tests.support.commands import run_command
from trajectories.models import Trajectory
from trodden.api import trajectories as views
from trodden.importing import importer

pytestmark = pytest.mark.usefixtures("synced_runs")


def write_jsonl(path, *runs):
    path.write_text("".join(f"{run if isinstance(run, str) else json.dumps(run)}\n" for run in runs))


def test_invalid_runs_do_not_stop_the_import(db, tmp_path, build_envelope, capsys, monkeypatch):
    monkeypatch.setattr(importer, "BATCH_RUNS", 2)
    conflicting_run = build_envelope(id="a", task="Another task")
    write_jsonl(
        tmp_path / "runs.jsonl",
        build_envelope(id="a", success=True),
        "{broken",
        conflicting_run,
        build_envelope(id="b", success=False),
    )
    (tmp_path / "more.json.gz").write_bytes(gzip.compress(json.dumps(build_envelope(id="c")).encode()))
    with pytest.raises(CommandError, match="2 records"):
        run_command("ingest", tmp_path)
    errors = capsys.readouterr().err
    assert "runs.jsonl:2:" in errors and "'a' is taken" in errors
    assert dict(Trajectory.objects.values_list("external_id", "status")) == {
        "a": "verified",
        "b": "failed",
        "c": "review",
    }


def test_a_second_import_reads_only_what_changed(db, tmp_path, build_envelope):
    write_jsonl(tmp_path / "a.jsonl", build_envelope(id="a"))
    write_jsonl(tmp_path / "b.jsonl", build_envelope(id="b"))
    run_command("ingest", tmp_path)
    write_jsonl(tmp_path / "b.jsonl", build_envelope(2, id="b"))
    output = run_command("ingest", tmp_path)
    assert "from 1 file: 0 new, 1 longer than before, 0 already there. Skipped 1 unchanged" in output
    assert "2 already there" in run_command("ingest", tmp_path, "--again")
    assert "2 new" in run_command("ingest", tmp_path, "--bank", "other")


def test_an_interrupted_import_skips_nothing_it_did_not_store(db, tmp_path, build_envelope, monkeypatch):
    write_jsonl(tmp_path / "a.jsonl", build_envelope(id="a"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("trodden.importing.destinations.store_runs", lambda **_: 1 / 0)
        run_command("ingest", tmp_path)
    assert "1 new" in run_command("ingest", tmp_path)


def test_watch_imports_new_and_appended_files(db, tmp_path, build_envelope, monkeypatch):
    versions = [build_envelope(2, id="a"), build_envelope(1, id="a")]

    def write_next_version(seconds):
        if not versions:
            raise KeyboardInterrupt
        write_jsonl(tmp_path / "a.jsonl", versions.pop())

    monkeypatch.setattr("trodden.management.commands.ingest.sleep", write_next_version)
    with pytest.raises(KeyboardInterrupt):
        run_command("ingest", tmp_path, "--watch")
    assert list(Trajectory.objects.order_by("pk").values_list("step_count", "superseded")) == [(2, True), (3, False)]


def test_runs_that_cannot_be_processed_fail_the_import_until_a_retry(db, tmp_path, build_envelope, monkeypatch):
    def skip_retry_delay(seconds):
        Trajectory.objects.exclude(due_at=None).update(due_at=timezone.now())

    monkeypatch.setattr("trodden.management.commands.ingest.sleep", skip_retry_delay)
    write_jsonl(tmp_path / "a.jsonl", build_envelope(id="a", task="poison", success=True))
    with pytest.raises(CommandError, match="1 run .* such as a: ValueError: cannot distil this"):
        run_command("ingest", tmp_path)
    monkeypatch.setattr("memory.services.sync_memories", lambda trajectories: None)
    assert "now holds: 1 verified" in run_command("ingest", "--retry")


def test_a_missing_path_is_in_the_error_message(db, tmp_path):
    with pytest.raises(CommandError, match="No such file or directory: .*typo"):
        run_command("ingest", tmp_path / "typo")


def test_a_server_gets_redacted_runs_with_the_keys_trust(
    live_server, create_api_client, tmp_path, build_envelope, monkeypatch
):
    bodies, read_runs = [], views.read_runs
    monkeypatch.setattr(views, "read_runs", lambda body, limits: bodies.append(body) or read_runs(body, limits))
    monkeypatch.setenv("TRODDEN_KEY", create_api_client("agent").secret)
    write_jsonl(
        tmp_path / "a.jsonl",
        build_envelope(id="a", success=True),
        build_envelope(id="a", task="Clash"),
        build_envelope(task="password=hunter22"),
    )
    with pytest.raises(CommandError, match="1 record"):
        run_command("ingest", tmp_path, "--server", live_server.url)
    assert Trajectory.objects.count() == 2 and not Trajectory.objects.get(external_id="a").outcomes.get().attested
    assert b"[secret:" in bodies[0] and b"hunter22" not in b"".join(bodies)


def test_an_unavailable_server_is_retried_after_retry_after(
    live_server, create_api_client, tmp_path, build_envelope, monkeypatch
):
    delays, store_runs = [], views.store_runs

    def fail_first_attempt(**arguments):
        if not delays:
            raise OperationalError
        return store_runs(**arguments)

    monkeypatch.setattr(views, "store_runs", fail_first_attempt)
    monkeypatch.setattr("trodden.importing.destinations.sleep", delays.append)
    write_jsonl(tmp_path / "a.jsonl", build_envelope())
    assert "1 new" in run_command("ingest", tmp_path, "--server", live_server.url, "--key", create_api_client().secret)
    assert delays == [5]


def test_an_invalid_key_stops_the_import(live_server, tmp_path):
    with pytest.raises(CommandError, match="401: The key .* is unknown"):
        run_command("ingest", tmp_path, "--server", live_server.url, "--key", "wrong")


def test_inspect_prints_redacted_runs_without_a_database(tmp_path, build_envelope):
    write_jsonl(tmp_path / "a.jsonl", build_envelope(task="Use password=hunter22", success=True), build_envelope())
    first, second = map(json.loads, run_command("inspect", tmp_path / "a.jsonl").splitlines())
    assert first["task"].startswith("Use password=[secret:")
    assert first["calls"] == [
        {"tool": "get_parcel", "args": {"number": 0}, "result": '{"state": "sent"}', "error": False}
    ]
    assert (first["success"], second["success"]) == (True, None)

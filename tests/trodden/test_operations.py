import json
import logging
import re
import secrets

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.commands import REPOSITORY_ROOT
from trodden import logs
from trodden.celery import app
from trodden.demo.seed import generate_sample_runs


def test_metrics_are_disabled_without_a_token_and_require_it_once_set(create_api_client, client, settings):
    assert client.get("/metrics").status_code == 404
    settings.METRICS_TOKEN = "a-token"
    for header in ("", "Bearer é", f"Bearer {create_api_client('curator').secret}"):
        assert client.get("/metrics", headers={"Authorization": header}).status_code == 401


def test_metrics_include_queue_depth_and_are_labelled_by_route_not_path(create_api_client, client, settings):
    settings.METRICS_TOKEN = "a-token"
    create_api_client().post("trajectories", generate_sample_runs()[:3])
    create_api_client().get("trajectories/a-private-id")
    text = client.get("/metrics", headers={"Authorization": "Bearer a-token"}).text
    values = {sample.name: sample.value for family in text_string_to_metric_families(text) for sample in family.samples}
    assert (values["trodden_queue_waiting"], values["trodden_database_up"]) == (3, 1)
    assert 'route="/api/v1/trajectories/<path:id>",status="404"' in text and "a-private-id" not in text


@pytest.mark.parametrize("formatter", [logs.TextFormatter(), logs.JsonFormatter()])
def test_an_exception_is_logged_with_its_traceback_and_without_its_message(formatter, caplog):
    content = "ann@example.com"

    @app.task(shared=False, name=f"fails-{type(formatter).__name__}")
    def raise_error():
        try:
            {}[content]
        except KeyError as error:
            raise ValueError(f"cannot use {content}") from error

    raise_error.apply()
    [line] = [formatter.format(record) for record in caplog.records if record.levelno >= logging.ERROR]
    assert "ValueError" in line and "KeyError" in line and "in raise_error" in line and content not in line


def test_a_request_is_logged_with_its_key_and_route(create_api_client, caplog):
    client = create_api_client()
    with caplog.at_level("INFO", "trodden.requests"):
        client.post("recall", {"task": "Write to ann@example.com"})
    entry = json.loads(logs.JsonFormatter().format(caplog.records[-1]))
    assert entry.items() >= {"route": "/api/v1/recall", "status": 200, "key": client.key.pk}.items()
    assert "example.com" not in str(entry)


def test_an_oversized_form_is_rejected_before_it_is_read(client, settings):
    settings.MAX_RUN_BYTES = 1000
    assert client.post("/sign-in", {"username": "a" * 2**21}).status_code == 413


def test_the_deployment_checks_pass_behind_a_proxy(installation):
    variables = {"TRODDEN_HTTPS_PROXY": "true", "TRODDEN_SECRET_KEY": secrets.token_hex(32)}
    result = installation.run("check", "--deploy", "--fail-level=WARNING", **variables)
    assert result.returncode == 0, result.stderr
    assert "no issues (0 silenced)" in result.stdout


def test_a_multi_host_node_requires_the_shared_settings(installation):
    result = installation.run("up", "--only", "worker", TRODDEN_SECRET_KEY="a" * 32)
    assert "set DATABASE_URL and TRODDEN_DIGEST_KEY" in result.stderr


def test_backup_and_restore_copy_the_embedded_database_and_overwrite_nothing(installation, tmp_path):
    directory, other_home = tmp_path / "a backup", {"TRODDEN_HOME": str(installation.parent / "other")}
    installation.run("key", "--bank", "shop", "--role", "agent")
    assert installation.run("backup", directory).returncode == 0
    assert "exists already" in installation.run("backup", directory).stderr
    assert "in use" in installation.run("restore", directory).stderr
    assert (
        "not the backup's" in installation.run("restore", directory, **other_home, TRODDEN_DIGEST_KEY="a" * 32).stderr
    )
    assert installation.run("restore", directory, **other_home).returncode == 0
    assert '"shop"' in installation.run("dumpdata", "banks.Bank", **other_home).stdout
    assert (installation.parent / "other/digest-key").read_text() == (installation.home / "digest-key").read_text()


def test_every_setting_is_documented():
    variables = set(re.findall(r'"(TRODDEN_\w+|\w+_URL)"', (REPOSITORY_ROOT / "trodden/settings.py").read_text()))
    documentation = (REPOSITORY_ROOT / "docs/configuration.md").read_text()
    assert variables == set(re.findall(r"^\| `(\w+)`", documentation, re.MULTILINE))

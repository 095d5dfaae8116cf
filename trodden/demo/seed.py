"""Seeds the `demo` bank and builds the example `curl` command."""

import json
import shlex
from pathlib import Path

from django.conf import settings

from banks.models import Role
from banks.services import authenticate_key, create_key, ensure_bank
from trajectories.factories import get_format_limits
from trajectories.formats import read_objects
from trajectories.ingestion.run_store import store_runs
from trajectories.services import count_runs
from trodden import pipeline
from trodden.demo.agent import ScriptedAgent
from trodden.demo.library import JsonRecord
from trodden.demo.scenarios import TASK_TEMPLATES, create_scenario

BANK_NAME = "demo"
RUNS_PER_KIND = 6
EXAMPLE_TASK = "Renew the tile cutter loan of newcomer@example.com for 21 more days."


def generate_sample_runs() -> list[JsonRecord]:
    """Return runs of the scripted agent, in the request format of `POST trajectories`."""
    kinds = [kind for kind in TASK_TEMPLATES for _ in range(RUNS_PER_KIND)]
    return [_generate_sample_run(kind, number) for number, kind in enumerate(kinds, 1)]


def seed_demo_bank() -> None:
    """Store and process the sample runs. Idempotent."""
    bank = ensure_bank(name=BANK_NAME)
    store_runs(bank=bank, runs=read_objects(generate_sample_runs(), get_format_limits()))
    while count_runs(bank=bank)[1] and pipeline.process_batch():
        pass
    if not _read_valid_secret():
        # The only key stored in plain text, so that every start can print it. It is limited to the demo bank.
        _get_key_path().touch(mode=0o600)
        _get_key_path().write_text(create_key(bank=bank, role=Role.AGENT, name="Demo")[1])


def build_curl_command(*, url: str) -> str | None:
    """Return None if the demo key was revoked or its bank deleted."""
    secret = _read_valid_secret()
    if not secret:
        return None
    headers = ["-H", f"Authorization: Bearer {secret}", "-H", "Content-Type: application/json"]
    return shlex.join(["curl", "-s", f"{url}/api/v1/recall", *headers, "-d", json.dumps({"task": EXAMPLE_TASK})])


def _generate_sample_run(kind: str, number: int) -> JsonRecord:
    scenario = create_scenario(kind, number)
    messages = ScriptedAgent(scenario).run()
    evidence = "Compared the sample library's loans, holds and fees with what the task asked for."
    return {
        "id": f"sample-{number}-{kind}",
        "messages": messages,
        "tools": scenario.library.get_tool_schemas(),
        "outcome": {"success": scenario.verify_state(), "verifier": "sample library", "evidence": evidence},
        "metadata": {"sample": True},
    }


def _get_key_path() -> Path:
    return settings.HOME / "demo-key"


def _read_valid_secret() -> str | None:
    secret = _get_key_path().read_text() if _get_key_path().exists() else ""
    return secret if authenticate_key(secret=secret) else None

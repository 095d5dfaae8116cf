import json

import pytest
from msgspec.structs import replace

from memory.embeddings.vector_search import AccessScope
from memory.models import Hint
from reuse.bank_state import load_bank_state
from reuse.notes import hints
from reuse.notes.note_pipeline import RecallContext
from reuse.schemas import ParsedQuery
from reuse.selection.selector import Selection
from tests.support.runs import shell_runs
from trajectories.analysis.language.clauses import parse_text
from trajectories.run_references import compute_run_reference
from trodden import pipeline

TEST_COMMAND_HINT = "Changes are checked with `PYTHONPATH=src python -m pytest -q …`."
TASK = "Fix round_price, which drops the cents."


@pytest.fixture(scope="module")
def bug_fix_runs(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    return [
        shell_runs.record_bug_fix_run(home / "ana", "cart", "add_tax"),
        shell_runs.record_bug_fix_run(home / "bo", "stock", "add_units"),
    ]


@pytest.fixture(scope="module")
def sql_query_runs(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    return [
        shell_runs.record_sql_query_run(home / "cy", "Lisbon"),
        shell_runs.record_sql_query_run(home / "di", "Oslo"),
    ]


def submit_runs(client, *runs):
    for run in runs:
        messages = [{"role": "user", "content": run.task}]
        for number, call in run.iter_calls():
            tool_use = {"type": "tool_use", "id": f"c{number}", "name": call.tool, "input": call.args}
            result = {
                "type": "tool_result",
                "tool_use_id": tool_use["id"],
                "content": call.result,
                "is_error": call.error,
            }
            messages += [{"role": "assistant", "content": [tool_use]}, {"role": "user", "content": [result]}]
        body = {"id": run.id, "messages": messages, "scope": run.scope, "outcome": {"success": True}}
        assert client.post("trajectories", body).status_code == 202
    pipeline.drain_queues()


def recall_hints(client, task=TASK, scope="shop"):
    answer = client.post("recall", {"task": task, "scope": scope}).json()
    return {hint["text"]: hint["evidence"] for hint in (answer["note"] or answer)["hints"]}


def test_hints_shared_by_independent_runs_are_served_with_evidence(create_api_client, bug_fix_runs):
    client = create_api_client()
    submit_runs(client, bug_fix_runs[0])
    assert not recall_hints(client)
    submit_runs(client, bug_fix_runs[1])
    evidence_by_hint = recall_hints(client)
    assert set(evidence_by_hint) == {TEST_COMMAND_HINT}
    assert "Earlier changes were made under src/shop/." in recall_hints(client, "Tidy the shop package.")
    assert (
        'pytest has failed with "No module named …"; running it as `PYTHONPATH=src python -m pytest -q …` fixed it.'
        in recall_hints(client, "Find out why pytest fails.")
    )
    assert {evidence["trajectory"] for evidence in evidence_by_hint[TEST_COMMAND_HINT]} == {
        compute_run_reference(client.key.bank_id, run_id) for run_id in ("ana", "bo")
    }
    assert "cart" not in json.dumps(evidence_by_hint)


def test_two_runs_of_one_task_are_not_independent(create_api_client, bug_fix_runs):
    client = create_api_client()
    submit_runs(client, bug_fix_runs[0], replace(bug_fix_runs[1], task=bug_fix_runs[0].task))
    assert Hint.objects.filter(runs=2).exists()
    assert not recall_hints(client)


def test_hints_stay_in_their_scope_and_bank(create_api_client, bug_fix_runs):
    submit_runs(create_api_client(), *bug_fix_runs)
    assert not recall_hints(create_api_client(), scope="other")
    assert not recall_hints(create_api_client(bank="elsewhere"))


def test_hints_from_an_agent_key_are_private_to_it(create_api_client, bug_fix_runs):
    agent = create_api_client("agent")
    submit_runs(agent, *bug_fix_runs)
    assert TEST_COMMAND_HINT in recall_hints(agent)
    assert not recall_hints(create_api_client("agent"))


def test_retracting_a_run_retracts_the_hints_that_depend_on_it(create_api_client, bug_fix_runs):
    client = create_api_client()
    submit_runs(client, *bug_fix_runs)
    client.post("trajectories/bo/outcome", {"success": False})
    pipeline.drain_queues()
    assert not recall_hints(client)
    assert not Hint.objects.exclude(text="").exists()


def test_join_hint_is_served_only_for_a_task_about_its_tables(create_api_client, sql_query_runs):
    client = create_api_client()
    submit_runs(client, *sql_query_runs)
    join_hint = "Join customers to orders on customers.id = orders.buyer_id."
    assert join_hint in recall_hints(client, "Email every customer who has no order.")
    assert not recall_hints(client, "Rotate the logs.")


def test_unscoped_hints_require_a_topic_match(create_api_client, bug_fix_runs):
    client = create_api_client()
    submit_runs(client, *(replace(run, scope="") for run in bug_fix_runs))
    assert not recall_hints(client, "Book a table for two.")
    assert TEST_COMMAND_HINT in recall_hints(client, "Make the tests pass.")


def test_a_bank_without_hints_is_not_queried_for_them(bank, django_assert_num_queries):
    state = load_bank_state(bank_id=bank.pk)
    with django_assert_num_queries(0):
        assert (
            hints.select_rules_and_hints(
                AccessScope(bank.pk, "shop"),
                RecallContext("", ParsedQuery(task=TASK), parse_text(TASK), Selection([], []), None),
                state,
            )
            == []
        )

import base64
import hmac
import json
import shlex

import pytest
from django.contrib.auth.models import Permission
from django.db import connection
from django.test.utils import CaptureQueriesContext

from memory.models import Memory
from tests.support.commands import run_command
from tests.support.llm_server import run_mock_llm
from trajectories import services
from trajectories.ingestion.run_store import store_runs
from trajectories.models import Trajectory, Webhook
from trajectories.verdicts import review_queue, verdict_pipeline


def test_a_diverging_sibling_sends_a_run_to_review_until_rejected(ingest_and_get_statuses, build_order_run):
    assert ingest_and_get_statuses(build_order_run("a", read_back=True)) == {"a": "verified"}
    assert ingest_and_get_statuses(build_order_run("b", amount=25, read_back=True)) == {"a": "review", "b": "review"}
    diverging_run = Trajectory.objects.get(external_id="b")
    assert "step 3 passes another amount to refund_order" in " ".join(
        services.get_status_reasons(trajectory=diverging_run)
    )
    assert not Memory.objects.served()
    review_queue.reject_run(trajectory=diverging_run, author="ann")
    assert ingest_and_get_statuses() == {"a": "verified", "b": "rejected"}


def test_a_private_run_is_not_a_sibling_of_shared_runs(ingest_and_get_statuses, build_order_run, create_api_client):
    ingest_and_get_statuses(build_order_run("a", read_back=True))
    agent_key = create_api_client("agent").key
    assert ingest_and_get_statuses(build_order_run("b", amount=25), key=agent_key)["a"] == "verified"


def test_query_count_is_independent_of_batch_size(bank, build_order_run):
    def count_queries(names):
        store_runs(bank=bank, runs=[build_order_run(str(name)) for name in names])
        batch = list(Trajectory.objects.with_payload().filter(status="pending"))
        with CaptureQueriesContext(connection) as captured:
            verdict_pipeline.verify_trajectories(trajectories=batch)
        return len(captured)

    count_queries(range(2))
    assert count_queries(range(2, 4)) == count_queries(range(4, 100))


def test_repeated_failures_add_a_pitfall_and_a_rejection_removes_it(ingest_and_get_statuses, build_order_run):
    ingest_and_get_statuses(build_order_run("good", success=True), build_order_run("x", amount=77, success=False))
    assert not Memory.objects.get().lessons
    ingest_and_get_statuses(build_order_run("y", amount=88, success=False))
    (pitfall,) = Memory.objects.get().compiled.procedure.pitfalls
    assert "wrong amount" in pitfall.text
    assert [evidence.trajectory for evidence in pitfall.evidence] == ["x", "y"]
    review_queue.reject_run(trajectory=Trajectory.objects.get(external_id="y"), author="ann")
    ingest_and_get_statuses()
    assert not Memory.objects.get().compiled.procedure.pitfalls


def test_a_stale_ruling_conflicts_and_a_ruling_can_be_undone(
    ingest_and_get_statuses, build_order_run, create_api_client
):
    agent, curator = create_api_client("agent"), create_api_client("curator")
    ingest_and_get_statuses(build_order_run("a"), build_order_run("b", order="A-1002"), key=agent.key)
    assert agent.get("review").status_code == 403
    (group,) = curator.get("review/procedures").json()["procedures"]
    first = curator.get("review").json()["runs"][0]
    rejection = {"decision": "reject", "run": first["id"], "seen": first["seen"]}
    assert curator.post("review/rulings", rejection).status_code == 202
    assert curator.post("review/rulings", rejection | {"decision": "approve"}).status_code == 409
    ruling = curator.post("review/rulings", {"decision": "approve", "procedure": group["id"], "seen": group["seen"]})
    assert ingest_and_get_statuses() == {"a": "rejected", "b": "verified"}
    assert Memory.objects.served().get().private_to is None
    ruling_path = f"review/rulings/{ruling.json()['id']}"
    assert create_api_client("curator", bank="other").request("DELETE", ruling_path).status_code == 409
    assert curator.request("DELETE", ruling_path).json() == {"runs": 1}
    assert ingest_and_get_statuses()["b"] == "review"
    assert Trajectory.objects.get(external_id="b").private_to == agent.key


def test_review_policy_requires_one_approval_for_a_new_write_procedure(
    ingest_and_get_statuses, build_order_run, create_api_client
):
    curator = create_api_client("curator")
    curator.request("PUT", "review/policy", {"hold_new_changes": True})
    ingest_and_get_statuses(build_order_run("a", success=True))
    assert not Memory.objects.served()
    (held,) = curator.get("review/procedures").json()["held"]
    curator.post(f"review/held/{held['id']}/release")
    ingest_and_get_statuses(build_order_run("b", order="A-1002", success=True))
    assert Memory.objects.served().get().runs == 2


def test_rules_are_dry_run_versioned_and_applied(ingest_and_get_statuses, build_order_run, create_api_client):
    curator = create_api_client("curator")
    rules = [{"check": "before", "name": "Ask", "tool": "confirm", "then": "refund_order"}]
    ingest_and_get_statuses(build_order_run("a", success=True))
    assert curator.post("rules/trial", {"rules": rules}).json()["rules"][0]["verified"] == 1
    assert [curator.request("PUT", "rules", {"rules": rules, "version": 0}).status_code for _ in "12"] == [200, 409]
    curator.post("review/recheck")
    assert ingest_and_get_statuses() == {"a": "review"}
    invalid_rule = {"check": "result", "name": "x", "tool": "t", "matches": "("}
    assert curator.post("rules/trial", {"rules": [invalid_rule]}).status_code == 400


@pytest.mark.parametrize(
    ("step", "text", "status"), [(3, "Accepted.", "verified"), (3, "Refunded.", "review"), (4, "Done.", "review")]
)
def test_the_judge_must_quote_a_result(ingest_and_get_statuses, build_order_run, settings, step, text, status):
    with run_mock_llm(settings) as llm:
        llm.replies.append({"verdict": "success", "quotes": [{"step": step, "text": text}]})
        assert ingest_and_get_statuses(build_order_run("a")) == {"a": status}


def test_the_webhook_is_signed_sets_the_status_and_fails_closed(
    ingest_and_get_statuses, build_order_run, bank, settings
):
    with run_mock_llm(settings) as server:
        webhook = Webhook.objects.create(bank=bank, url=f"{settings.LLM_URL}/chat/completions")
        settings.LLM_URL = ""
        assert ingest_and_get_statuses(build_order_run("a", success=True)) == {"a": "review"}
        server.replies.append(b'{"success": false, "reason": "No ledger entry."}')
        services.recheck_runs(bank=bank)
        assert ingest_and_get_statuses() == {"a": "failed"}
    headers, body = server.headers[-1], json.dumps(server.requests[-1], separators=(",", ":"))
    signed_content = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.{body}".encode()
    expected = hmac.digest(base64.b64decode(webhook.secret[6:]), signed_content, "sha256")
    assert headers["webhook-signature"] == f"v1,{base64.b64encode(expected).decode()}"


def test_only_a_superuser_sets_the_webhook(client, admin_client, django_user_model):
    staff = django_user_model.objects.create(username="staff", is_staff=True)
    staff.user_permissions.set(Permission.objects.all())
    client.force_login(staff)
    assert [
        http_client.get("/admin/trajectories/webhook/add/").status_code for http_client in (client, admin_client)
    ] == [403, 200]


def test_the_commands_printed_by_ingest_produce_a_note_from_unlabelled_logs(db, tmp_path, build_order_run):
    runs = [build_order_run(name, order=f"A-100{name}") for name in "12"]
    (tmp_path / "runs.jsonl").write_text("".join(f"{json.dumps(build_envelope(run))}\n" for run in runs))
    show, approve, recall = (shlex.split(line)[1:] for line in run_command("ingest", tmp_path).splitlines()[-3:])
    assert "refund_order" in run_command(*show)
    assert "Approved 2 runs" in run_command(*approve)
    assert "refund_order(" in run_command(*recall)
    (tmp_path / "labels.csv").write_text("id;success\r\n1;FALSE\r\n", "utf-8-sig")
    assert "1 verified, 1 failed" in run_command("label", tmp_path / "labels.csv")


def build_envelope(run):
    messages = [{"role": "user", "content": run.task}]
    for number, call in run.iter_calls():
        function = {"name": call.tool, "arguments": json.dumps(call.args)}
        messages.append({"role": "assistant", "tool_calls": [{"id": str(number), "function": function}]})
        messages.append({"role": "tool", "tool_call_id": str(number), "content": call.result})
    return {"id": run.id, "messages": messages}

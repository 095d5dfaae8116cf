import json
from urllib.parse import quote

import pytest
from django.apps import apps
from msgspec.structs import replace

from banks.errors import RequestRefusedError, VersionConflictError
from banks.services import ensure_bank
from curation import erasure, table_registry
from curation.editing import corrections
from curation.erasure import Target
from curation.models import Policy
from curation.retention import archive_purge, retention_policies
from memory.consolidation.edits import SetTitle
from memory.services import rebuild_memories
from reuse.models import Improvement, Playbook
from tests.support.database_search import find_columns_containing
from tests.support.llm_server import run_mock_llm
from tests.support.runs.run_builders import build_call
from tests.support.runs.shell_runs import record_bug_fix_run
from tests.support.runs.shop_runs import CLOSE_TICKET_TASK, REFUND_TASK, build_close_ticket_run, build_refund_run
from trajectories.formats.spans import Span
from trajectories.ingestion.span_store import store_spans
from trajectories.models import RuleSet, Verdict, Webhook
from trajectories.run import Message, Outcome
from trajectories.verdicts import review_queue, rule_sets
from trajectories.verification.rules import NeverCall
from trodden import pipeline

NAME = "quillfeather"
EMAIL = f"Ottoline.{NAME.title()}@example.com"


def preview_and_forget(shop, **target):
    preview = erasure.preview_erasure(bank=shop.bank, target=Target(**target))
    return preview, erasure.forget_target(bank=shop.bank, target=Target(**target), author="ann", token=preview.token)


def send_span(key, trace_digit, text):
    messages = [{"role": "user", "parts": [{"type": "text", "content": text}]}]
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(messages)}
    store_spans(key=key, spans=[Span(trace_id=trace_digit * 32, span_id="1", name=text, attributes=attributes)])


def send_traffic(shop, client, round_number):
    """Sends runs, labels, spans, recalls and outcomes that contain `EMAIL`."""
    refund_run = build_refund_run(7, EMAIL, metadata={"customer": EMAIL, EMAIL: 1}, subject=EMAIL)
    profile_call = build_call(
        "get_profile", json.dumps({"link": f"/u?mail={quote(EMAIL)}", "note": f"a\n{EMAIL.upper()}"})
    )
    runs = [
        refund_run,
        replace(refund_run, steps=[*refund_run.steps, profile_call], outcome=Outcome(True, "inbox", f"Mailed {EMAIL}")),
        replace(build_close_ticket_run(7, scope=EMAIL), id=f"ticket of {EMAIL}"),
        replace(build_refund_run(8, EMAIL), id="", outcome=None),
    ]
    results = shop.ingest_runs(*runs)
    outcome_body = {"success": True, "evidence": f"{EMAIL} is content, round {round_number}"}
    assert client.post("trajectories/refund-1/outcome", outcome_body).status_code == 202
    review_queue.approve_run(
        trajectory=shop.bank.trajectories.get(external_id="refund-2"), author="ann", reason=f"As {EMAIL}"
    )
    send_span(client.key, str(round_number), f"Write to {EMAIL}")
    answer = client.post("recall", {"task": f"Refund order A-9 of {EMAIL}.", "observation": EMAIL, "scope": EMAIL})
    assert client.post(f"recalls/{answer.json()['id']}/outcome", outcome_body).status_code == 200
    pipeline.drain_queues()
    return results


def apply_curator_changes(shop):
    shop.edit_memory("refund-1", SetTitle(f"Refund as for {EMAIL}"), confirm=True)
    memory_ids = [shop.get_memory("quick-1").pk]
    corrections.add_corrections(
        bank=shop.bank, memory_ids=memory_ids, task=f"Ask {EMAIL} first", scope=EMAIL, author="ann"
    )
    retention_policies.save_policy(policy=Policy(bank=shop.bank, name="Hers", scope=EMAIL), author="ann")
    archive_purge.archive_memory(**shop.get_edit_arguments("refund-1"))
    rule_sets.save_rules(
        bank=shop.bank, rules=[NeverCall(name="Hers", tool="x", scope=EMAIL)], author="ann", expected_version=0
    )
    rules = [{"text": f"Copy {EMAIL} in."}]
    Playbook.objects.create(bank=shop.bank, version=1, source=rules, summary=f"For {EMAIL}", author="ann")
    Improvement.objects.create(bank=shop.bank, scope=EMAIL, state="failed", report={"error": EMAIL}, author="ann")


def test_value_is_erased_from_every_table_and_from_later_data(shop, create_api_client, settings, tmp_path):
    client = create_api_client()
    repository_runs = [
        replace(record_bug_fix_run(tmp_path / name, name, f"add_{name}"), scope=EMAIL) for name in ("cart", "stock")
    ]
    shop.ingest_runs(*repository_runs)
    with run_mock_llm(settings) as verifier:
        Webhook.objects.create(bank=shop.bank, url=f"{settings.LLM_URL}/chat/completions")
        settings.LLM_URL = ""
        verifier.replies += [json.dumps({"success": True, "reason": f"{EMAIL} agrees."}).encode()] * 50
        send_traffic(shop, client, 1)
        apply_curator_changes(shop)
        matching_columns = find_columns_containing(NAME)
        assert matching_columns >= {
            *(f"trajectories_{name}" for name in ("trajectory.payload", "trajectory.external_id", "outcome.evidence")),
            *(f"trajectories_{name}" for name in ("storedspan.payload", "verdict.findings", "consultation.opinion")),
            *(f"memory_{name}" for name in ("memory.packed", "memory.edits", "contribution.packed", "hint.scope")),
            *(f"reuse_{name}" for name in ("recall.payload", "recall.reported", "playbook.source")),
            *(f"curation_{name}" for name in ("change.summary", "change.diff", "change.details", "alteration.after")),
            *("memory_vector.packed", "reuse_improvement.report", "trajectories_ruleset.source"),
        }
        statuses = sorted(shop.bank.trajectories.values_list("pk", "status", "superseded"))
        preview, findings = preview_and_forget(shop, value=EMAIL.lower())
        assert preview.places["run"] == findings.places["run"] == 7
        assert find_columns_containing(NAME) == set()
        pipeline.drain_queues()
        assert sorted(shop.bank.trajectories.values_list("pk", "status", "superseded")) == statuses
        assert set(send_traffic(shop, client, 2) + shop.ingest_runs(*repository_runs)) == {"unchanged"}
    rebuild_memories(bank=shop.bank)
    assert find_columns_containing(NAME) == set()
    assert "close_ticket" in shop.recall_note_text(CLOSE_TICKET_TASK)
    archive_purge.restore_memories(memories=shop.bank.memories.all(), author="ann")
    assert "refund_payment" in shop.recall_note_text(REFUND_TASK)
    assert find_columns_containing("buyer2@example.com")


def test_preview_writes_nothing_and_its_token_is_bound_to_the_value(shop):
    shop.ingest_runs(build_refund_run(7, EMAIL))
    before, preview = find_columns_containing(NAME), erasure.preview_erasure(bank=shop.bank, target=Target(value=EMAIL))
    assert (preview.runs, str(preview)) == (["refund-7"], "1 run, 1 memory")
    with pytest.raises(VersionConflictError):
        erasure.forget_target(
            bank=shop.bank, target=Target(value="buyer1@example.com"), author="ann", token=preview.token
        )
    assert find_columns_containing(NAME) == before
    assert not shop.bank.forgotten.exists()


def test_existing_and_later_runs_of_a_subject_are_emptied(shop):
    recall = shop.recall_task(f"Refund order A-1007 of {EMAIL}.")
    first_version = build_refund_run(7, EMAIL, recall=recall.id)
    version_with_subject = replace(
        first_version, subject="customer-88", steps=[*first_version.steps, Message("assistant", "Done.")]
    )
    runs = [first_version, version_with_subject, replace(build_refund_run(8, EMAIL), id="", subject="customer-88")]
    shop.ingest_runs(*runs)
    assert shop.get_memory("refund-1").runs == 5
    preview_and_forget(shop, subject="Customer-88")
    assert (
        find_columns_containing(NAME)
        == find_columns_containing("customer-88")
        == find_columns_containing("a-1007")
        == set()
    )
    shop.ingest_runs(*runs, build_refund_run(9, EMAIL, subject="customer-88"))
    assert find_columns_containing(NAME) == set()
    assert shop.get_memory("refund-1").runs == 3
    assert shop.recall_note_text(REFUND_TASK)
    assert not review_queue.get_review_queue(bank=shop.bank).exists()


def test_preview_shows_the_matched_and_the_similar_texts(shop):
    profile_call = build_call("get_profile", f"\x1b[1m{EMAIL.replace('@', '\x1b[0m@')} and other.{EMAIL}")
    run = build_refund_run(7, EMAIL)
    shop.ingest_runs(replace(run, steps=[*run.steps, profile_call]))
    output = shop.run_command("prune", "--forget-value", EMAIL.lower())
    matches, similar = output.split("Kept, as they are other values")
    assert f"1 row  {EMAIL}\n" in matches and "Quillfeather\\x1b[0m@example.com" in matches
    assert f"1 row  other.{EMAIL}\n" in similar and "\x1b" not in output


def test_forgetting_a_value_keeps_a_verdict_that_depends_on_it(shop):
    forbidden_run = build_refund_run(7, EMAIL)
    rule = NeverCall(name="No limits", tool="get_limits")
    rule_sets.save_rules(bank=shop.bank, rules=[rule], author="ann", expected_version=0)
    shop.ingest_runs(forbidden_run)
    # Under these rules, verifying the run again would change its status.
    RuleSet.objects.create(bank=shop.bank, version=2, source=[], author="ann")
    before = list(Verdict.objects.values_list("pk", "trajectory__status"))
    assert shop.bank.trajectories.get(external_id="refund-7").status != "verified"
    preview, findings = preview_and_forget(shop, value=EMAIL)
    pipeline.drain_queues()
    assert preview.verdict_changes == findings.verdict_changes == []
    assert list(Verdict.objects.values_list("pk", "trajectory__status")) == before


def test_forgetting_a_subject_announces_the_runs_that_it_rejects(shop):
    shop.ingest_runs(replace(build_refund_run(7, subject="customer-88"), id="chat-customer-88-a"))
    preview, findings = preview_and_forget(shop, subject="customer-88")
    (expected,), (actual,) = preview.verdict_changes, findings.verdict_changes
    assert (expected.run, expected.before, expected.after) == ("chat-customer-88-a", "verified", "rejected")
    assert (actual.before, shop.bank.trajectories.get(external_id=actual.run).status) == ("verified", "rejected")
    assert find_columns_containing("customer-88") == set()


def test_erasure_does_not_affect_other_banks(shop, create_shop):
    other_shop = create_shop(ensure_bank(name="other"))
    for each_shop in (shop, other_shop):
        each_shop.ingest_runs(build_refund_run(7, EMAIL))
    assert "Forgotten" in shop.run_command("prune", "--forget-value", EMAIL, "--yes")
    tasks = [each_shop.bank.trajectories.get(external_id="refund-7").run.task for each_shop in (shop, other_shop)]
    assert [EMAIL in task for task in tasks] == [False, True]


def test_a_forgotten_value_cannot_be_written_back(shop):
    preview_and_forget(shop, value=EMAIL)
    with pytest.raises(RequestRefusedError, match="forgotten"):
        shop.edit_memory("refund-1", SetTitle(f"As for {EMAIL}"), confirm=True)
    all_memories = shop.bank.memories.all()
    archive_purge.prune_memories(
        memories=all_memories, author="ann", token=archive_purge.plan_prune(memories=all_memories).token, reason=EMAIL
    )
    assert find_columns_containing(NAME) == set()


@pytest.mark.parametrize(
    "target", [{}, {"value": "a"}, {"value": "[secret:0123456789ab]"}, {"value": "x y", "subject": "z"}]
)
def test_invalid_targets_are_refused(create_shop, bank, target):
    with pytest.raises(RequestRefusedError):
        preview_and_forget(create_shop(bank), **target)


def test_every_model_is_in_the_table_registry():
    project_models = {
        model for app in ("banks", "trajectories", "memory", "reuse", "curation") for model in get_app_models(app)
    }
    assert project_models == {*table_registry.CONTENT_TABLES, *table_registry.SETTINGS_TABLES}


def get_app_models(app):
    return apps.get_app_config(app).get_models()

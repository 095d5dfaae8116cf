import json

import pytest
from django.core.management import CommandError
from msgspec.structs import replace

from banks.errors import RequestRefusedError
from banks.services import ensure_bank
from curation import staleness, table_registry
from curation.audit import change_log, reverting
from curation.editing import editor, merge_split
from curation.export import layout, restore_export, upgrades
from curation.models import Policy
from curation.retention import archive_purge, retention_policies
from memory.consolidation import approval
from memory.consolidation.edits import SetTitle
from memory.services import rebuild_memories
from reuse.experiments import group_assignment
from reuse.feedback import outcomes
from reuse.models import Playbook
from tests.support.runs.shop_runs import (
    CLOSE_TICKET_TASK,
    INVITE_TASK,
    QUICK_REFUND_TASK,
    REFUND_TASK,
    build_close_ticket_run,
    build_invite_run,
    build_quick_refund_run,
    build_refund_run,
)
from trajectories.run import Message, Outcome
from trajectories.verdicts import review_queue, rule_sets
from trajectories.verification.rules import NeverCall
from trodden import pipeline

EMAIL = "ottoline.quillfeather@example.com"


@pytest.fixture
def target_shop(create_shop):
    return create_shop(ensure_bank(name="copy"))


@pytest.fixture
def curated_shop(shop, create_api_client):
    longer = replace(build_close_ticket_run(1), steps=[*build_close_ticket_run(1).steps, Message("assistant", "Done.")])
    failed, unlabelled = (
        replace(build_close_ticket_run(3), outcome=Outcome(False)),
        replace(build_close_ticket_run(4), outcome=None),
    )
    shop.ingest_runs(longer, failed, unlabelled, build_refund_run(4), build_refund_run(7, EMAIL), build_invite_run(2))
    shop.ingest_runs(build_invite_run(3), key=create_api_client("agent").key)
    review_queue.reject_run(
        trajectory=shop.bank.trajectories.get(external_id="refund-4"), author="ann", reason="Wrong order"
    )
    outcomes.report_outcome(
        key=create_api_client().key, recall_id=shop.recall_task(REFUND_TASK).id, outcome=Outcome(True)
    )
    pipeline.drain_queues()
    shop.run_command("prune", "--forget-value", EMAIL, "--yes")
    pipeline.drain_queues()
    into = shop.get_memory("refund-1")
    merge_split.merge_memories(
        into=into, expected_target_version=change_log.compute_version(into), **shop.get_edit_arguments("quick-1")
    )
    merge_split.split_memory(external_ids=["close-2"], **shop.get_edit_arguments("close-2"))
    shop.edit_memory("refund-1", SetTitle("Send money back"))
    editor.set_pinned(pinned=True, **shop.get_edit_arguments("refund-1"))
    archive_purge.archive_memory(**shop.get_edit_arguments("close-2"))
    staleness.retire_tool(bank=shop.bank, tool="invite_user", author="ann")
    archive_purge.restore_memories(memories=change_log.as_queryset(shop.get_memory("invite-1")), author="ann")
    retention_policies.save_policy(policy=Policy(bank=shop.bank, name="Idle", unused_days=90), author="ann")
    Playbook.objects.create(bank=shop.bank, version=1, source=[{"text": "Be brief."}], summary="First", author="ann")
    group_assignment.set_policy(bank=shop.bank, control_share=0, shadow=False)
    # Neither the rules nor the review policy applies to existing data, in this bank or in the restored one.
    rule_sets.save_rules(
        bank=shop.bank, rules=[NeverCall(name="No", tool="get_limits")], author="ann", expected_version=0
    )
    approval.set_review_policy(bank=shop.bank, hold_new_changes=True)
    return shop


def capture_state(shop):
    runs = shop.bank.trajectories.order_by("pk")
    memories = shop.bank.memories.with_runs()
    fields = ("title", "state", "state_reason", "pinned", "edits", "runs", "revision", "record__successes", "created")
    return {
        "notes": [
            shop.recall_note_text(task, scope="acme")
            for task in (REFUND_TASK, QUICK_REFUND_TASK, CLOSE_TICKET_TASK, INVITE_TASK)
        ],
        "runs": [(run.external_id, run.run, run.status, run.superseded, bool(run.private_to)) for run in runs],
        "verdicts": [list(run.verdicts.values_list("status", "findings", "author", "created")) for run in runs],
        "outcomes": [list(run.outcomes.values_list("success", "attested", "evidence")) for run in runs],
        "queue": [(run.external_id, run.assessment.title) for run in review_queue.get_review_queue(bank=shop.bank)],
        "memories": sorted(memories.values_list(*fields), key=repr),
        "log": list(shop.bank.changes.exclude(act="import").values_list("author", "summary", "diff", "created")),
        "rows": {
            model: table_registry.get_bank_rows(model, shop.bank).count() for model in table_registry.DERIVED_TABLES
        },
    }


def test_an_export_restores_the_same_notes_verdicts_and_curation(curated_shop, target_shop, tmp_path):
    curated_shop.run_command("export", tmp_path / "bank.jsonl.gz")
    assert (tmp_path / "bank.jsonl.gz").stat().st_mode & 0o077 == 0
    target_shop.run_command("ingest", tmp_path / "bank.jsonl.gz")
    counts = [
        {model: table_registry.get_bank_rows(model, shop.bank).count() for model in table_registry.EXPORTED_TABLES}
        for shop in (curated_shop, target_shop)
    ]
    assert {
        model._meta.model_name for model in table_registry.EXPORTED_TABLES if counts[0][model] != counts[1][model]
    } == {"change"}
    original = capture_state(curated_shop)
    assert all(original["notes"])
    assert len(original["queue"]) == 2
    for name, restored in capture_state(target_shop).items():
        assert restored == original[name], name
    rebuild_memories(bank=target_shop.bank)
    assert "already there" in target_shop.run_command("ingest", tmp_path / "bank.jsonl.gz")
    assert capture_state(target_shop) == original


def test_curation_keeps_working_in_another_installation(curated_shop, target_shop, tmp_path, settings):
    curated_shop.run_command("export", tmp_path / "bank.jsonl")
    settings.DIGEST_KEY = b"another installation"
    target_shop.run_command("ingest", tmp_path / "bank.jsonl")
    target_shop.ingest_runs(build_quick_refund_run(2), build_refund_run(8, EMAIL))
    assert target_shop.get_memory("quick-2") == target_shop.get_memory("refund-1")
    assert EMAIL not in target_shop.bank.trajectories.get(external_id="refund-8").run.task
    for act in ("edit", "merge"):
        reverting.revert_change(change=target_shop.bank.changes.get(act=act), author="bo")
    assert target_shop.get_memory("quick-2") != target_shop.get_memory("refund-1")
    assert target_shop.get_memory("refund-1").edits == []
    assert curated_shop.get_memory("quick-1").title == "Send money back"
    assert not target_shop.bank.keys.filter(revoked=None).exists()


def test_corrupt_export_restores_nothing(shop, target_shop, tmp_path):
    shop.run_command("export", tmp_path / "bank.jsonl")
    text = (tmp_path / "bank.jsonl").read_text()
    lines = text.splitlines(keepends=True)
    for corrupt_text in [
        "".join(lines[:-1]),
        text[:-200],
        "".join(lines[:-2] + lines[-1:]),
        text.replace('"edits":[]', '"edits":[{"op":"paint"}]'),
        text.replace(f'"trodden_export":{layout.VERSION}', '"trodden_export":0'),
        text.replace('"edit_anchors":null', '"edit_anchors":{"steps":[1]}'),
        text.replace('"origin":"', '"origin":"x'),
        text.replace('"table":"trajectories.verdict"', '"table":"auth.user"'),
        text.replace('"status":"verified"', '"status":"splendid"'),
    ]:
        (tmp_path / "damaged.jsonl").write_text(corrupt_text)
        with pytest.raises(CommandError, match="could not be imported"):
            target_shop.run_command("ingest", tmp_path / "damaged.jsonl")
        assert not target_shop.bank.trajectories.exists()
        assert not target_shop.bank.memories.exists()


def test_a_later_format_is_refused_with_both_versions(bank, tmp_path):
    (tmp_path / "bank.jsonl").write_text(json.dumps({"trodden_export": layout.VERSION + 1}) + "\n")
    expected = f"export format {layout.VERSION + 1}, .* up to {layout.VERSION}. Upgrade Trodden"
    with pytest.raises(RequestRefusedError, match=expected):
        restore_export(bank=bank, path=tmp_path / "bank.jsonl", author="ann")


def test_missing_columns_get_their_defaults(shop, target_shop, tmp_path):
    shop.run_command("export", tmp_path / "bank.jsonl")
    lines = [json.loads(line) for line in (tmp_path / "bank.jsonl").read_text().splitlines()]
    for line in lines:
        if line.get("table") == "memory.memory":
            for name in ("edits", "pinned", "created", "updated"):
                del line["fields"][name]
    (tmp_path / "earlier.jsonl").write_text("\n".join(map(json.dumps, lines)))
    target_shop.run_command("ingest", tmp_path / "earlier.jsonl")
    assert target_shop.recall_note_text(REFUND_TASK) == shop.recall_note_text(REFUND_TASK) is not None


def test_an_earlier_format_passes_through_each_upgrade_step(shop, target_shop, tmp_path, monkeypatch):
    shop.run_command("export", tmp_path / "bank.jsonl")

    def pin_memories(row):
        return [replace(row, fields=row.fields | {"pinned": True}) if row.table == "memory.memory" else row]

    def drop_outcomes(row):
        return [] if row.table == "trajectories.outcome" else [row]

    monkeypatch.setattr(upgrades, "UPGRADE_STEPS", {layout.VERSION: pin_memories, layout.VERSION + 1: drop_outcomes})
    monkeypatch.setattr(layout, "VERSION", layout.VERSION + 2)
    target_shop.run_command("ingest", tmp_path / "bank.jsonl")
    assert target_shop.get_memory("refund-1").pinned
    assert not target_shop.bank.trajectories.filter(outcomes__isnull=False).exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_export_with_a_bom_and_crlf_is_restored(shop, target_shop, tmp_path, encoding):
    shop.run_command("export", tmp_path / "bank.jsonl")
    (tmp_path / "saved.jsonl").write_text((tmp_path / "bank.jsonl").read_text(), encoding, newline="\r\n")
    target_shop.run_command("ingest", tmp_path / "saved.jsonl")
    assert target_shop.recall_note_text(REFUND_TASK) == shop.recall_note_text(REFUND_TASK) is not None


def test_run_at_the_nesting_limit_is_restored(shop, target_shop, tmp_path, settings):
    nested = json.loads("[" * (settings.MAX_NESTING - 2) + "]" * (settings.MAX_NESTING - 2))
    shop.ingest_runs(build_close_ticket_run(5, metadata={"deep": nested}))
    shop.run_command("export", tmp_path / "bank.jsonl")
    target_shop.run_command("ingest", tmp_path / "bank.jsonl")
    assert target_shop.bank.trajectories.get(external_id="close-5").metadata == {"deep": nested}


def test_existing_file_and_non_empty_bank_are_not_overwritten(shop, tmp_path):
    shop.run_command("export", tmp_path / "bank.jsonl")
    with pytest.raises(CommandError, match="--overwrite"):
        shop.run_command("export", tmp_path / "bank.jsonl")
    with pytest.raises(CommandError, match="could not be imported"):
        shop.run_command("ingest", tmp_path / "bank.jsonl")
    assert shop.bank.trajectories.count() == 7

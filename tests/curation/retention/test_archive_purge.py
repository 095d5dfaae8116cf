from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.utils import timezone
from msgspec.structs import replace

from banks.errors import RequestRefusedError, VersionConflictError
from curation import staleness
from curation.audit import change_log, reverting
from curation.editing import editor, merge_split
from curation.models import Policy
from curation.retention import archive_purge, memory_filters, retention_policies
from curation.retention.memory_filters import Criteria
from memory.models import Memory, Vector
from memory.services import rebuild_memories
from reuse.feedback import outcomes
from tests.support.runs.shop_runs import (
    CLOSE_TICKET_TASK,
    REFUND_TASK,
    build_close_ticket_run,
    build_quick_refund_run,
    build_refund_run,
)
from trajectories.run import Message, Outcome
from trodden.tasks.retention import apply_policies, apply_policy


def find_run_kinds(shop, **criteria):
    memories = memory_filters.get_matching_memories(bank=shop.bank, criteria=Criteria(**criteria))
    return {run.split("-")[0] for run in memories.values_list("contributions__trajectory__external_id", flat=True)}


def plan_and_purge(memories):
    return archive_purge.purge_memories(
        memories=memories, author="ann", token=archive_purge.plan_purge(memories=memories).token
    )


def test_each_filter_selects_the_expected_memories(shop, create_api_client):
    shop.bank.memories.update(created=timezone.now() - timedelta(days=40))
    for task, success in [(REFUND_TASK, True), (CLOSE_TICKET_TASK, False)]:
        outcomes.report_outcome(
            key=create_api_client().key, recall_id=shop.recall_task(task).id, outcome=Outcome(success)
        )
    staleness.retire_tool(bank=shop.bank, tool="get_limits", author="ann")
    assert (
        find_run_kinds(shop, reason="retired")
        == find_run_kinds(shop, reason="any")
        == find_run_kinds(shop, record="working")
        == {"refund"}
    )
    assert find_run_kinds(shop, record="failing") == find_run_kinds(shop, metadata="policy=1") == {"close"}
    assert find_run_kinds(shop, record="untried") == find_run_kinds(shop, unused_days=30) == {"quick", "invite"}
    assert find_run_kinds(shop, tool="refund_payment") == {"refund", "quick"}
    assert find_run_kinds(shop, scope="acme") == {"invite"}
    assert (
        find_run_kinds(shop, unused_days=60)
        == find_run_kinds(shop, metadata="policy=2")
        == find_run_kinds(shop, reason="control")
        == set()
    )
    assert find_run_kinds(shop, tool="refund_payment", record="untried") == {"quick"}


def test_prune_requires_the_current_plan_and_revert_restores_each_state(shop):
    staleness.retire_tool(bank=shop.bank, tool="get_limits", author="ann")
    all_memories = shop.bank.memories.all()
    before, outdated_plan = (
        set(all_memories.values_list("pk", "state", "state_reason")),
        archive_purge.plan_prune(memories=all_memories),
    )
    editor.set_pinned(pinned=True, **shop.get_edit_arguments("invite-1"))
    with pytest.raises(VersionConflictError):
        archive_purge.prune_memories(memories=all_memories, author="ann", token=outdated_plan.token)
    plan = archive_purge.plan_prune(memories=all_memories)
    assert (len(plan.memories), [entry.scope for entry in plan.kept]) == (3, ["acme"])
    (change,) = archive_purge.prune_memories(memories=all_memories, author="ann", token=plan.token)
    assert (shop.recall_note_text(CLOSE_TICKET_TASK), shop.bank.trajectories.count()) == (None, 7)
    reverting.revert_change(change=change, author="bo")
    assert set(all_memories.values_list("pk", "state", "state_reason")) == before
    assert "close_ticket" in shop.recall_note_text(CLOSE_TICKET_TASK)


def test_purging_deletes_archived_memories_with_every_version_of_their_runs(shop):
    shop.ingest_runs(
        replace(build_close_ticket_run(1), steps=[*build_close_ticket_run(1).steps, Message("assistant", "Done.")])
    )
    purged_memory = shop.get_memory("close-2")
    archive_purge.archive_memory(**shop.get_edit_arguments("close-2"))
    plan = archive_purge.plan_purge(memories=shop.bank.memories.all())
    assert ([entry.id for entry in plan.memories], plan.runs, len(plan.kept)) == ([purged_memory.pk], 2, 3)
    (change,) = plan_and_purge(shop.bank.memories.all())
    rebuild_memories(bank=shop.bank)
    assert not shop.bank.trajectories.filter(external_id__startswith="close").exists()
    assert not Memory.objects.filter(pk=purged_memory.pk).exists()
    assert not Vector.objects.filter(memory=purged_memory.pk).exists()
    assert find_run_kinds(shop) == {"refund", "quick", "invite"}
    with pytest.raises(RequestRefusedError, match="cannot be undone"):
        reverting.revert_change(change=change, author="bo")


def test_purge_preserves_memories_split_from_the_purged_one(shop):
    into = shop.get_memory("refund-1")
    merge_split.merge_memories(
        into=into, expected_target_version=change_log.compute_version(into), **shop.get_edit_arguments("quick-1")
    )
    merge_split.split_memory(external_ids=["quick-1"], **shop.get_edit_arguments("refund-1"))
    split_memory = shop.get_memory("quick-1")
    archive_purge.archive_memory(**shop.get_edit_arguments("refund-1"))
    plan_and_purge(change_log.as_queryset(into))
    rebuild_memories(bank=shop.bank)
    assert (shop.get_memory("quick-1"), find_run_kinds(shop, tool="refund_payment")) == (split_memory, {"quick"})


def test_policy_archives_once_a_day_and_skips_restored_memories(shop, monkeypatch):
    monkeypatch.setattr(apply_policy, "delay", apply_policy)
    with pytest.raises(RequestRefusedError, match="at least one condition"):
        retention_policies.save_policy(policy=Policy(bank=shop.bank, name="All"), author="ann")
    policy = Policy(bank=shop.bank, name="Old", metadata="policy=1")
    retention_policies.save_policy(policy=policy, author="ann")
    apply_policies()
    assert [entry.id for entry in retention_policies.plan_policy(policy=policy).memories] == [
        shop.get_memory("close-1").pk
    ]
    assert shop.recall_note_text(CLOSE_TICKET_TASK)
    Policy.objects.update(enabled=True)
    apply_policies()
    policy.refresh_from_db()
    assert (shop.recall_note_text(CLOSE_TICKET_TASK), policy.last_archived, shop.bank.trajectories.count()) == (
        None,
        1,
        7,
    )
    assert (shop.bank.changes.first().author, list(retention_policies.get_due_policies())) == ("policy “Old”", [])
    reverting.revert_change(change=shop.bank.changes.first(), author="bo")
    assert retention_policies.run_policy(policy=policy) == []
    assert shop.recall_note_text(CLOSE_TICKET_TASK)


def test_the_command_previews_archives_undoes_and_purges(shop):
    assert "Nothing has changed" in shop.run_command("prune", "--metadata", "policy=1")
    assert shop.recall_note_text(CLOSE_TICKET_TASK)
    output = shop.run_command("prune", "--metadata", "policy=1", "--yes")
    assert shop.recall_note_text(CLOSE_TICKET_TASK) is None
    shop.run_command("prune", "--undo", output.split()[-1])
    assert "nothing to do" in shop.run_command("prune", "--all", "--purge", "--yes")
    assert shop.recall_note_text(CLOSE_TICKET_TASK)
    shop.run_command("prune", "--tool", "close_ticket", "--yes")
    assert "Restored" in shop.run_command("prune", "--all", "--restore", "--yes")
    shop.run_command("prune", "--id", shop.get_memory("close-1").pk, "--yes")
    assert "and 2 runs" in shop.run_command("prune", "--all", "--purge", "--yes")
    assert len(shop.run_command("prune", "--log").splitlines()) == 6
    for arguments in [[], ["--metadata", "policy"], ["--id", "7"], ["--undo", "0"], ["--policy", "none"]]:
        with pytest.raises(CommandError):
            shop.run_command("prune", *arguments)


def test_prune_command_rejects_an_empty_filter(shop):
    shop.ingest_runs(build_refund_run(4, scope="acme"), build_quick_refund_run(2))
    with pytest.raises(CommandError, match="Say which"):
        shop.run_command("prune", "--scope", "", "--yes")
    with pytest.raises(CommandError, match="--scope is empty"):
        shop.run_command("prune", "--scope", "", "--tool", "refund_payment", "--yes")
    assert not shop.bank.changes.exists()

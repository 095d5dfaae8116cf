import pytest
from msgspec.structs import replace

from banks.errors import RequestRefusedError, VersionConflictError
from curation.audit import change_log, reverting
from curation.editing import editor, merge_split
from curation.reports.outline import build_outline
from curation.retention import archive_purge
from memory.consolidation import id_resolution
from memory.consolidation.edits import (
    AddLine,
    MakeBinding,
    MakeConstant,
    NotFor,
    RemoveLine,
    RemoveStep,
    SetRemark,
    SetTitle,
)
from memory.models import Memory
from memory.services import rebuild_memories
from reuse import queries
from reuse.feedback import outcomes
from tests.support.runs.shop_runs import (
    CLOSE_TICKET_TASK,
    QUICK_REFUND_TASK,
    REFUND_TASK,
    build_quick_refund_run,
    build_refund_run,
)
from trajectories.run import Outcome
from trajectories.verdicts import review_queue
from trodden import pipeline


def get_step_id(shop, tool, run="refund-1"):
    return next(step.id for step in build_outline(shop.get_memory(run).compiled).steps if step.text.startswith(tool))


def revert_change(change):
    return reverting.revert_change(change=change, author="bo")


def merge_memories(shop, run="quick-1", into="refund-1"):
    target = shop.get_memory(into)
    return merge_split.merge_memories(
        into=target, expected_target_version=change_log.compute_version(target), **shop.get_edit_arguments(run)
    )


def test_each_edit_changes_the_note_survives_a_rebuild_and_is_revertible(shop):
    original_note, verification_line = (
        shop.recall_note_text(REFUND_TASK),
        build_outline(shop.get_memory("refund-1").compiled).verification[-1],
    )
    for edit, added_text, removed_text in [
        (SetTitle("Send money back"), "Send money back", None),
        (SetRemark(get_step_id(shop, "get_order"), "and read it twice"), "and read it twice", None),
        (
            AddLine("pitfalls", get_step_id(shop, "refund_payment"), "Never repeat {step}."),
            "Never repeat step 4.",
            None,
        ),
        (RemoveLine("verification", verification_line.id), None, 'returns status "refunded"'),
        (RemoveStep(get_step_id(shop, "get_limits")), None, "get_limits"),
        (
            MakeConstant(get_step_id(shop, "refund_payment"), "payment_id", "store credit"),
            '"store credit"',
            "{{payment_id}}",
        ),
    ]:
        change = shop.edit_memory("refund-1", edit)
        edited_note = shop.recall_note_text(REFUND_TASK)
        assert added_text is None or (added_text in edited_note and added_text not in original_note)
        assert removed_text is None or (removed_text in original_note and removed_text not in edited_note)
        assert (change.author, change.diff[0] in "+-") == ("ann", True)
        rebuild_memories(bank=shop.bank)
        assert shop.recall_note_text(REFUND_TASK) == edited_note
        assert revert_change(change).diff
        assert shop.recall_note_text(REFUND_TASK) == original_note


def test_a_constant_becomes_a_binding_again(shop):
    refund_step_id = get_step_id(shop, "refund_payment")
    shop.edit_memory("refund-1", MakeConstant(refund_step_id, "payment_id", "store credit"))
    shop.edit_memory("refund-1", MakeBinding(refund_step_id, "payment_id"))
    assert "payment_id={{payment_id}}" in shop.recall_note_text(REFUND_TASK)


def test_a_preview_shows_the_note_and_saves_nothing(shop):
    memory = shop.get_memory("refund-1")
    preview = editor.preview_edits(memory=memory, edits=[SetTitle("Send money back")], task=REFUND_TASK)
    assert "+ Title: Send money back" in preview.diff
    assert preview.note.startswith("Send money back")
    assert (shop.get_memory("refund-1").revision, shop.bank.changes.count()) == (memory.revision, 0)
    assert "Send money back" not in shop.recall_note_text(REFUND_TASK)


def test_source_value_in_an_edit_requires_confirmation(shop):
    edit = SetTitle("Refund like order A-1001")
    with pytest.raises(RequestRefusedError, match="a-1001"):
        shop.edit_memory("refund-1", edit)
    shop.edit_memory("refund-1", edit, confirm=True)
    assert shop.get_memory("refund-1").title == edit.text


def test_invalid_edits_are_refused(shop):
    refund_step_id = get_step_id(shop, "refund_payment")
    for edits, message in [
        ([], "change nothing"),
        ([SetTitle(" ")], "empty"),
        ([SetTitle("a\nb")], "one line"),
        ([SetTitle("a" * 501)], "the limit is 500"),
        ([SetTitle("Use password=hunter22")], "secret"),
        ([NotFor("Sign in with password=hunter22")], "secret"),
        ([SetRemark("nowhere", "x")], "no step"),
        ([SetRemark(refund_step_id, "with {{nothing}}")], "binding"),
        ([MakeConstant(refund_step_id, "payment_id", 10**30)], "too large"),
        (
            [RemoveStep(step.id) for step in build_outline(shop.get_memory("refund-1").compiled).steps],
            "at least one step",
        ),
    ]:
        with pytest.raises(RequestRefusedError, match=message):
            shop.edit_memory("refund-1", *edits)
    assert not shop.bank.changes.exists()


def test_conflicting_edits_and_reverts_raise_version_conflicts(shop):
    outdated_arguments = shop.get_edit_arguments("refund-1")
    first = shop.edit_memory("refund-1", SetTitle("Send money back"))
    with pytest.raises(VersionConflictError, match="by ann"):
        editor.edit_memory(edits=[SetTitle("Pay back")], **outdated_arguments)
    second = shop.edit_memory("refund-1", SetTitle("Pay back"))
    shop.edit_memory("refund-1", SetRemark(get_step_id(shop, "get_order"), "and read it twice"))
    with pytest.raises(VersionConflictError, match="edited since"):
        revert_change(first)
    revert_change(second)
    assert "Send money back" in shop.recall_note_text(REFUND_TASK)
    assert "read it twice" in shop.recall_note_text(REFUND_TASK)
    with pytest.raises(VersionConflictError, match="already reverted"):
        revert_change(second)


def test_pin_and_archive_survive_a_rebuild_and_are_revertible(shop):
    pin_change = editor.set_pinned(pinned=True, **shop.get_edit_arguments("close-1"))
    archive_change = archive_purge.archive_memory(**shop.get_edit_arguments("close-1"))
    rebuild_memories(bank=shop.bank)
    assert (shop.get_memory("close-1").pinned, shop.recall_note_text(CLOSE_TICKET_TASK)) == (True, None)
    revert_change(pin_change)
    revert_change(archive_change)
    assert not shop.get_memory("close-1").pinned
    assert "close_ticket" in shop.recall_note_text(CLOSE_TICKET_TASK)


def test_review_mark_can_be_reverted_and_reapplied(shop):
    review_change = editor.mark_reviewed(**shop.get_edit_arguments("close-1"))
    reviewed_at = shop.get_memory("close-1").reviewed
    with pytest.raises(RequestRefusedError, match="already"):
        editor.mark_reviewed(**shop.get_edit_arguments("close-1"))
    undo_change = revert_change(review_change)
    assert shop.get_memory("close-1").reviewed is None
    revert_change(undo_change)
    assert shop.get_memory("close-1").reviewed == reviewed_at is not None


def test_merge_applies_to_later_runs_and_rebuilds_until_reverted(shop):
    source, target, notes = (
        shop.get_memory("quick-1"),
        shop.get_memory("refund-1"),
        [shop.recall_note_text(REFUND_TASK)],
    )
    change = merge_memories(shop)
    shop.ingest_runs(build_quick_refund_run(2))
    rebuild_memories(bank=shop.bank)
    assert shop.get_memory("quick-1") == shop.get_memory("quick-2") == target
    assert editor.resolve_memory(bank=shop.bank, memory_id=source.pk).runs == 5
    revert_change(change)
    assert (shop.get_memory("quick-2"), shop.get_memory("quick-2").runs) == (source, 2)
    assert editor.resolve_memory(bank=shop.bank, memory_id=source.pk) == source
    assert [shop.recall_note_text(REFUND_TASK)] == notes


def test_merge_transfers_outcome_counts_and_revert_restores_them(shop, create_api_client):
    key = create_api_client().key
    for task, success in [(QUICK_REFUND_TASK, True), (QUICK_REFUND_TASK, False), (REFUND_TASK, True)]:
        outcomes.report_outcome(key=key, recall_id=shop.recall_task(task).id, outcome=Outcome(success))

    def get_outcome_counts():
        return [
            tuple(queries.get_memory_stats(memory=shop.get_memory(run)).posterior) for run in ("quick-1", "refund-1")
        ]

    assert get_outcome_counts() == [(1, 1), (1, 0)]
    change = merge_memories(shop)
    assert get_outcome_counts() == [(2, 1), (2, 1)]
    revert_change(change)
    assert get_outcome_counts() == [(1, 1), (1, 0)]


def test_merge_requires_equal_side_effects_and_access_scope(shop):
    shop.ingest_runs(build_quick_refund_run(2, scope="acme"))
    for run, message in [("close-1", "different tools"), ("quick-2", "different scopes"), ("refund-2", "itself")]:
        with pytest.raises(RequestRefusedError, match=message):
            merge_memories(shop, run)


def test_split_copies_edits_survives_a_rebuild_and_is_revertible(shop):
    shop.edit_memory("refund-1", SetTitle("Send money back"))
    with pytest.raises(RequestRefusedError, match="not all"):
        merge_split.split_memory(
            external_ids=["refund-1", "refund-2", "refund-3"], **shop.get_edit_arguments("refund-1")
        )
    change = merge_split.split_memory(external_ids=["refund-3"], **shop.get_edit_arguments("refund-1"))
    rebuild_memories(bank=shop.bank)
    split_memory = shop.get_memory("refund-3")
    assert (str(split_memory.pk), split_memory.runs, split_memory.title) == (
        change.details["target"],
        1,
        "Send money back",
    )
    assert shop.get_memory("refund-1").runs == 2
    later_merge = merge_memories(shop, "refund-1", into="quick-1")
    with pytest.raises(VersionConflictError, match="Revert that first"):
        revert_change(change)
    revert_change(later_merge)
    revert_change(change)
    assert shop.get_memory("refund-3") == shop.get_memory("refund-1")


def test_curation_is_transferred_when_an_upgrade_changes_a_memory_id(shop, monkeypatch):
    shop.edit_memory("refund-1", SetTitle("Send money back"))
    editor.set_pinned(pinned=True, **shop.get_edit_arguments("refund-1"))
    archive_purge.archive_memory(**shop.get_edit_arguments("close-1"))
    old_memory, compute_signature = shop.get_memory("refund-1"), id_resolution.compute_signature
    monkeypatch.setattr(
        id_resolution, "compute_signature", lambda procedure: compute_signature(procedure) + " upgraded"
    )
    monkeypatch.setattr("memory.services._BATCH_SIZE", 2)
    rebuild_memories(bank=shop.bank)
    new_memory = editor.resolve_memory(bank=shop.bank, memory_id=old_memory.pk)
    assert new_memory != old_memory
    assert (new_memory.title, new_memory.pinned, new_memory.runs) == ("Send money back", True, 3)
    assert shop.recall_note_text(REFUND_TASK).startswith("Send money back")
    assert shop.recall_note_text(CLOSE_TICKET_TASK) is None
    assert Memory.objects.filter(pinned=True).with_runs().count() == 1


def test_edits_persist_while_a_memory_has_no_runs(shop):
    shop.edit_memory("quick-1", SetTitle("Send money back"))
    review_queue.reject_run(trajectory=shop.bank.trajectories.get(external_id="quick-1"), author="ann")
    pipeline.drain_queues()
    shop.ingest_runs(build_quick_refund_run(2), replace(build_refund_run(4), id="later"))
    assert (shop.get_memory("quick-2").title, shop.get_memory("later").edits) == ("Send money back", [])

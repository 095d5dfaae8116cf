"""Curation follows its memory through a compiler that changes every id, in place and through an export."""

import json

import pytest
from django.urls import reverse
from msgspec.structs import replace

from banks.services import ensure_bank
from curation import staleness
from curation.audit import change_log, reverting
from curation.editing import corrections, merge_split
from curation.reports.outline import build_outline
from curation.reports.unapplied_edits import describe_unapplied_edits
from curation.retention import archive_purge
from memory import rederivation
from memory.compilation import compile_unedited
from memory.consolidation import id_resolution
from memory.consolidation.edits import AddLine, MakeConstant, RemoveLine, RemoveStep, SetRemark, SetTitle
from memory.consolidation.use_for import get_display_title
from memory.models import Memory
from reuse.feedback import outcomes
from tests.support.changed_compiler import change_procedure, install_changed_compiler
from tests.support.runs.run_builders import build_booking_run, build_call, build_run
from tests.support.runs.shop_runs import REFUND_TASK, build_close_ticket_run, build_quick_refund_run, build_refund_run
from trajectories.run import Outcome

MODES = ["database", "legacy database", "export", "format 1"]


def convert_to_format_1(path):
    text = path.read_text()
    # Format 1 titles a memory by its operations. In this order, a title is replaced before any of its prefixes.
    for memory in Memory.objects.with_runs().order_by("-title"):
        procedure = compile_unedited(memory).procedure
        text = text.replace(get_display_title(procedure), procedure.title)
    header, *lines, trailer = map(json.loads, text.splitlines())
    lines = [line for line in lines if line["type"] != "membership"]
    for line in lines:
        for name in ("edit_anchors", "overridden_edits"):
            line.get("fields", {}).pop(name, None)
    lines = [header | {"trodden_export": 1}, *lines, trailer | {"lines": len(lines) + 2}]
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))


@pytest.fixture
def upgrade_shop(shop, create_shop, monkeypatch, tmp_path):
    """Function that changes the compiler and returns the upgraded shop. `on_batch` is called before each batch."""

    def upgrade(mode="database", on_batch=lambda: None, **options):
        shop.run_command("export", path := tmp_path / "bank.jsonl", "--overwrite")
        install_changed_compiler(monkeypatch.setattr, **options)
        if mode in ("export", "format 1"):
            if mode == "format 1":
                convert_to_format_1(path)
            restored_shop = create_shop(ensure_bank(name="copy"))
            restored_shop.run_command("ingest", path)
            return restored_shop
        if mode == "legacy database":
            Memory.objects.update(edit_anchors=None)
        monkeypatch.setattr(rederivation, "BATCH_SIZE", 1)
        on_batch()
        while rederivation.rederive_batch():
            on_batch()
        return shop

    return upgrade


def get_outline(shop, run_id="refund-1"):
    return build_outline(shop.get_memory(run_id).compiled)


def get_step_ids(shop, run_id="refund-1"):
    return {step.text.partition("(")[0]: step.id for step in get_outline(shop, run_id).steps}


def revert_first_change(shop, act):
    return reverting.revert_change(change=shop.bank.changes.filter(act=act).last(), author="bo")


def merge_quick_refund(shop):
    into = shop.get_memory("refund-1")
    version = change_log.compute_version(into)
    merge_split.merge_memories(into=into, expected_target_version=version, **shop.get_edit_arguments("quick-1"))


def get_signature_by_tools(procedure):
    return str([step.tool for step in procedure.steps])


def get_signature_by_effects(procedure):
    return str([step.tool for step in procedure.effects])


def edit_refund_memory(shop):
    outline, steps = get_outline(shop), get_step_ids(shop)
    shop.edit_memory(
        "refund-1",
        SetTitle("Send money back"),
        SetRemark(steps["refund_payment"], "only if {{payment_id}} is a card"),
        RemoveStep(steps["get_limits"]),
        AddLine("pitfalls", steps["refund_payment"], "Never repeat {step}."),
        *(RemoveLine("verification", line.id) for line in outline.verification),
        MakeConstant(steps["refund_payment"], "payment_id", "default"),
        confirm=True,
    )


def assert_refund_edits_apply(shop, slot_name="payment_id_value"):
    outline = get_outline(shop)
    assert outline.title == "Send money back"
    assert list(get_step_ids(shop)) == ["find_customer", "get_order", "refund_payment"]
    assert outline.steps[-1].remark == f"only if {{{{{slot_name}}}}} is a card"
    assert outline.steps[-1].constants == {slot_name: "default"}
    assert [line.text for line in outline.pitfalls] == ["Never repeat refund_payment."]
    assert not outline.verification
    assert not describe_unapplied_edits(shop.get_memory("refund-1"))


@pytest.mark.parametrize("is_merged", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_edits_follow_changed_steps_slots_and_lines(shop, upgrade_shop, mode, is_merged):
    if is_merged:
        merge_quick_refund(shop)
    edit_refund_memory(shop)
    old_step_ids = get_step_ids(shop)
    shop = upgrade_shop(mode)
    assert set(get_step_ids(shop).values()).isdisjoint(old_step_ids.values())
    assert_refund_edits_apply(shop)

    revert = revert_first_change(shop, "edit")
    outline = get_outline(shop)
    assert (len(outline.steps), outline.pitfalls, bool(outline.verification)) == (4, [], True)
    reverting.revert_change(change=revert, author="bo")
    assert_refund_edits_apply(shop)


@pytest.mark.parametrize("mode", MODES)
def test_a_removed_condition_stays_removed_when_its_path_changes(shop, upgrade_shop, mode):
    runs = [build_booking_run(number, "Cancel my booking.", "cancel_booking") for number in (1, 2, 3)]
    shop.ingest_runs(*(replace(run, subject=run.id) for run in runs))
    conditions = get_outline(shop, runs[0].id).conditions
    (condition,) = (line for line in conditions if 'status "confirmed"' in line.text)
    shop.edit_memory(runs[0].id, RemoveLine("conditions", condition.id))
    shop = upgrade_shop(mode)
    assert len(get_outline(shop, runs[0].id).conditions) == len(conditions) - 1
    assert 'result.status "confirmed"' in revert_first_change(shop, "edit").diff


def test_edits_follow_two_upgrades(shop, upgrade_shop):
    edit_refund_memory(shop)
    upgrade_shop()
    assert_refund_edits_apply(upgrade_shop(), "payment_id_value_value")


def test_an_edit_reverted_under_the_release_can_be_restored(shop, upgrade_shop):
    edit_refund_memory(shop)
    revert = revert_first_change(shop, "edit")
    upgrade_shop("legacy database")
    reverting.revert_change(change=revert, author="bo")
    assert_refund_edits_apply(shop)


def test_a_later_edit_replaces_the_edit_of_the_same_step(shop, upgrade_shop):
    shop.edit_memory("refund-1", SetRemark(get_step_ids(shop)["get_order"], "first"))
    upgrade_shop()
    shop.edit_memory("refund-1", SetRemark(get_step_ids(shop)["get_order"], "second"))
    assert [edit["text"] for edit in shop.get_memory("refund-1").edits] == ["second"]


def test_edits_tell_apart_two_steps_that_exchange_their_ids(shop, upgrade_shop):
    first_id, second_id = (get_step_ids(shop)[tool] for tool in ("find_customer", "get_order"))
    shop.edit_memory("refund-1", SetRemark(first_id, "by email"))

    def exchange_ids(procedure):
        new_ids = {first_id: second_id, second_id: first_id}
        return replace(procedure, steps=[replace(step, id=new_ids.get(step.id, step.id)) for step in procedure.steps])

    upgrade_shop(change=exchange_ids)
    shop.edit_memory("refund-1", SetRemark(first_id, "by number"))
    assert [step.remark for step in get_outline(shop).steps] == ["by email", "", "by number", ""]


def build_room_run_with_errors(number):
    room = f"R-880{number}"
    errors = ("Error: the calendar is locked", "Error: too many requests, try again later")
    calls = [build_call("book_room", error, error=True, room_id=room) for error in errors]
    return build_run(
        f"book-{number}", f"Book room {room}.", *calls, build_call("book_room", {"status": "booked"}, room_id=room)
    )


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("is_id_changed", [False, True])
def test_a_removed_line_never_returns_and_its_sibling_stays(shop, upgrade_shop, index, is_id_changed):
    shop.ingest_runs(*map(build_room_run_with_errors, range(4)))
    pitfalls = get_outline(shop, "book-0").pitfalls
    removed, kept = pitfalls[index], pitfalls[1 - index]
    shop.edit_memory("book-0", RemoveLine("pitfalls", removed.id))

    def assert_line_is_absent():
        for memory in shop.bank.memories.with_runs().filter(tools=["book_room"]):
            assert not any(
                removed.text.lower() in line.text.lower() for line in build_outline(memory.compiled).pitfalls
            )

    def reword_pitfalls(procedure):
        changed_lines = zip(procedure.pitfalls, change_procedure(procedure).pitfalls, strict=True)
        pitfalls = [
            replace(line, text=changed.text, error=changed.text, withheld=None) for line, changed in changed_lines
        ]
        return replace(procedure, pitfalls=pitfalls)

    signature = None if is_id_changed else id_resolution.compute_signature
    upgrade_shop(on_batch=assert_line_is_absent, change=reword_pitfalls, get_signature=signature)
    (line,) = get_outline(shop, "book-0").pitfalls
    assert line.text != kept.text
    assert kept.text.lower() in line.text.lower()


@pytest.mark.parametrize("mode", MODES)
def test_merges_and_splits_hold_for_old_and_new_runs_and_can_be_reverted(shop, upgrade_shop, mode):
    merge_quick_refund(shop)
    merge_split.split_memory(external_ids=["close-2"], **shop.get_edit_arguments("close-2"))
    merge_split.split_memory(external_ids=["refund-3"], **shop.get_edit_arguments("refund-3"))
    archive_purge.archive_memory(**shop.get_edit_arguments("close-2"))
    shop = upgrade_shop(mode)
    shop.ingest_runs(build_quick_refund_run(2), build_close_ticket_run(3))
    run_counts = {run_id: shop.get_memory(run_id).runs for run_id in ("quick-2", "refund-3", "close-1", "close-2")}
    assert run_counts == {"quick-2": 4, "refund-3": 1, "close-1": 2, "close-2": 1}
    assert (shop.get_memory("close-1").state, shop.get_memory("close-2").state) == ("active", "archived")

    for change in shop.bank.changes.filter(act__in=["merge", "split"]):
        reverting.revert_change(change=change, author="bo")
    run_counts = {run_id: shop.get_memory(run_id).runs for run_id in ("quick-1", "refund-3", "close-2")}
    assert run_counts == {"quick-1": 2, "refund-3": 3, "close-2": 3}


def test_runs_that_arrive_before_rederivation_join_the_curated_memories(shop, upgrade_shop):
    merge_quick_refund(shop)
    staleness.retire_tool(bank=shop.bank, tool="close_ticket", author="ann")
    pending_runs = [build_quick_refund_run(2), build_close_ticket_run(3)]

    def ingest_pending_runs():
        shop.ingest_runs(*pending_runs)
        pending_runs.clear()

    upgrade_shop(on_batch=ingest_pending_runs)
    assert shop.get_memory("quick-2").runs == 5
    assert (shop.get_memory("close-3").runs, shop.get_memory("close-3").state_reason) == (3, "retired")


def test_a_split_holds_when_the_compiler_joins_two_split_memories(shop, upgrade_shop):
    shop.ingest_runs(build_quick_refund_run(2))
    for run_id in ("refund-3", "quick-2"):
        merge_split.split_memory(external_ids=[run_id], **shop.get_edit_arguments(run_id))
    upgrade_shop(get_signature=get_signature_by_effects)
    assert [shop.get_memory(run_id).runs for run_id in ("refund-1", "refund-3", "quick-2")] == [3, 1, 1]
    reverting.revert_change(change=shop.bank.changes.filter(act="split").first(), author="bo")
    assert shop.get_memory("quick-2") == shop.get_memory("refund-1")


@pytest.mark.parametrize("mode", MODES)
def test_edits_and_reverts_reach_every_memory_that_one_is_divided_into(shop, upgrade_shop, mode):
    shop.ingest_runs(build_refund_run(4))
    shop.edit_memory("refund-1", SetTitle("Send money back"))
    shop = upgrade_shop(
        mode, get_signature=lambda item: f"{get_signature_by_tools(item)} {'A-1004' in item.request_text}"
    )
    assert shop.get_memory("refund-1") != shop.get_memory("refund-4")
    assert {shop.get_memory(run_id).title for run_id in ("refund-1", "refund-4")} == {"Send money back"}
    revert_first_change(shop, "edit")
    assert {shop.get_memory(run_id).title for run_id in ("refund-1", "refund-4")} == {
        "Refund order {{order_id}} of {{email}}"
    }


def test_the_edit_that_loses_when_two_memories_are_joined_is_listed(shop, upgrade_shop):
    titles = {"refund-1": "Send money back", "quick-1": "Repay"}
    for run_id, title in titles.items():
        shop.edit_memory(run_id, SetTitle(title))
    upgrade_shop(get_signature=get_signature_by_effects)
    memory = shop.get_memory("quick-1")
    (other_title,) = set(titles.values()) - {memory.title}
    (description,) = describe_unapplied_edits(memory)
    assert other_title in description


def test_corrections_and_late_outcomes_follow(shop, upgrade_shop, create_api_client):
    memory_ids = [shop.get_memory("refund-1").pk]
    corrections.add_corrections(bank=shop.bank, memory_ids=memory_ids, task="Water the plants.", scope="", author="ann")
    recall_id = shop.recall_task(REFUND_TASK).id
    upgrade_shop()
    outcomes.report_outcome(key=create_api_client().key, recall_id=recall_id, outcome=Outcome(True))
    memory = shop.get_memory("refund-1")
    assert memory.record.successes == 1
    assert [item.memory for item in corrections.list_active_corrections(bank=shop.bank)] == [memory.pk]


def test_an_edit_without_a_step_is_shown_until_it_is_discarded(shop, upgrade_shop, create_member_client):
    shop.edit_memory("refund-1", SetTitle("Send money back"), SetRemark(get_step_ids(shop)["get_limits"], "be strict"))
    upgrade_shop(change=lambda item: replace(item, steps=[step for step in item.steps if step.tool != "get_limits"]))
    memory, client = shop.get_memory("refund-1"), create_member_client()
    page_url, action_url = (reverse(name, args=[shop.bank.name, memory.pk]) for name in ("memory", "memory-act"))
    assert "Set the remark “be strict” on get_limits: no step matches it." in client.get(page_url).text
    client.post(action_url, {"act": "discard", "seen": change_log.compute_version(memory)})
    assert "unapplied-edits" not in client.get(page_url).text
    assert shop.get_memory("refund-1").edits == [{"op": "title", "text": "Send money back"}]


def test_format_1_holds_the_candidates_of_an_ambiguous_archived_memory(shop, upgrade_shop):
    call = build_call("close_ticket", {"status": "closed"}, ticket_id="T-3009", reason_code="DUP-77")
    shop.ingest_runs(build_run("close-9", "Close ticket T-3009 with reason DUP-77.", call))
    archive_purge.archive_memory(**shop.get_edit_arguments("close-9"))
    shop = upgrade_shop("format 1")
    assert [shop.get_memory(run_id).state for run_id in ("close-1", "close-9", "refund-1")] == [
        "held",
        "held",
        "active",
    ]
    change = shop.bank.changes.get(act="import")
    assert "the curation of 1 memory could not be assigned" in change.summary
    assert "Held for review: 2 memories" in change.diff

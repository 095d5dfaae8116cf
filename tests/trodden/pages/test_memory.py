import re
import uuid

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from playwright.sync_api import expect

from curation.audit import change_log
from curation.editing import editor
from memory.consolidation import edits
from memory.models import Memory
from memory.services import rebuild_memories
from trajectories.verdicts import review_queue
from trodden import pipeline
from trodden.demo.seed import EXAMPLE_TASK, generate_sample_runs

MARKUP = '<img src=x onerror="alert(1)">'
TABS = ("", "/runs", "/recalls", "/history", "/edit", "/merge")


def get_renewal_runs():
    return [run for run in generate_sample_runs() if run["id"].endswith("renew")]


@pytest.fixture
def memory(ingest_envelopes):
    ingest_envelopes(get_renewal_runs()[:3])
    return Memory.objects.get()


def get_memory_url(memory, tab=""):
    return f"/b/main/memories/{memory.pk}{tab}"


def recall_note_text(create_api_client, task=EXAMPLE_TASK):
    return (create_api_client().post("recall", {"task": task}).json()["note"] or {}).get("text")


def edit_memory(memory, *memory_edits, author="ann"):
    memory = Memory.objects.get(pk=memory.pk)
    return editor.edit_memory(
        memory=memory,
        edits=memory_edits,
        author=author,
        expected_version=change_log.compute_version(memory),
        confirm=True,
    )


def test_hovering_over_a_binding_highlights_its_origin_in_the_source_run(memory, open_page, assert_accessible):
    page = open_page(get_memory_url(memory), "viewer")
    run = memory.contributions.get(trajectory__external_id=page.inner_text("#source-title a")).trajectory.run
    arguments = {name: str(value) for _, call in run.iter_calls() for name, value in call.args.items()}
    expect(page.locator(".arrow text")).to_have_count(4)
    origin = page.locator(".passages li.lit")

    page.locator(".arrow[data-slot=loan_id] rect").hover(force=True)
    expect(origin.locator("b")).to_have_text("list_loans")
    expect(origin.locator("pre mark.lit")).to_have_text(arguments["loan_id"])
    assert_accessible(page)

    page.mouse.move(0, 0)
    expect(origin).to_have_count(0)
    page.keyboard.press("j")
    expect(origin.locator("pre mark.lit")).to_have_text(arguments["email"])
    expect(page.locator("#origin")).to_have_text("email came from this run’s task.")

    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_role("button", name="member_id").click()
    expect(origin.locator("pre mark.lit")).to_have_text(arguments["member_id"])
    expect(origin.locator("pre mark.lit")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_an_edit_is_previewed_saved_kept_by_a_rebuild_and_reverted(
    bank, memory, create_api_client, open_page, assert_accessible
):
    task = "Renew the tile cutter loan of newcomer@example.com."
    original_note = recall_note_text(create_api_client, task).rpartition("\n")[0]
    page = open_page(get_memory_url(memory))
    page.keyboard.press("e")
    page.get_by_label("Title").fill("Extend a loan")
    page.get_by_label("Remark on step 2").fill("look for the named item")
    page.get_by_label("New pitfall", exact=True).fill("{step} fails for an overdue loan.")
    page.get_by_label("New pitfall: its step").select_option(label="Step 3")
    page.get_by_label("days is a").select_option("constant")
    page.get_by_label("Value of days").fill("28")
    page.get_by_label("Try it on a task").fill(task)
    expect(page.locator("#preview pre")).to_contain_text("days=28)")
    expect(page.locator("#preview ins").first).to_have_text("+ Title: Extend a loan")
    assert Memory.objects.get().edits == []
    assert_accessible(page)

    page.keyboard.press("Control+Enter")
    expect(page.locator("h1")).to_have_text("Extend a loan")
    rebuild_memories(bank=bank)
    fragments = ("Extend a loan.", "look for the named item", "days=28)", "Step 3 fails for an overdue loan.")
    assert all(fragment in recall_note_text(create_api_client, task) for fragment in fragments)

    page.get_by_role("link", name="History").click()
    expect(page.locator("article")).to_contain_text("By curator")
    expect(page.locator("article del").first).to_have_text(
        "- Title: Renew the … loan of {{email}} for {{days}} more days"
    )
    assert_accessible(page)
    page.get_by_role("button", name="Revert").click()
    expect(page.locator("article").last).to_contain_text("reverted by curator")
    assert recall_note_text(create_api_client, task).rpartition("\n")[0] == original_note


def test_a_constant_becomes_a_binding_and_lines_and_steps_change(memory, open_page):
    first, _, last = (step.id for step in memory.compiled.procedure.steps)
    lines = [edits.AddLine("pitfalls", last, "Mind the gap."), edits.AddLine("conditions", last, "It is open.")]
    edit_memory(memory, edits.MakeConstant(last, "days", 28), *lines)
    page = open_page(get_memory_url(memory, "/edit"))
    page.get_by_label("days is a").select_option("binding")
    page.get_by_label("Pitfalls: Mind the gap.", exact=True).fill("Mind the fee.")
    page.get_by_label("Remove from Conditions: It is open.").check()
    page.get_by_label("Remove step 1").check()
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".workflow li").last).to_contain_text("days={{days}}")
    procedure = Memory.objects.get().compiled.procedure
    assert first not in [step.id for step in procedure.steps]
    assert [line.text for line in procedure.pitfalls] == ["Mind the fee."]
    assert "It is open." not in [line.text for line in procedure.conditions]


def test_an_edit_requires_confirmation_and_never_overwrites_a_concurrent_edit(memory, open_page):
    page = open_page(get_memory_url(memory, "/edit"))
    page.get_by_label("Remark on step 1").fill("try ann@example.com")
    expect(page.locator("#preview .warning")).to_contain_text("ann@example.com")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#messages")).to_contain_text("one task's own value")

    edit_memory(memory, edits.SetTitle("Ann’s title"))
    with page.expect_response("**/edit"):
        page.locator("#confirm").check()
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#messages")).to_contain_text("changed since you opened it")
    assert len(Memory.objects.get().edits) == 1

    page.get_by_role("button", name="Save").click()
    expect(page.locator(".workflow li").first).to_contain_text("try ann@example.com")
    expect(page.locator("h1")).to_have_text("Ann’s title")


def test_runs_are_split_off_and_merged_back(memory, open_page, assert_accessible):
    page = open_page(get_memory_url(memory))
    page.get_by_role("link", name="Split…").click()
    page.locator("tbody [type=checkbox]").first.check()
    assert_accessible(page)
    page.get_by_role("button", name="Split off").click()
    expect(page.locator("#messages")).to_contain_text("Split 1 run off")
    split_url = page.url
    assert sorted(Memory.objects.values_list("runs", flat=True)) == [1, 2]

    page.get_by_role("link", name="Merge…").click()
    assert_accessible(page)
    page.get_by_role("button", name="Merge into this").click()
    expect(page.get_by_role("link", name="Runs 3")).to_be_visible()
    page.goto(split_url)
    assert page.url.endswith(get_memory_url(memory))


def test_pin_review_archive_and_restore_are_logged_and_reject_an_outdated_version(
    memory, create_api_client, create_member_client
):
    client = create_member_client()

    def post_action(name, version=None):
        version = version or client.get(get_memory_url(memory)).context["seen"]
        return client.post(get_memory_url(memory, "/act"), {"act": name, "seen": version}, follow=True)

    initial_version = change_log.compute_version(memory)
    assert post_action("review").context["reviewed"]
    assert post_action("pin").context["memory"].pinned
    assert "changed since you opened it" in post_action("archive", initial_version).text
    assert "Serve again" in post_action("archive").text
    assert recall_note_text(create_api_client) is None
    post_action("restore")
    assert not post_action("unpin").context["memory"].pinned
    assert recall_note_text(create_api_client)
    rows = client.get(get_memory_url(memory, "/history")).context["rows"]
    assert [(entry.author, bool(entry.shown), revertible) for entry, revertible in rows] == [
        ("curator", True, True)
    ] * 5
    assert client.post(get_memory_url(memory, "/act"), {"act": "purge"}).status_code == 400


def test_the_page_shows_outcome_stats_and_served_recalls(memory, create_api_client, create_member_client):
    harness, client = create_api_client(), create_member_client("viewer")
    for success in (True, True, False):
        recall_id = harness.post("recall", {"task": EXAMPLE_TASK}).json()["id"]
        harness.post(f"recalls/{recall_id}/outcome", {"success": success})
    text = " ".join(re.sub(r"<[^>]+>", " ", client.get(get_memory_url(memory)).text).split())
    assert "Served 3 latest just now Attested outcomes 2 succeeded 1 failed Estimated success 67%" in text
    rows = client.get(get_memory_url(memory, "/recalls")).context["rows"]
    assert [outcome.success for _, outcome in rows] == [False, True, True]


def test_only_a_contributing_run_can_be_selected_as_the_source(memory, ingest_envelopes, create_member_client):
    ingest_envelopes(generate_sample_runs()[:1])
    client = create_member_client("viewer")
    for run in memory.bank.trajectories.all():
        page = client.get(get_memory_url(memory), {"run": run.pk})
        assert page.context["run"] == run if "renew" in run.external_id else page.status_code == 404


def test_a_memory_without_runs_keeps_its_url(memory, create_member_client):
    for run in memory.bank.trajectories.all():
        review_queue.reject_run(trajectory=run, author="ann")
    pipeline.drain_queues()
    client = create_member_client()
    assert {client.get(get_memory_url(memory, tab), follow=True).status_code for tab in TABS} == {200}
    assert "No verified run stands behind" in client.get(get_memory_url(memory)).text
    assert client.get(f"/b/main/memories/{uuid.uuid4()}").status_code == 404


@pytest.mark.parametrize(
    ("tab", "form", "message"),
    [
        ("/edit", {"save": "yes", "title": "x" * 501}, "the limit is 500"),
        ("/edit", {"save": "yes", "new-pitfalls": "Careful.", "new-pitfalls-step": "gone"}, "Select a valid choice"),
        ("/edit", {"save": "yes"}, "That would change nothing."),
        ("/split", {}, "Choose some of its runs"),
        ("/merge", {"into": "nothing"}, "cannot be read"),
    ],
)
def test_an_invalid_form_is_rejected_with_the_reason(memory, create_member_client, tab, form, message):
    data = form | {"seen": change_log.compute_version(memory)}
    assert message in create_member_client().post(get_memory_url(memory, tab), data, follow=True).text
    assert not change_log.get_history(memory=memory).exists()


def test_markup_is_escaped(ingest_envelopes, create_api_client, create_member_client):
    runs = get_renewal_runs()[:2]
    for number, run in enumerate(runs):
        run |= {"id": f"{MARKUP}{number}", "scope": MARKUP, "observation": MARKUP}
        for message in run["messages"]:
            message["content"] = message["content"] and message["content"].replace("@example", f"{MARKUP}@example")
    ingest_envelopes(runs)
    memory = Memory.objects.first()
    step = memory.compiled.procedure.steps[-1].id
    markup_edits = [edits.SetTitle(MARKUP), edits.SetRemark(step, MARKUP), edits.MakeConstant(step, "days", MARKUP)]
    edit_memory(memory, *markup_edits, *(edits.AddLine(name, step, MARKUP) for name in edits.SECTIONS), author=MARKUP)
    create_api_client().post("recall", {"task": f"{EXAMPLE_TASK} {MARKUP}", "scope": MARKUP})
    client = create_member_client()
    pages = [client.get(get_memory_url(memory, tab), {"q": MARKUP}) for tab in TABS]
    pages += [client.post(get_memory_url(memory, "/edit"), {"title": f"{MARKUP}!"}, headers={"HX-Request": "true"})]
    assert [("&lt;img" in page.text, "<img src=x" in page.text) for page in pages] == [(True, False)] * 7


def test_queries_do_not_grow_with_the_memory(memory, ingest_envelopes, create_api_client, create_member_client):
    client = create_member_client()

    def count_queries(edit_count):
        for number in range(edit_count):
            edit_memory(memory, edits.SetTitle("Renew" + " it" * (edit_count + number)))
            recall_note_text(create_api_client)
        client.get(get_memory_url(memory, "/merge"))
        with CaptureQueriesContext(connection) as captured:
            assert {client.get(get_memory_url(memory, tab)).status_code for tab in TABS} == {200}
        return len(captured)

    baseline_count = count_queries(1)
    ingest_envelopes(get_renewal_runs())
    assert count_queries(4) == baseline_count

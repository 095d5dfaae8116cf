"""End-to-end flows in Chromium. `open_page` fails a test on any console error, including a CSP violation."""

import gzip
import json
import re

import pytest
from playwright.sync_api import expect

from testkit import large_bank
from trodden import pipeline
from trodden.demo.seed import EXAMPLE_TASK, generate_sample_runs

pytestmark = pytest.mark.django_db(transaction=True)
expect.set_options(timeout=15_000)

DROP_FILE_SCRIPT = """([name, text]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


def test_sign_in_redirects_to_the_requested_page(bank, create_member_client, open_page, assert_accessible):
    create_member_client("viewer", name="ada")
    page = open_page("/b/main/runs?status=failed", role=None)
    page.get_by_label("Username").fill("ada")
    page.get_by_label("Password").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That name and password do not match.")
    assert_accessible(page)

    page.get_by_label("Password").fill("correct horse")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"/b/main/runs\?status=failed$"))
    page.get_by_role("button", name="Sign out").click()
    page.goto("/b/main/runs")
    expect(page.get_by_role("heading")).to_have_text("Sign in to Trodden")


def test_each_uploaded_file_gets_its_own_result(bank, open_page, assert_accessible):
    first, second, third = (json.dumps(body) for body in generate_sample_runs()[:3])
    files = {
        "two.jsonl.gz": gzip.compress(f"{first}\n{second}\n".encode()),
        "mixed.jsonl": f"{first}\n{{oops\n".encode(),
        "<b>notes.txt": b"not a trace",
    }
    page = open_page("/b/main/runs")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Import files").click()
    chooser.value.set_files([{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()])
    page.evaluate(DROP_FILE_SCRIPT, ["dropped.json", third])

    rows = page.locator("#uploads > li")
    expect(rows.nth(3)).to_contain_text("1 new")
    expect(rows.nth(0)).to_contain_text("2 new")
    expect(rows.nth(1)).to_contain_text(re.compile(r"1 already here\s+line 2"))
    expect(rows.nth(2).locator("b")).to_have_text("<b>notes.txt")
    expect(rows.nth(2).locator(".bad")).to_be_visible()
    expect(page.locator("#runs [data-state=pending]")).to_have_count(3)
    pipeline.drain_queues()
    expect(page.locator("#runs [data-state=verified]")).to_have_count(3)
    assert_accessible(page)


def test_the_playground_updates_on_input_and_a_correction_applies_until_withdrawn(
    populated_bank, open_page, assert_accessible
):
    page = open_page("/b/main/playground")
    page.get_by_label("Task", exact=True).fill(EXAMPLE_TASK[:20])
    page.wait_for_url(re.compile("task=Renew"))
    page.keyboard.type(EXAMPLE_TASK[20:])
    note = page.locator("#note .note")
    expect(note).to_contain_text('find_member(email="newcomer@example.com")')
    expect(page).to_have_url(re.compile(r"more\+days\.$"))
    expect(page.locator(".struck mark").first).to_have_text(re.compile(r"\w"))
    assert not [value for value in page.locator(".struck mark").all_text_contents() if value in note.inner_text()]
    expect(page.locator("tr", has_text="Chosen.")).to_contain_text("Renew the")
    assert_accessible(page)

    page.reload()
    expect(note).to_contain_text("days=21")
    page.keyboard.press("Escape")
    page.keyboard.press("w")
    expect(page.locator("#answer")).to_contain_text("A curator marked")
    expect(note).to_have_count(0)

    page.get_by_role("link", name="Corrections").click()
    expect(page.locator("tbody tr")).to_contain_text(EXAMPLE_TASK)
    assert_accessible(page)
    page.get_by_role("button", name="Withdraw").click()
    expect(page.get_by_role("heading", name="No corrections")).to_be_visible()
    page.keyboard.press("g")
    page.keyboard.press("p")
    page.get_by_label("Task", exact=True).fill(EXAMPLE_TASK)
    expect(note).to_contain_text("renew_loan")
    assert not populated_bank.recalls.exists()


def test_pruning_by_keyboard_shows_a_preview_and_can_be_undone(populated_bank, open_page, assert_accessible):
    page = open_page("/b/main/memories?sort=title")
    titles = page.locator("td.main > a").all_text_contents()
    for key in "jxjjx":
        page.keyboard.press(key)
    assert_accessible(page)
    page.keyboard.press("e")
    expect(page.get_by_role("heading", name="Archive 2 memories?")).to_be_visible()
    assert sorted(page.locator("td.main > a").all_text_contents()) == [titles[0], titles[2]]
    assert not populated_bank.memories.filter(state="archived").exists()
    assert_accessible(page)

    page.keyboard.press("Control+Enter")
    expect(page.locator("#messages")).to_contain_text("Archived 2 memories.")
    assert sorted(populated_bank.memories.filter(state="archived").values_list("title", flat=True)) == [
        titles[0],
        titles[2],
    ]
    page.wait_for_load_state()
    page.keyboard.press("u")
    expect(page.locator("#messages")).to_contain_text("Reverted")
    expect(page.locator("[data-state=active]")).to_have_count(len(titles))


def test_the_other_pages_are_accessible_and_fit_a_mobile_viewport(bank, open_page, assert_accessible):
    large_bank.seed_bank(bank, generate_sample_runs()[::3])
    run, recall = bank.trajectories.first(), bank.recalls.filter(reason="matched").first()
    paths = [f"runs/{run.pk}?step=2", "recalls", f"recalls/{recall.pk}", f"playground?recall={recall.pk}", "tools"]
    paths += ["tools/tool?name=renew_loan", "settings", "settings/rules", "settings/members", "settings/keys"]
    paths += ["settings/retention", f"settings/retention/{bank.retention_policies.get().pk}", "memories", "runs"]
    page = open_page("/b/main/runs", "owner")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Go to Playground")
    assert_accessible(page)
    page.set_viewport_size({"width": 375, "height": 700})
    for path in paths:
        page.goto(f"/b/main/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
        assert_accessible(page)

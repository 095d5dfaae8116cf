import io
import zipfile
from datetime import timedelta

import msgspec
import pytest
from django.utils import timezone
from playwright.sync_api import expect

from banks.services import ensure_bank
from curation.playbooks import services, versions
from curation.playbooks.report import EditResult, PlaybookEdit, SearchReport
from reuse.models import Improvement
from reuse.notes.playbook_rules import PlaybookRule
from trodden.demo.evaluator import generate_labelled_runs

PLAYBOOKS_URL = "/b/main/playbooks"
ORDER_RULE_TEXT = "When a task needs both, call pay_fee before place_hold."


def create_improvement(bank, text="Be <b>brisk</b>.", **fields):
    rule = PlaybookRule(text=text)
    report = SearchReport(
        after=[rule], tried=[EditResult(edit=PlaybookEdit(rule), state="suggested", reason="")], curve=[]
    )
    return bank.improvements.create(**{"state": "staged", "report": msgspec.to_builtins(report), **fields})


@pytest.mark.django_db(transaction=True)
def test_a_curator_monitors_a_search_adopts_its_result_and_restores_a_version(
    bank, ingest_envelopes, open_page, assert_accessible
):
    ingest_envelopes(
        [
            run
            for run in generate_labelled_runs(220)
            if "waiting list" in (request := str(run["messages"][0])) or "hold" in request
        ]
    )
    page = open_page(PLAYBOOKS_URL)
    page.on("dialog", lambda dialog: dialog.accept())
    assert_accessible(page)
    page.get_by_role("button", name="Look for improvements").click()
    expect(page.get_by_text("Waiting for a worker…")).to_be_visible()
    Improvement.objects.update(report={"stage": "Round 1", "progress": 0.5})
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "0.50")
    services.run_queued_searches()
    expect(page.locator("ins")).to_have_text(f"+ {ORDER_RULE_TEXT}")
    expect(page.get_by_text("not that agents improve")).to_be_visible()
    expect(page.get_by_role("button", name="Adopt")).to_be_visible()
    assert_accessible(page)
    page.get_by_role("button", name="Adopt").click()
    page.get_by_role("button", name="Make it a check").click()
    expect(page.get_by_text("a check", exact=True)).to_be_visible()
    assert_accessible(page)
    page.get_by_role("button", name="Remove").click()
    page.get_by_role("link", name="Version 1").click()
    page.get_by_role("button", name="Restore this version").click()
    expect(page.get_by_text("Version 3 is in force.")).to_be_visible()
    expect(page.get_by_text(ORDER_RULE_TEXT)).to_be_visible()


def test_a_viewer_has_read_only_access(bank, create_member_client):
    result_url, viewer = f"{PLAYBOOKS_URL}/results/{create_improvement(bank).pk}", create_member_client("viewer")
    assert b"Adopt" not in viewer.get(result_url).content
    assert b"Look for improvements" not in viewer.get(PLAYBOOKS_URL).content
    paths = (result_url, f"{PLAYBOOKS_URL}/improve", f"{PLAYBOOKS_URL}/change")
    assert {viewer.post(path, {"adopt": ""}).status_code for path in paths} == {403}


def test_another_banks_result_is_404(create_member_client):
    improvement = create_improvement(ensure_bank(name="other"))
    assert create_member_client().post(f"{PLAYBOOKS_URL}/results/{improvement.pk}", {"adopt": ""}).status_code == 404


def test_the_page_ignores_an_evaluator_and_starts_one_search_at_a_time(bank, create_member_client, tmp_path):
    curator = create_member_client()
    for _ in range(2):
        curator.post(f"{PLAYBOOKS_URL}/improve", {"evaluator": f"touch '{tmp_path}/ran'"})
    services.run_queued_searches()
    improvement = Improvement.objects.get()
    assert versions.decode_report(improvement).replayed
    assert not (tmp_path / "ran").exists()
    assert b"Too few tasks" in curator.get(f"{PLAYBOOKS_URL}/results/{improvement.pk}").content


def test_a_search_whose_worker_exited_shows_as_interrupted_and_blocks_no_other(bank, create_member_client):
    interrupted, curator = create_improvement(bank, state="running"), create_member_client()
    Improvement.objects.update(updated=timezone.now() - timedelta(minutes=11))
    assert b"interrupted" in curator.get(f"{PLAYBOOKS_URL}/results/{interrupted.pk}").content
    curator.post(f"{PLAYBOOKS_URL}/improve")
    assert Improvement.objects.count() == 2


def test_an_approved_suggestion_is_escaped_and_can_be_downloaded(bank, create_member_client):
    curator = create_member_client()
    curator.post(f"{PLAYBOOKS_URL}/results/{create_improvement(bank).pk}", {"approve": 1})
    assert b"Be &lt;b&gt;brisk&lt;/b&gt;." in curator.get(PLAYBOOKS_URL).content
    assert zipfile.ZipFile(io.BytesIO(curator.get(f"{PLAYBOOKS_URL}/skill.zip").content)).namelist() == [
        "main-playbook/SKILL.md"
    ]
    assert curator.get(f"{PLAYBOOKS_URL}/agents.md")["Content-Disposition"] == 'attachment; filename="main-playbook.md"'


def test_an_outdated_version_removes_no_rule(bank, create_member_client):
    for text in ("Be brisk.", "Be kind."):
        versions.approve_suggestion(improvement=create_improvement(bank, text), number=1, author="someone")
    response = create_member_client().post(f"{PLAYBOOKS_URL}/change", {"version": 1, "remove": 1}, follow=True)
    assert b"has changed since you opened it" in response.content
    assert len(versions.get_active_version(bank=bank, scope="").rules) == 2


@pytest.mark.parametrize(
    ("path", "form", "status"),
    [
        ("change", {}, 400),
        ("change", {"version": "x"}, 400),
        ("change", {"version": 10**30}, 302),
        ("change", {"version": 0, "remove": -1}, 302),
        ("improve", {"scope": "s" * 900}, 302),
        (f"results/{10**30}", {"adopt": ""}, 404),
    ],
)
def test_an_invalid_form_changes_nothing(bank, create_member_client, path, form, status):
    assert create_member_client().post(f"{PLAYBOOKS_URL}/{path}", form).status_code == status
    assert not bank.playbooks.exists()
    assert not bank.improvements.exists()

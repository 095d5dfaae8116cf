import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from playwright.sync_api import expect

from curation import erasure
from memory.consolidation import approval
from memory.models import Memory
from trajectories.models import Assessment, Trajectory
from trajectories.verdicts import review_queue
from trodden import pipeline
from trodden.demo.seed import generate_sample_runs

QUEUE_URL = "/b/main/review"
MARKUP = '<img src=x onerror="alert(1)"><b id="planted">'


def get_unlabelled_runs(kind, count):
    runs = [run for run in generate_sample_runs() if run["id"].endswith(kind)][:count]
    return [{name: value for name, value in run.items() if name != "outcome"} for run in runs]


def build_call_envelope(run_id, calls, task="Look at every shelf."):
    messages = [{"role": "user", "content": task}]
    for number, (tool, arguments, result) in enumerate(calls):
        call = {"id": f"c{number}", "type": "function", "function": {"name": tool, "arguments": arguments}}
        messages += [{"role": "assistant", "tool_calls": [call]}]
        messages += [{"role": "tool", "tool_call_id": f"c{number}", "content": result}]
    return {"id": run_id, "messages": messages}


@pytest.fixture
def queued_runs(bank, ingest_envelopes):
    """Three runs that place a hold and two that renew a loan, in the queue's order."""
    ingest_envelopes(get_unlabelled_runs("hold", 3) + get_unlabelled_runs("renew", 2))
    return list(review_queue.get_review_queue(bank=bank))


def get_statuses(runs):
    return [Trajectory.objects.get(pk=run.pk).status for run in runs]


def press_keys(page, keys, expected_run):
    if expected_run:
        navigation = page.expect_navigation(url=re.compile(rf"{QUEUE_URL}/{expected_run.pk}$"))
    else:
        navigation = page.expect_event("load")
    with navigation:
        for key in keys:
            page.keyboard.press(key)


def get_hidden_fields(response):
    return dict(re.findall(r'type="hidden" name="(verdict|seen|procedure)" value="(\w*)"', response.text))


def test_keyboard_shortcuts_approve_reject_skip_and_undo(queued_runs, open_page, assert_accessible):
    page = open_page(QUEUE_URL)
    expect(page.locator("#note")).to_contain_text("find_member(email={{email}})")
    assert_accessible(page)

    press_keys(page, "s", queued_runs[1])
    press_keys(page, "a", queued_runs[2])
    page.keyboard.press("w")
    page.keyboard.type("a wrong item")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    press_keys(page, "r", queued_runs[3])
    assert get_statuses(queued_runs) == ["review", "verified", "rejected", "review", "review"]
    assert [(verdict.author, verdict.reasons) for verdict in queued_runs[2].verdicts.all()][-1] == (
        "curator",
        ["a wrong item"],
    )
    expect(page.locator("#waiting")).to_have_text("3")
    press_keys(page, "z", queued_runs[0])

    for undone_run in (queued_runs[2], queued_runs[1]):
        press_keys(page, "u", undone_run)
        expect(page.locator("#ruling")).to_contain_text("being judged")
        with page.expect_event("load"):
            pipeline.drain_queues()
        expect(page.get_by_role("button", name="Approve a", exact=True)).to_be_visible()
    assert get_statuses(queued_runs) == ["review"] * 5
    expect(page.get_by_role("button", name="Undo")).to_have_count(0)


def test_a_whole_procedure_is_ruled_on_and_undone_at_once(bank, queued_runs, open_page, assert_accessible):
    hold_runs = [run for run in queued_runs if run.external_id.endswith("hold")]
    page = open_page(f"{QUEUE_URL}/procedures")
    assert_accessible(page)
    page.get_by_role("link", name="Place hold").click()
    expect(page.locator("#procedure")).to_contain_text("3 waiting runs did the same")
    page.wait_for_load_state()

    with page.expect_navigation(url=f"**{QUEUE_URL}/procedures"):
        page.keyboard.type("pa")
    expect(page.locator("#last-ruling")).to_contain_text("Approved 3 runs.")
    pipeline.drain_queues()
    assert list(Memory.objects.served().values_list("title", "runs")) == [
        ("Place a hold on the {{query}} for {{email}}", 3)
    ]

    press_keys(page, "u", hold_runs[0])
    with page.expect_event("load"):
        pipeline.drain_queues()
    assert not Memory.objects.served().exists()
    press_keys(page, "pr", None)
    assert get_statuses(hold_runs) == ["rejected"] * 3
    assert review_queue.count_waiting_runs(bank=bank) == 2


def test_two_reviewers_never_overwrite_each_other(queued_runs, open_page):
    ann, bob = open_page(QUEUE_URL, name="ann"), open_page(QUEUE_URL, name="bob")
    press_keys(ann, "r", queued_runs[1])
    press_keys(bob, "a", queued_runs[0])
    expect(bob.locator("#messages")).to_contain_text("ann has judged this run since you saw it")
    expect(bob.locator("#ruling")).to_contain_text("rejected by ann")
    assert get_statuses(queued_runs[:1]) == ["rejected"]
    assert not queued_runs[0].verdicts.filter(author="bob").exists()


def test_in_a_long_run_a_finding_links_to_a_later_page_and_the_note_loads_on_demand(ingest_envelopes, open_page):
    calls = [("read_shelf", f'{{"shelf": "s{number}"}}', f"{number} books") for number in range(410)]
    ingest_envelopes(
        [build_call_envelope("long", [*calls, ("move_shelf", '{"shelf": "s3"}', "Error: the shelf is locked")])]
    )
    page = open_page(QUEUE_URL)
    expect(page.locator("#step-412")).to_have_count(0)
    page.locator("#findings").get_by_role("link", name="step 412").first.click()
    expect(page.locator("#step-412.lit[open]")).to_contain_text("the shelf is locked")
    expect(page.locator("#step-412")).to_be_in_viewport()
    page.keyboard.press("n")
    expect(page.locator("#note")).to_contain_text("read_shelf(")


def test_a_group_approval_skips_flagged_and_newer_runs(bank, queued_runs, ingest_envelopes, create_member_client):
    client = create_member_client()
    first, flagged, _ = hold_runs = [run for run in queued_runs if run.external_id.endswith("hold")]
    Assessment.objects.filter(trajectory=flagged).update(flagged=True)
    page = client.get(f"{QUEUE_URL}/{first.pk}")
    assert "Approve 2 unflagged" in page.text
    ingest_envelopes(get_unlabelled_runs("hold", 4)[3:])

    response = client.post(
        f"{QUEUE_URL}/{first.pk}/rule", get_hidden_fields(page) | {"ruling": "approve-all"}, follow=True
    )
    assert "Approved 2 runs. Still waiting, for a look of their own: 2 runs." in response.text
    assert get_statuses(hold_runs) == ["verified", "review", "verified"]


@pytest.mark.parametrize("ruling", ["reject", "reject-all"])
def test_forgotten_values_are_removed_from_a_reason(bank, queued_runs, create_member_client, ruling):
    target = erasure.Target(value="gone@example.com")
    erasure.forget_target(
        bank=bank, target=target, author="ann", token=erasure.preview_erasure(bank=bank, target=target).token
    )
    client, run = create_member_client(), queued_runs[0]
    form = get_hidden_fields(client.get(f"{QUEUE_URL}/{run.pk}")) | {
        "ruling": ruling,
        "reason": "Meant for gone@example.com",
    }
    client.post(f"{QUEUE_URL}/{run.pk}/rule", form)
    (reason,) = run.verdicts.last().reasons
    assert reason.startswith("Meant for ")
    assert "gone@" not in reason


def test_undo_keeps_a_later_ruling_by_another_user(queued_runs, create_member_client):
    client, run = create_member_client(), queued_runs[0]
    response = client.post(
        f"{QUEUE_URL}/{run.pk}/rule",
        get_hidden_fields(client.get(QUEUE_URL, follow=True)) | {"ruling": "approve"},
        follow=True,
    )
    review_queue.reject_run(trajectory=run, author="ann")
    ruling = re.search(r'type="hidden" name="ruling" value="(.+?)"', response.text)[1]
    assert "no longer in force" in client.post(f"{QUEUE_URL}/undo", {"ruling": ruling}, follow=True).text
    assert get_statuses([run]) == ["rejected"]
    assert client.post(f"{QUEUE_URL}/undo", {"ruling": ruling}).status_code == 400


def test_skipping_visits_each_run_once_in_order_of_priority(bank, queued_runs, create_member_client):
    queued_runs.sort(key=lambda run: run.pk)
    for run, priority in zip(queued_runs, (0.2, 0.9, 0.2, -0.5, 0.9), strict=True):
        Assessment.objects.filter(trajectory=run).update(priority=priority)
    order = [queued_runs[index].pk for index in (1, 4, 0, 2, 3)]
    client = create_member_client("viewer")
    pages = [client.get(f"{QUEUE_URL}/{pk}").context for pk in order]
    assert [page["next"] for page in pages] == [*(f"{QUEUE_URL}/{pk}" for pk in order[1:]), QUEUE_URL]
    assert [page["previous"] for page in pages] == [None, *(f"{QUEUE_URL}/{pk}" for pk in order[:-1])]


def test_a_viewer_has_read_only_access(queued_runs, create_member_client):
    client = create_member_client("viewer")
    assert "It takes a curator" in client.get(QUEUE_URL, follow=True).text
    assert client.post(f"{QUEUE_URL}/{queued_runs[0].pk}/rule", {"ruling": "approve"}).status_code == 403


@pytest.mark.parametrize("form", [{}, {"ruling": "approve-some"}, {"ruling": "approve", "verdict": "x"}])
def test_a_malformed_ruling_is_400(queued_runs, create_member_client, form):
    assert create_member_client().post(f"{QUEUE_URL}/{queued_runs[0].pk}/rule", form).status_code == 400
    assert get_statuses(queued_runs[:1]) == ["review"]


def test_an_empty_queue_links_to_held_memories(bank, ingest_envelopes, create_member_client):
    client = create_member_client()
    assert "Import more runs" in client.get(QUEUE_URL).text
    approval.set_review_policy(bank=bank, hold_new_changes=True)
    ingest_envelopes([run for run in generate_sample_runs() if run["id"].endswith("hold")][:1])
    assert "See the held memories" in client.get(QUEUE_URL).text
    assert "Place a hold on the {{query}} for {{email}}" in client.get(f"{QUEUE_URL}/procedures").text


def test_backlog_counts_stop_at_their_limit(bank, queued_runs):
    assert review_queue.get_backlog(bank=bank, max_count=6) == review_queue.ReviewBacklog(
        5, 0, min(run.pk for run in queued_runs), is_truncated=False
    )
    backlog = review_queue.get_backlog(bank=bank, max_count=4)
    assert (backlog.runs, backlog.is_truncated) == (4, True)
    assert sum(group.runs for group in review_queue.list_procedure_groups(bank=bank, max_scanned_runs=4)) == 4


def test_markup_is_escaped(ingest_envelopes, create_member_client):
    calls = [(f"set{MARKUP}", '{"note": "<b id=\'planted\'>"}', MARKUP)]
    markup_fields = {"observation": MARKUP, "scope": MARKUP}
    ingest_envelopes(
        [build_call_envelope(f"{MARKUP}{number}", calls, f"Set {MARKUP} {number}") | markup_fields for number in (1, 2)]
    )
    client, run = create_member_client(name=MARKUP), Trajectory.objects.first()
    pages = [client.get(f"{QUEUE_URL}/{path}") for path in (run.pk, f"{run.pk}/note", "procedures")]
    client.post(f"{QUEUE_URL}/{run.pk}/rule", get_hidden_fields(pages[0]) | {"ruling": "reject", "reason": MARKUP})
    for page in [*pages, client.get(f"{QUEUE_URL}/{run.pk}")]:
        assert "&lt;img" in page.text or "%3Cimg" in page.text
        assert "<img src=x" not in page.text
        assert "<b id=" not in page.text


def test_queries_do_not_grow_with_the_queue(ingest_envelopes, create_member_client):
    client = create_member_client()

    def count_queries():
        first = client.get(QUEUE_URL)["Location"]
        with CaptureQueriesContext(connection) as captured:
            assert {client.get(path).status_code for path in (first, f"{first}/note", f"{QUEUE_URL}/procedures")} == {
                200
            }
        return len(captured)

    ingest_envelopes(get_unlabelled_runs("hold", 2))
    baseline_count = count_queries()
    ingest_envelopes([run for kind in ("hold", "renew", "return") for run in get_unlabelled_runs(kind, 6)])
    assert count_queries() == baseline_count

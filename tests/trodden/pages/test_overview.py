from datetime import UTC, date, datetime, timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from playwright.sync_api import expect

from curation.audit import change_log
from curation.editing import editor
from curation.reports import backlog_stats
from memory.models import Memory, MemoryState
from memory.services import set_state
from reuse.experiments.intervals import IntervalEstimate
from reuse.feedback import coverage_gaps
from reuse.models import Total
from reuse.queries import DailyStats
from trajectories.models import Trajectory
from trajectories.verdicts import review_queue
from trajectories.verdicts.dead_letters import move_to_dead_letter
from trajectories.work_queue import MAX_ATTEMPTS
from trodden.demo.seed import generate_sample_runs
from trodden.pages import charts

OVERVIEW_URL = "/b/main/"
RENEW_TASK = "Renew the tile cutter loan of newcomer@example.com for 21 query days."
HOLD_TASK = "Place a hold on the tile cutter for newcomer@example.com."
FLIGHT_TASKS = [
    "Book a flight from Oslo to Lima on 3 May",
    "Please book a flight from Rome to Cairo",
    "Book the cheapest flight from Paris to Quito for 2 June",
]
MARKUP = '<img src=x onerror="alert(1)">'


@pytest.fixture
def recall_and_report(create_api_client):
    harness = create_api_client("harness")

    def recall(task, success=None, **query):
        answer = harness.post("recall", {"task": task, **query}).json()
        if success is not None:
            harness.post(f"recalls/{answer['id']}/outcome", {"success": success})

    return recall


def create_trial_totals(bank, days_ago):
    day = timezone.now().date() - timedelta(days=days_ago)
    for reason, successes in (("matched", 90), ("control", 60)):
        counts = {"recalls": 100, "successes": successes, "failures": 100 - successes}
        Total.objects.create(bank=bank, day=day, reason=reason, control_share=0.5, **counts)


def test_the_overview_shows_recalls_outcomes_gain_and_gaps(
    populated_bank, recall_and_report, open_page, assert_accessible
):
    create_trial_totals(populated_bank, days_ago=10)
    recall_and_report(RENEW_TASK, success=True)
    recall_and_report(RENEW_TASK, success=False)
    for task in [*FLIGHT_TASKS, "Translate this poem into French"]:
        recall_and_report(task)

    page = open_page(OVERVIEW_URL, "viewer")
    expect(page.locator("#recalls .legend li")).to_have_text(["Served 102", "Declined 4", "Withheld in a trial 100"])
    expect(page.locator("#outcomes .legend li")).to_have_text(["Succeeded 151", "Failed 51"])
    expect(page.locator(".tiles")).to_contain_text("+30.0 points")
    expect(page.locator("#gain .badge")).to_have_text("helps")
    expect(page.locator("#gaps td.count")).to_have_text(["3", "1"])
    assert_accessible(page)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.keyboard.press("1")
    expect(page.locator("#recalls .legend li")).to_have_text(["Served 2", "Declined 4"])
    expect(page.locator("#gain .badge")).to_have_text("not enough data")


def test_empty_states_suggest_the_next_action(bank, ingest_envelopes, create_member_client):
    client = create_member_client()
    assert "Import runs" in client.get(OVERVIEW_URL).text
    ingest_envelopes(generate_sample_runs()[:1])
    text = client.get(OVERVIEW_URL, {"days": "100000"}).text
    assert all(
        fragment in text for fragment in ("in these 30 days", "Try a task", "Set a control share", "Post one to")
    )


def test_a_note_is_reviewed_once_a_curator_pins_its_memory_or_approves_a_run(
    populated_bank, recall_and_report, create_member_client
):
    client = create_member_client()
    for task in (RENEW_TASK, RENEW_TASK, RENEW_TASK, HOLD_TASK, FLIGHT_TASKS[0]):
        recall_and_report(task)

    def get_review_stats():
        stats = client.get(OVERVIEW_URL).context["reviewed"]
        return stats.share, [(memory.title, note_count) for memory, note_count in stats.unreviewed_memories]

    assert get_review_stats() == (
        0,
        [
            ("Renew the … loan of {{email}} for {{days}} more days", 3),
            ("Place a hold on the {{query}} for {{email}}", 1),
        ],
    )
    hold = Memory.objects.get(title="Place a hold on the {{query}} for {{email}}")
    editor.set_pinned(memory=hold, pinned=True, author="ann", expected_version=change_log.compute_version(hold))
    assert get_review_stats() == (0.25, [("Renew the … loan of {{email}} for {{days}} more days", 3)])
    review_queue.approve_run(trajectory=Trajectory.objects.filter(external_id__endswith="renew").first(), author="ann")
    assert get_review_stats() == (1, [])


def test_queue_stats_count_each_kind_of_pending_work(populated_bank, ingest_envelopes):
    ingest_envelopes([{"id": "unlabelled", "messages": generate_sample_runs()[19]["messages"]}])
    dead_letter_run, retrying_run, due_run = Trajectory.objects.order_by("pk")[:3]
    Trajectory.objects.filter(pk=dead_letter_run.pk).update(attempts=MAX_ATTEMPTS)
    move_to_dead_letter(dead_letter_run)
    long_ago = timezone.now() - timedelta(hours=2)
    Trajectory.objects.filter(pk=retrying_run.pk).update(attempts=1, due_at=timezone.now() + timedelta(hours=1))
    Trajectory.objects.filter(pk=due_run.pk).update(due_at=long_ago)
    set_state(
        memories=Memory.objects.filter(title="Place a hold on the {{query}} for {{email}}"), state=MemoryState.STALE
    )

    stats = backlog_stats.get_queue_stats(bank=populated_bank)
    assert (stats.review.runs, stats.review.flagged, stats.waiting_since) == (2, 1, dead_letter_run.created)
    assert (stats.pending, stats.retrying, stats.due_since) == (2, 1, long_ago)
    assert (stats.dead_letter, stats.held, stats.stale) == (1, 0, 1)


def test_gaps_are_grouped_by_scope_and_exclude_tasks_that_had_a_memory():
    now = datetime.now(UTC)
    recalls = [(task, "", "unlike") for task in FLIGHT_TASKS]
    recalls += [(FLIGHT_TASKS[0], "other", "empty"), ("Cancel my hotel room", "", "unlike"), ("12345", "", "unlike")]
    recalls += [(FLIGHT_TASKS[0], "", reason) for reason in ("matched", "control", "budget", "done")]
    gaps = coverage_gaps.find_gaps(coverage_gaps.RecallSummary("id", now, *fields, []) for fields in recalls)
    assert [[recall.task for recall in gap.recalls] for gap in gaps] == [
        FLIGHT_TASKS,
        FLIGHT_TASKS[:1],
        ["Cancel my hotel room"],
        ["12345"],
    ]


def test_stacked_bars_are_scaled_to_a_rounded_maximum():
    days = [DailyStats(day=date(2026, 3, 1), served=1_500, declined=400), DailyStats(day=date(2026, 3, 2))]
    chart = charts.build_bar_chart(days, {"served": "Served", "declined": "Declined", "withheld": "Withheld"})
    assert [level.label for level in chart.levels] == ["0", "1k", "2k"]
    assert chart.columns[0].blocks == [("served", "35.0", "105.0"), ("declined", "7.0", "28.0")]
    assert chart.columns[0].title == "1 Mar: 1,500 served, 400 declined"


def test_a_negative_effect_is_plotted_left_of_zero():
    chart = charts.build_interval_chart(IntervalEstimate(-0.1, -0.2, 0.05))
    assert (chart.low, chart.value, chart.high) == ("0.0%", "25.0%", "62.5%")
    assert [tick.label for tick in chart.ticks] == ["−20", "−10", "0", "+10", "+20"]


def test_markup_is_escaped(populated_bank, recall_and_report, create_member_client):
    recall_and_report(RENEW_TASK)
    for task in FLIGHT_TASKS:
        recall_and_report(f"{MARKUP} {task}", scope=MARKUP)
    Memory.objects.update(title=MARKUP)
    text = create_member_client().get(OVERVIEW_URL).text
    assert text.count("&lt;img src=x") == 5
    assert "<img src=x" not in text


def test_queries_do_not_grow_with_the_bank(populated_bank, recall_and_report, create_member_client):
    client = create_member_client()

    def count_queries():
        client.get(OVERVIEW_URL)
        with CaptureQueriesContext(connection) as captured:
            assert client.get(OVERVIEW_URL).status_code == 200
        return len(captured)

    recall_and_report(RENEW_TASK)
    baseline_count = count_queries()
    for number, task in enumerate([HOLD_TASK, *FLIGHT_TASKS, "Pay all the unpaid fees of x@example.com."]):
        recall_and_report(task, success=True)
        create_trial_totals(populated_bank, days_ago=number + 1)
    assert count_queries() == baseline_count

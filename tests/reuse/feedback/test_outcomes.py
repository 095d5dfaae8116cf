from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from memory.embeddings.vector_search import AccessScope
from memory.models import Memory
from reuse import queries, services
from reuse.bank_state import load_bank_state
from reuse.feedback import counters, outcomes
from reuse.feedback.posterior import MAX_RANKING_BOOST, Posterior
from reuse.models import Recall, Report
from reuse.schemas import ParsedQuery, Query
from trajectories.models import Trajectory
from trajectories.run import Outcome
from trajectories.verdicts import review_queue
from trodden import pipeline
from trodden.demo.agent import ScriptedAgent


@pytest.fixture
def memory(harness):
    harness.ingest_sample_runs()
    return Memory.objects.get(pk=harness.recall_task(harness.create_task())["sources"][0]["memory"])


def get_outcome_counts(memory):
    return tuple(queries.get_memory_stats(memory=memory).posterior)


def test_memory_is_on_probation_until_it_has_three_outcomes(harness, memory):
    sources = [harness.report_outcome(True)["sources"][0] for _ in range(4)]
    assert [(source["probation"], source["record"]) for source in sources] == [(True, None)] * 3 + [(False, 0.833)]
    memory.refresh_from_db()
    assert memory.standing == Posterior(4, 0).ranking_boost > 0


@pytest.mark.parametrize("success", [True, False])
def test_claims_do_not_change_ranking_boost_or_state(create_api_client, harness, memory, success):
    agent = create_api_client("agent")
    for _ in range(13):
        answer = harness.report_outcome(success, client=agent)
    memory.refresh_from_db()
    stats = queries.get_memory_stats(memory=memory)
    assert (memory.state, memory.standing, answer["sources"][0]["probation"]) == ("active", 0, True)
    assert (stats.claimed_successes, stats.claimed_failures) == ((13, 0) if success else (0, 13))


def test_recall_counts_once_with_its_latest_attested_outcome(create_api_client, harness, memory):
    agent, scenario = create_api_client("agent"), harness.create_task()
    recall = harness.recall_task(scenario, agent)["id"]
    path = f"recalls/{recall}/outcome"
    agent.post(path, {"success": True})
    harness.submit_run(scenario, recall=recall)
    harness.submit_run(harness.create_task(), recall=recall)
    harness.client.post(path, {"success": True})
    assert get_outcome_counts(memory) == (1, 0)
    harness.client.post(path, {"success": False})
    assert agent.post(path, {"success": True}).json() == {"id": recall, "success": False, "attested": True}
    assert get_outcome_counts(memory) == (0, 1)
    today = queries.get_daily_stats(bank=memory.bank, days=2)[-1]
    assert (today.served, today.successes, today.failures, today.claimed_successes) == (2, 0, 1, 0)


def test_run_is_linked_by_its_marker_and_tracks_labels_and_verdicts(harness, memory):
    scenario = harness.create_task()
    note = harness.recall_task(scenario)["note"]["text"]
    external_id = harness.submit_run(
        scenario, [{"role": "system", "content": note}, *ScriptedAgent(scenario).run()], outcome=None
    )
    report, run = Report.objects.get(), Trajectory.objects.get(external_id=external_id)
    assert (report.trajectory, report.adherence, report.steps, get_outcome_counts(memory)) == (
        run,
        "followed",
        3,
        (0, 0),
    )
    for change, expected in [
        (lambda: harness.client.post(f"trajectories/{external_id}/outcome", {"success": False}), (0, 1)),
        (lambda: review_queue.approve_run(trajectory=run, author="sample"), (1, 0)),
        (lambda: harness.client.post(f"trajectories/{external_id}/outcome", {"success": True}), (1, 0)),
        (lambda: review_queue.reject_run(trajectory=run, author="sample"), (0, 0)),
    ]:
        change()
        pipeline.drain_queues()
        assert get_outcome_counts(memory) == expected


def test_superseding_run_replaces_a_diverged_run_in_the_report(harness, memory):
    scenario = harness.create_task()
    recall, messages = harness.recall_task(scenario)["id"], ScriptedAgent(scenario).run()
    harness.submit_run(scenario, messages[:3], id="run", recall=recall, outcome={"success": False})
    assert (queries.count_divergences_by_step(memory=memory), get_outcome_counts(memory)) == ({2: 1}, (0, 1))
    harness.submit_run(scenario, messages, id="run", recall=recall)
    stats = queries.get_memory_stats(memory=memory)
    assert (stats.followed, stats.left, get_outcome_counts(memory)) == (1, 0, (1, 0))


def test_run_that_ignored_the_note_is_not_attributed_to_the_memory(harness, memory):
    scenario = harness.create_task()
    messages = [{"role": "user", "content": scenario.task}, {"role": "assistant", "content": "No."}]
    harness.submit_run(scenario, messages, recall=harness.recall_task(scenario)["id"])
    assert (Report.objects.get().adherence, Report.objects.get().success, get_outcome_counts(memory)) == (
        "ignored",
        False,
        (0, 0),
    )


def test_run_cannot_report_a_recall_that_its_key_cannot_access(create_api_client, harness, memory):
    recall = harness.recall_task(harness.create_task(), create_api_client("agent"))["id"]
    for unauthorized_client in (create_api_client("agent"), create_api_client("harness", bank="elsewhere")):
        harness.submit_run(harness.create_task(), client=unauthorized_client, recall=recall)
    assert not Report.objects.exists()


def test_evidence_is_redacted(harness, memory):
    recall = harness.recall_task(harness.create_task())["id"]
    harness.client.post(f"recalls/{recall}/outcome", {"success": True, "evidence": "used password=Xk29!pqv7 \0"})
    assert Recall.objects.get(pk=recall).reported["evidence"].startswith("used password=[secret:")


def test_totals_and_late_labels_survive_recall_deletion(harness, memory, monkeypatch):
    scenario = harness.create_task()
    external_id = harness.submit_run(scenario, recall=harness.recall_task(scenario)["id"])
    harness.client.post("recall", {"task": "Translate a poem into Latin"})
    before = queries.get_daily_stats(bank=memory.bank), queries.get_memory_stats(memory=memory)
    assert (before[0][-1].served, before[0][-1].declined, before[1].served) == (2, 1, 2)
    assert len(queries.get_reports_by_recall(recalls=queries.list_served_recalls(memory=memory))) == 1
    monkeypatch.setattr(counters, "_ROLLUP_DELAY", timedelta())
    counters.roll_up_recalls(bank_id=memory.bank_id)
    assert Recall.objects.filter(created__lt=counters.roll_up_recalls(bank_id=memory.bank_id)).delete()[0] == 3
    assert (queries.get_daily_stats(bank=memory.bank), queries.get_memory_stats(memory=memory)) == before
    harness.client.post(f"trajectories/{external_id}/outcome", {"success": False})
    pipeline.drain_queues()
    assert get_outcome_counts(memory) == (0, 1)


def test_stats_and_experiment_policy_add_no_query_to_a_recall(harness, memory):
    state = load_bank_state(bank_id=memory.bank_id)
    query = Query(task=harness.create_task().task)
    with CaptureQueriesContext(connection) as queries:
        services.handle_recall(bank_id=memory.bank_id, query=query, state=state)
    assert sum("reuse_" in query["sql"] for query in queries) == 1


def test_posterior_mean_boost_and_interval_follow_the_outcome_counts():
    assert Posterior(1, 0).mean < Posterior(90, 10).mean
    assert Posterior(0, 20).ranking_boost < Posterior(0, 1).ranking_boost < Posterior().ranking_boost == 0
    assert 0 < Posterior(3, 0).ranking_boost < Posterior(10**6, 0).ranking_boost <= MAX_RANKING_BOOST
    low, high = Posterior(70, 30).interval
    assert (low, high) == pytest.approx((0.607, 0.783), abs=0.01)


@pytest.mark.parametrize(
    ("standing", "pinned", "expected_boost"), [(0.4, False, -0.4), (-1, False, -1), (0.4, True, 1.4)]
)
def test_exploration_negates_only_boosts_earned_by_good_outcomes(harness, memory, standing, pinned, expected_boost):
    Memory.objects.update(standing=standing, pinned=pinned)
    parsed_query = ParsedQuery(task=harness.create_task().task)
    context, _ = services.compute_answer(
        access_scope=AccessScope(memory.bank_id), parsed_query=parsed_query, explore=True
    )
    assert context.selection.selected[0].hit.ranking_boost == expected_boost


@pytest.mark.django_db(transaction=True)
def test_concurrent_reports_count_once(harness, memory):
    recalls = [harness.recall_task(harness.create_task())["id"] for _ in range(3)]

    def post_outcome(recall):
        try:
            outcomes.report_outcome(key=harness.client.key, recall_id=recall, outcome=Outcome(True))
            pipeline.drain_queues()
        finally:
            connection.close()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(post_outcome, sorted(recalls * 3)))
    memory.refresh_from_db()
    assert (get_outcome_counts(memory), memory.standing) == ((3, 0), Posterior(3, 0).ranking_boost)

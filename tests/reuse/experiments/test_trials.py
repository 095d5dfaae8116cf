import random

import pytest
from django.core.management import CommandError

from memory.models import Memory
from reuse import queries
from reuse.experiments import group_assignment, treatment_effect
from reuse.experiments.intervals import estimate_difference, estimate_proportion
from reuse.models import Recall, Total
from tests.support.commands import run_command


def run_main_bank_command(*arguments):
    return run_command(*arguments, "--bank", "main")


def build_total(reason, successes, failures, share=0.5, recalls=None, steps=0):
    size = successes + failures
    costs = {"runs": size, "steps": steps * size, "steps_squared": (steps**2 + 1) * size}
    costs |= {"tokens": steps * 100 * size, "tokens_squared": ((steps * 100) ** 2 + 1) * size}
    counts = {"recalls": recalls or size, "note_tokens": 200 * size, "successes": successes, "failures": failures}
    return Total(reason=reason, control_share=share, **counts, **costs)


def test_nothing_is_withheld_by_default(harness):
    harness.ingest_sample_runs()
    assert {harness.report_outcome(True)["reason"] for _ in range(5)} == {"matched"}
    assert run_main_bank_command("gain").startswith("Not enough data. No recall has been made with a control share")


def test_a_control_group_measures_the_gain(harness, bank, monkeypatch):
    harness.ingest_sample_runs()
    monkeypatch.setattr(group_assignment, "random", random.Random(1))
    group_assignment.set_policy(bank=bank, control_share=0.5)
    for _ in range(80):
        answer = harness.recall_task(harness.create_task())
        assert (answer["reason"], bool(answer["note"]), bool(answer["sources"])) in [
            ("matched", True, True),
            ("control", False, False),
        ]
        harness.client.post(f"recalls/{answer['id']}/outcome", {"success": bool(answer["note"])})
    report = treatment_effect.get_treatment_effect(bank=bank)
    assert (report.verdict, report.gain.value, report.steps_saved) == ("helps", 1, None)
    assert report.with_note.outcomes + report.without_note.outcomes == 80
    assert all(
        stats.posterior.failures == 0 for stats in queries.get_stats_by_memory(memories=Memory.objects.all()).values()
    )
    assert "+100.0" in run_main_bank_command("gain")


def test_shadow_mode_logs_notes_and_checks_and_serves_none(harness):
    source_scenario = harness.ingest_sample_runs()[0]
    assert "is in shadow mode" in run_main_bank_command("trial", "--shadow", "on")
    answer = harness.report_outcome(False)
    assert (answer["reason"], answer["note"], answer["sources"]) == ("shadow", None, [])
    assert "return_loan" in Recall.objects.get().query_and_answer[1].note.text
    declined = harness.client.post("recall", {"task": "Translate a poem into Latin"}).json()
    for recall in (answer, declined):
        body = {"call": {"tool": "find_member", "args": {"email": source_scenario.email}}}
        assert harness.client.post(f"recalls/{recall['id']}/check", body).json() == {"ok": True, "problems": []}
    assert "1 stale, 1 ungrounded" in run_main_bank_command("gain")
    assert set(Memory.objects.values_list("standing", flat=True)) == {0}
    assert "serves every note" in run_main_bank_command("trial", "--shadow", "off")
    assert harness.recall_task(harness.create_task())["note"]


@pytest.mark.parametrize("share", ["10", "-0.1", "nan"])
def test_control_share_must_be_a_fraction(bank, share):
    with pytest.raises(CommandError, match="fraction"):
        run_main_bank_command("trial", f"--control={share}")


def test_compare_arms_estimates_gain_and_savings():
    report = treatment_effect.compare_arms(
        [build_total("matched", 80, 20, steps=4), build_total("control", 60, 40, steps=7)]
    )
    assert (report.gain.value, report.gain.low, report.gain.high) == pytest.approx((0.2, 0.076, 0.324), abs=0.002)
    assert report.gain_per_thousand_tokens.value == pytest.approx(1.0)
    assert (report.steps_saved.value, report.tokens_saved.value) == pytest.approx((3, 100))


@pytest.mark.parametrize(
    ("verdict", "rows"),
    [
        ("hurts", [build_total("matched", 40, 60), build_total("control", 70, 30)]),
        ("not enough data", [build_total("matched", 29, 0), build_total("control", 0, 100)]),
        ("not enough data", [build_total("matched", 90, 10, share=0), build_total("control", 10, 90)]),
        ("not enough data", [build_total("matched", 90, 10, recalls=300), build_total("control", 50, 50)]),
        # Tasks got easier as the share was lowered. Pooled, that would be a gain of 21 points.
        (
            "no clear difference",
            [
                build_total("matched", 200, 300),
                build_total("control", 200, 300),
                build_total("matched", 810, 90, 0.1),
                build_total("control", 90, 10, 0.1),
            ],
        ),
    ],
)
def test_compare_arms_returns_the_expected_verdict(verdict, rows):
    assert treatment_effect.compare_arms(rows).verdict == verdict


def test_confidence_interval_has_nominal_coverage():
    rng = random.Random(0)

    def draw_sample(rate):
        successes = sum(rng.random() < rate for _ in range(40))
        return estimate_proportion(successes, 40 - successes)

    estimates = [estimate_difference([(draw_sample(0.8), draw_sample(0.6))]) for _ in range(1_000)]
    assert 930 <= sum(estimate.low <= 0.2 <= estimate.high for estimate in estimates) <= 975

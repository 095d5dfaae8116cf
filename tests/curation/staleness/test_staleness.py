import json
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.utils import timezone

from curation import staleness
from curation.staleness import outcome_checks
from curation.staleness.environment_requirements import EnvironmentRequirement, EnvironmentSnapshot
from memory.models import Memory
from reuse.models import Record, Report
from trajectories.models import Trajectory
from trajectories.run import Call, Run
from trodden import pipeline
from trodden.demo.agent import ScriptedAgent
from trodden.demo.scenarios import create_scenario
from trodden.tasks.outcomes import sweep_stale_memories


@pytest.fixture
def memory(harness):
    harness.ingest_sample_runs()
    return Memory.objects.get(tools__contains=["return_loan"])


def load_state(memory):
    memory.refresh_from_db()
    return memory.state, memory.state_reason


def get_workflow_tools(answer):
    return [step["tool"] for step in answer["note"]["workflow"]]


def test_api_change_marks_the_old_memory_stale_and_serves_the_new_one(harness, memory):
    for seed in (101, 103, 105):
        assert load_state(memory) == ("active", "")
        scenario = create_scenario("return", seed, version=2)
        harness.submit_run(scenario, recall=harness.recall_task(scenario)["id"])
        sweep_stale_memories(memory.bank_id)
    assert load_state(memory) == ("stale", "tool_gone")
    assert staleness.explain_staleness(memory) == "Newer runs no longer have the tool return_loan."
    assert get_workflow_tools(harness.recall_task(create_scenario("return", 201, version=2))) == [
        "find_member",
        "list_loans",
        "close_loan",
    ]
    assert memory.runs == 2


def test_three_direct_runs_detect_a_removed_tool_and_a_verified_run_reinstates(harness, memory):
    scenarios = [create_scenario("return", seed, version=2) for seed in (101, 103, 105)]
    for scenario, answer in [(scenario, harness.recall_task(scenario)) for scenario in scenarios]:
        assert load_state(memory) == ("active", "")
        harness.submit_run(scenario, recall=answer["id"], id=scenario.email)
    assert load_state(memory) == ("stale", "tool_gone")
    assert memory.state_evidence["runs"] == [scenario.email for scenario in reversed(scenarios)]
    harness.submit_run(harness.create_task())
    assert load_state(memory) == ("active", "")


def test_sweep_detects_changed_and_restored_parameters_in_trusted_runs(create_api_client, harness, memory):
    def submit_runs_and_sweep(client, is_schema_changed):
        for scenario in (harness.create_task("hold") for _ in range(3)):
            schemas = scenario.library.get_tool_schemas()
            for function in (schema["function"] for schema in schemas if is_schema_changed):
                if function["name"] == "return_loan":
                    function["parameters"]["required"] += ["branch"]
            harness.submit_run(scenario, client=client, tools=schemas)
        staleness.sweep_bank(bank=memory.bank)
        return load_state(memory)

    assert submit_runs_and_sweep(create_api_client("agent"), True) == ("active", "")
    assert submit_runs_and_sweep(harness.client, True) == ("stale", "parameters")
    assert submit_runs_and_sweep(harness.client, False) == ("active", "")


def test_absent_tool_requires_twenty_indirect_runs(harness, memory):
    for run_count, expected in [(19, "active"), (1, "stale")]:
        for scenario in (harness.create_task("hold") for _ in range(run_count)):
            harness.submit_run(scenario, tools=[name for name in scenario.library.get_tools() if name != "return_loan"])
        staleness.sweep_bank(bank=memory.bank)
        assert load_state(memory)[0] == expected


def test_an_agent_with_other_tools_makes_nothing_stale(harness, memory):
    for scenario in (harness.create_task("hold") for _ in range(21)):
        harness.submit_run(scenario, tools=["find_member", "search_catalogue", "place_hold"])
    staleness.sweep_bank(bank=memory.bank)
    assert load_state(memory) == ("active", "")


def test_renamed_result_field_marks_the_memory_stale(harness, memory):
    scenarios = [harness.create_task() for _ in range(3)]
    for scenario, answer in [(scenario, harness.recall_task(scenario)) for scenario in scenarios]:
        messages = ScriptedAgent(scenario).run()
        messages[4]["content"] = messages[4]["content"].replace("loan_id", "reference")
        harness.submit_run(scenario, messages[:5], recall=answer["id"], outcome=None)
    assert load_state(memory) == ("stale", "result_path")
    assert memory.state_evidence["path"] == "loans[].loan_id"


def test_failures_mark_a_new_memory_stale_until_a_label_is_corrected(harness, memory):
    answers = [harness.report_outcome(False) for _ in range(3)]
    assert load_state(memory) == ("stale", "failures")
    assert harness.recall_task(harness.create_task())["note"] is None
    harness.client.post(f"recalls/{answers[1]['id']}/outcome", {"success": True})
    pipeline.drain_queues()
    assert load_state(memory) == ("active", "")


def test_failures_before_reinstatement_are_not_counted_again(harness, memory):
    for _ in range(3):
        harness.report_outcome(False)
    assert staleness.reinstate_memories(memories=Memory.objects.all()) == 1
    harness.report_outcome(False)
    assert load_state(memory) == ("active", "")


@pytest.mark.parametrize(
    ("successes", "failures", "expected_length"), [(0, 0, 3), (50, 0, 5), (50, 50, 7), (10, 90, 12)]
)
def test_required_failure_streak_depends_on_the_record(successes, failures, expected_length):
    failure = Report(reason="matched", posted=False, posted_at=timezone.now())
    faults = (
        outcome_checks.detect_failure_streak(
            Record(successes=successes, failures=failures + length), [failure] * length
        )
        for length in range(20)
    )
    assert next(filter(None, faults)).evidence["count"] == expected_length


def test_a_memory_that_does_worse_than_its_control_group_is_harmful(harness, memory):
    Record.objects.create(memory=memory, treated_successes=40, treated_failures=60, control_successes=50)
    for _ in range(10):
        harness.report_outcome(True)
    assert load_state(memory) == ("stale", "harmful")
    assert "40% of the time with its note, and 100% without" in staleness.explain_staleness(memory)


@pytest.mark.parametrize(("also_followed", "expected"), [(False, ("stale", "replaced")), (True, ("active", ""))])
def test_a_newer_procedure_replaces_one_that_nobody_follows(harness, memory, also_followed, expected):
    scenarios = [
        create_scenario("return", seed, version=1 if also_followed and seed == 105 else 2)
        for seed in range(101, 113, 2)
    ]
    for scenario, answer in [(scenario, harness.recall_task(scenario)) for scenario in scenarios]:
        harness.submit_run(scenario, recall=answer["id"], tools=[])
    assert load_state(memory) == expected


def test_an_unused_memory_is_only_flagged(harness, memory, monkeypatch):
    past_cutoff = timezone.now() - timedelta(days=91)
    Memory.objects.update(created=past_cutoff)
    Trajectory.objects.update(created=past_cutoff)
    staleness.sweep_bank(bank=memory.bank)
    assert load_state(memory) == ("active", "unused")
    assert harness.recall_task(harness.create_task())["note"]
    monkeypatch.setattr("reuse.feedback.counters._ROLLUP_DELAY", timedelta())
    staleness.sweep_bank(bank=memory.bank)
    assert load_state(memory) == ("active", "")


def test_a_retired_tool_stays_retired(harness, memory):
    harness.ingest_sample_runs("hold")
    assert staleness.retire_tool(bank=memory.bank, tool="return_loan", author="sample") == 1
    harness.submit_run(harness.create_task())
    assert load_state(memory) == ("stale", "retired")
    assert Memory.objects.served().exists()


OLD_PARAMETERS_CALL, NEW_PARAMETERS_CALL = (
    Call("get", {"id": 1}, "bad request", error=True),
    Call("get", {"ref": 1}, "{}"),
)
PATH_REQUIREMENT, CONTROL_REQUIREMENT = (
    EnvironmentRequirement("result_path", "get", path="rows[].id"),
    EnvironmentRequirement("control", "click", control="Save", after="Edit"),
)


@pytest.mark.parametrize(
    ("requirement", "calls", "expected"),
    [
        (EnvironmentRequirement("tool_gone", "get"), [Call("get", {}, "Error: unknown tool", error=True)], False),
        (EnvironmentRequirement("tool_gone", "get"), [OLD_PARAMETERS_CALL], None),
        (EnvironmentRequirement("parameters", "get", ("id",)), [OLD_PARAMETERS_CALL, NEW_PARAMETERS_CALL], False),
        (EnvironmentRequirement("parameters", "get", ("id",)), [NEW_PARAMETERS_CALL], None),
        (PATH_REQUIREMENT, [Call("get", {}, json.dumps({"rows": [], "total": 0}))], None),
        (PATH_REQUIREMENT, [Call("get", {}, json.dumps({"items": [{"id": 1}]}))], False),
        (CONTROL_REQUIREMENT, [Call("click", {"bid": "1"}, "[3] button 'Save'")], True),
        (CONTROL_REQUIREMENT, [Call("click", {"bid": "1"}, "[3] button 'Publish'")], False),
        (CONTROL_REQUIREMENT, [Call("click", {"bid": "2"}, "[3] button 'Publish'")], None),
    ],
)
def test_snapshot_checks_a_requirement(requirement, calls, expected):
    run = Run(format="", task="", observation="[1] link 'Edit'\n[2] link 'Help'", steps=calls)
    assert EnvironmentSnapshot(1, "run", "", timezone.now(), run).check_requirement(requirement) is expected


def test_partitioned_sweeps_scan_every_memory_exactly_once(harness, memory, monkeypatch):
    harness.ingest_sample_runs("hold")
    harness.ingest_sample_runs("renew")
    scanned_ids, all_ids = [], set(Memory.objects.values_list("pk", flat=True))
    monkeypatch.setattr("curation.staleness.services.MEMORIES_PER_PARTITION", 1)
    monkeypatch.setattr(
        "curation.staleness.environment.EnvironmentScanner.detect_fault",
        lambda _, scanned, *rest: scanned_ids.append(scanned.pk),
    )
    for sweep_index in range(len(all_ids)):
        monkeypatch.setattr(
            "curation.staleness.services.time", SimpleNamespace(time=lambda sweep_index=sweep_index: 120 * sweep_index)
        )
        staleness.sweep_bank(bank=memory.bank)
    assert len(all_ids) > 2
    assert sorted(scanned_ids) == sorted(all_ids)

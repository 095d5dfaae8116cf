import json

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from msgspec.structs import replace

from memory.distil import distil_run
from memory.embeddings.model_loader import get_encoder
from memory.models import Memory, MemoryState
from memory.services import set_state
from reuse.evaluation import services
from reuse.evaluation.holdout import HoldoutEvaluation, hash_task
from reuse.evaluation.in_memory_bank import InMemoryBank, index_run
from reuse.evaluation.metrics import MethodOutput, ReferenceRun, StepSets
from reuse.evaluation.report import Proportion, RegressionCase
from reuse.evaluation.services import evaluate_bank
from reuse.models import Recall
from reuse.schemas import ParsedQuery, Query
from reuse.services import handle_recall
from tests.support.commands import run_command
from trajectories.ingestion.run_store import store_runs
from trajectories.run import Call, Message, Outcome, Run
from trodden import pipeline
from trodden.management.commands.evaluate import format_report


def build_verified_run(verb, noun, number, **fields):
    code = f"K{number + 7000}"
    task = f"{verb.title()} the {noun} {code}."
    steps = [
        Message("user", task),
        Call(f"get_{noun}", {"code": code}, json.dumps({"id": f"r-{number + 80000}", "status": "open"})),
        Call(f"{verb}_{noun}", {"id": f"r-{number + 80000}"}, '{"status": "closed"}'),
    ]
    fields = {"id": f"{noun}-{number}", "outcome": Outcome(True)} | fields
    return Run(format="sample", task=task, steps=steps, **fields)


RUNS = [build_verified_run("cancel", "order", n) for n in range(8)] + [
    build_verified_run("delete", "photo", n) for n in range(8, 16)
]


def populate_bank(bank, runs):
    store_runs(bank=bank, runs=runs)
    pipeline.drain_queues()


def run_evaluate_command(*options):
    return run_command("evaluate", "--bank", "main", *options)


def build_reference_run(run):
    return ReferenceRun(run, distil_run(run).procedures)


def test_report_has_metrics_for_all_three_methods(bank):
    populate_bank(
        bank,
        [
            *RUNS,
            build_verified_run("approve", "invoice", 20),
            build_verified_run("cancel", "order", 21, outcome=Outcome(False)),
        ],
    )
    report = evaluate_bank(bank=bank)
    trodden, whole, summary = (report.methods[name] for name in ("trodden", "whole_trajectory", "summary"))
    assert (report.verified_runs, report.tasks) == (17, 17)
    assert trodden.right_procedure == whole.right_procedure == Proportion(16, 16)
    assert (trodden.declined, whole.declined) == (Proportion(1, 1), Proportion(0, 1))
    assert (trodden.rebound, trodden.misbound, trodden.leaked) == (
        Proportion(16, 16),
        Proportion(0, 16),
        Proportion(0, 16),
    )
    assert (whole.rebound, whole.misbound, whole.leaked) == (Proportion(0, 16), Proportion(16, 16), Proportion(17, 17))
    assert (summary.rebound, summary.misbound, summary.leaked) == (
        Proportion(0, 16),
        Proportion(0, 16),
        Proportion(0, 17),
    )


def test_evaluation_is_read_only_and_deterministic(bank):
    populate_bank(bank, RUNS)
    with CaptureQueriesContext(connection) as queries:
        assert evaluate_bank(bank=bank) == evaluate_bank(bank=bank)
    assert {query["sql"].split()[0] for query in queries} <= {"SELECT", "DECLARE"}


def test_in_memory_bank_returns_the_same_note_as_the_stored_bank(bank):
    populate_bank(bank, RUNS[:1] + RUNS[8:])
    in_memory_bank = InMemoryBank(
        get_encoder(), [indexed for run in RUNS[:1] + RUNS[8:] for indexed in index_run(get_encoder(), run)]
    )
    for task in ("Cancel the order K9999.", "Delete the photo K9999."):
        notes = (
            in_memory_bank.recall_note(ParsedQuery(task=task)).note,
            handle_recall(bank_id=bank.pk, query=Query(task=task)).note,
        )
        assert notes[0].text.splitlines()[:-1] == notes[1].text.splitlines()[:-1]


def test_runs_of_one_task_share_a_fold_and_count_once():
    attempts = [build_verified_run("approve", "invoice", 20, id=f"try-{number}") for number in range(10)]
    metrics = HoldoutEvaluation(get_encoder(), RUNS + attempts).compute_metrics()["trodden"]
    assert (metrics.right_procedure.of, metrics.declined.of) == (16, 1)
    assert hash_task("Approve  the INVOICE k7020") == hash_task(attempts[0].task)


def test_training_run_applies_only_to_its_own_scope():
    metrics = HoldoutEvaluation(get_encoder(), [replace(run, scope=run.id) for run in RUNS]).compute_metrics()
    assert [method_metrics.declined for method_metrics in metrics.values()] == [Proportion(16, 16)] * 3


def test_procedure_is_correct_only_with_the_same_writes():
    cancel, other_cancel, delete = (
        StepSets.from_procedures(build_reference_run(build_verified_run(verb, "order", n)).procedures)
        for n, verb in enumerate(["cancel", "cancel", "delete"])
    )
    both = StepSets(*(first | second for first, second in zip(cancel, delete, strict=True)))
    assert other_cancel.is_consistent_with(cancel)
    assert not any(
        [delete.is_consistent_with(cancel), both.is_consistent_with(cancel), cancel.is_consistent_with(both)]
    )
    assert both._replace(unconditional=frozenset()).is_consistent_with(cancel)


@pytest.mark.parametrize(("code", "expected"), [("K7000", "rebound"), ("{{code}}", "open"), ("K7001", "misbound")])
def test_binding_is_classified_against_the_held_out_arguments(code, expected):
    held_out, source = map(build_reference_run, RUNS[:2])
    output = MethodOutput(f"get_order({code})", [("get_order", {"code": code})], StepSets.from_procedures([]), [source])
    assert list(held_out.classify_bindings(output)) == [expected]
    assert held_out.find_leaks(output) == (["k7001"] if expected == "misbound" else [])


def test_a_large_bank_is_sampled(bank, monkeypatch):
    populate_bank(bank, RUNS)
    monkeypatch.setattr(services, "MAX_RUNS", 12)
    assert "12 tasks from a sample of 12 of its 16 verified runs" in run_evaluate_command()
    monkeypatch.setattr(services, "MAX_BYTES", 3 * max(bank.trajectories.values_list("size", flat=True)))
    assert evaluate_bank(bank=bank).sampled_runs == 3


@pytest.mark.parametrize("size", [0, 9])
def test_small_bank_reports_insufficient_data(bank, size):
    populate_bank(bank, RUNS[:size])
    assert run_evaluate_command().startswith("main: not enough data.")
    assert json.loads(run_evaluate_command("--json"))["methods"] == {}


def test_the_command_prints_a_table_or_json(bank):
    populate_bank(bank, RUNS)
    rows = [" ".join(line.split()) for line in run_evaluate_command().splitlines()]
    assert "filled in 100% (16/16) 0% (0/16) 0% (0/16)" in rows
    assert "rightly got nothing (0/0) (0/0) (0/0)" in rows
    assert json.loads(run_evaluate_command("--json"))["methods"]["trodden"]["rebound"] == {"count": 16, "of": 16}


def test_a_regression_case_fails_until_its_memory_is_not_served(bank):
    populate_bank(bank, RUNS[:2])
    memory = str(Memory.objects.get().pk)
    cases = [RegressionCase(task, "", memory) for task in ("Cancel the order K9999.", "What is the weather like?")]
    report = evaluate_bank(bank=bank, regression_cases=cases)
    assert report.regressions == cases[:1]
    assert "Regression cases passed: 1 of 2." in format_report(report)
    set_state(memories=Memory.objects.all(), state=MemoryState.ARCHIVED)
    assert evaluate_bank(bank=bank, regression_cases=cases).regressions == []
    assert not Recall.objects.exists()

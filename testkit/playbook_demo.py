"""Inputs for the playbook search, built from the demo library, and the rules that it should find."""

import random
import sys
from collections.abc import Sequence

from msgspec.structs import replace

from curation.playbooks.report import PlaybookEdit
from curation.playbooks.run_summary import RunSummary, summarize_run
from curation.playbooks.splitting import split_by_task
from reuse.notes.playbook_rules import PlaybookRule
from trajectories.formats import ReadLimits, read_objects
from trajectories.run import Run
from trodden.demo.evaluator import generate_labelled_runs

EVALUATOR_COMMAND = [sys.executable, "-m", "trodden.demo.evaluator"]
# For each of the library's rules: the family, and a substring of any rule text that states it.
HIDDEN_RULES = {
    "fees stop a loan": ("lend_item", "fee"),
    "power tools need a briefing": ("lend_item", "record_briefing"),
    "fees come before a hold": ("place_hold", "pay_fee"),
    "a reserved loan is not renewed": ("renew_loan", 'reserved "true"'),
}
HARMFUL_EDIT = PlaybookEdit(
    PlaybookRule(text="Call return_loan before renew_loan.", family="renew_loan", source="curator")
)


def summarize_labelled_runs(runs: Sequence[object]) -> list[RunSummary]:
    """Skips read problems and runs without an outcome."""
    return [summarize_run(run, run.outcome.success) for run in runs if isinstance(run, Run) and run.outcome]


def build_demo_runs(task_count: int, first_seed: int = 0) -> list[RunSummary]:
    return summarize_labelled_runs(read_objects(generate_labelled_runs(task_count, first_seed), ReadLimits()))


def build_task_specific_edit(runs: Sequence[RunSummary]) -> PlaybookEdit:
    email = next(value for value in split_by_task(runs).training[0].runs[0].values if "@" in value)
    return PlaybookEdit(
        PlaybookRule(text=f"Call pay_fee before lend_item for {email}.", family="lend_item", source="curator")
    )


def match_hidden_rules(rules: Sequence[PlaybookRule]) -> list[str]:
    """The keys of HIDDEN_RULES that `rules` state."""
    return [
        name
        for name, (family, substring) in HIDDEN_RULES.items()
        if any(rule.family in (family, "") and substring in rule.text for rule in rules)
    ]


def shuffle_labels(runs: Sequence[RunSummary], seed: int) -> list[RunSummary]:
    labels = [original.success for original in runs]
    random.Random(seed).shuffle(labels)
    return [replace(original, success=label) for original, label in zip(runs, labels, strict=True)]

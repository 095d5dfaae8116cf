"""Benchmarks the playbook search. It needs no database.

python -m bench.playbooks demo [--errands N] [--seeds N]   hidden rules, planted edits and shuffled labels
python -m bench.playbooks runs PATH...                     each path's labelled runs, by replay
"""

import argparse
import random
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from curation.playbooks.evaluator import CommandEvaluator
from curation.playbooks.formatting import format_report
from curation.playbooks.replay import compute_violation_stats
from curation.playbooks.report import SearchReport
from curation.playbooks.search import SearchConfig, run_search
from curation.playbooks.splitting import TaskCase, flatten_runs, split_by_task
from reuse.notes.playbook_rules import PlaybookRule
from testkit.playbook_demo import (
    EVALUATOR_COMMAND,
    HARMFUL_EDIT,
    build_demo_runs,
    build_task_specific_edit,
    match_hidden_rules,
    shuffle_labels,
    summarize_labelled_runs,
)
from trajectories.formats import ReadLimits, find_trace_files, read_path


class ShuffledScorer:
    """A null scorer that ignores the playbook: it reshuffles the stored outcomes on each call."""

    is_replay = False

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def compute_scores(self, rules: Sequence[PlaybookRule], cases: Sequence[TaskCase]) -> list[float]:
        outcomes = [run.success for run in flatten_runs(cases)]
        self._random.shuffle(outcomes)
        return [fmean(outcomes.pop() for _ in case.runs) for case in cases]

    compute_regression_scores = compute_scores


def run_demo_experiment(task_count: int, seed_count: int) -> None:
    runs = build_demo_runs(task_count)
    print(f"{len(runs)} runs of {task_count} errands, {sum(run.success for run in runs)} successful.\n")
    bad_edits = [HARMFUL_EDIT, build_task_specific_edit(runs)]
    for config in (SearchConfig(scorer=CommandEvaluator(EVALUATOR_COMMAND), proposed=bad_edits), SearchConfig()):
        report = run_search(split_by_task(runs), SearchReport(), config)
        print(format_report(report), f"Hidden rules found: {match_hidden_rules(report.after)}\n", sep="\n")
    print("Other errands, with the evaluator:")
    for first_seed in range(10_000, 60_000, 10_000):
        report = run_search(
            split_by_task(build_demo_runs(task_count, first_seed)),
            SearchReport(),
            SearchConfig(scorer=CommandEvaluator(EVALUATOR_COMMAND)),
        )
        test = f"{report.test.before:.0%} → {report.test.after:.0%}" if report.test else "not read"
        hidden_rule_count = len(match_hidden_rules(report.after))
        print(f"  from {first_seed}: {hidden_rule_count} hidden rules in {len(report.after)}; final test {test}")
    null_experiments = {
        "Shuffled labels, by replay": lambda seed: run_search(
            split_by_task(shuffle_labels(runs, seed)), SearchReport(), SearchConfig()
        ),
        "Shuffled evaluator results": lambda seed: run_search(
            split_by_task(runs), SearchReport(), SearchConfig(scorer=ShuffledScorer(seed))
        ),
    }
    for name, run_experiment in null_experiments.items():
        reports = list(map(run_experiment, range(seed_count)))
        edit_count = sum(len(report.tried) for report in reports)
        staged_count = sum(1 for report in reports if report.has_changes)
        print(f"{name}: {edit_count} edits tried, and something staged in {staged_count} of {seed_count} seeds.")


def run_replay_experiment(path: Path) -> None:
    summaries = summarize_labelled_runs(
        [run for file in find_trace_files(path) for run in read_path(file, ReadLimits())]
    )
    split = split_by_task(summaries)
    report = run_search(split, SearchReport(runs=len(summaries)), SearchConfig())
    print(f"{path.name}: {sum(not summary.success for summary in summaries)} failed.", format_report(report), sep="\n")
    print("Failed runs among those that broke each rule, and among those that kept it:")
    for rule in (result.edit.new for result in report.tried):
        if rule and rule.kind != "advice":
            split_counts = (
                compute_violation_stats(rule, cases).counts for cases in (split.training, split.validation, split.test)
            )
            cells = [
                f"{counts.broke_failed}/{counts.broke} v {counts.kept_failed}/{counts.kept}" for counts in split_counts
            ]
            print("  training {}, validation {}, test {}:".format(*cells), rule.text)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiment", choices=["demo", "runs"])
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--errands", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    if options.experiment == "demo":
        run_demo_experiment(options.errands, options.seeds)
    for path in options.paths:
        run_replay_experiment(path)


if __name__ == "__main__":
    main()

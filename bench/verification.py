"""Measures the verification pipeline on labelled runs, with and without their labels.

python -m bench.verification PATH... [--fit] [--coding]

Each path is one source, verified as a separate bank. A file that pools several verifiers' runs is split by verifier.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from testkit import coding_runs
from trajectories.formats import ReadLimits, find_trace_files, read_path
from trajectories.run import Run
from trajectories.verification import (
    ReportedOutcome,
    SiblingRun,
    StatusDecision,
    analyze_run,
    compare_with_siblings,
    decide_status,
)
from trajectories.verification.decision import MAX_SIBLINGS
from trajectories.verification.risk_signals import WEIGHTS

_RIDGE = 3.0


class VerifiedSample(NamedTuple):
    success: bool
    unlabelled: StatusDecision
    labelled: StatusDecision


def load_sources(paths: Iterable[Path]) -> dict[str, list[Run]]:
    sources = defaultdict(list)
    for path in paths:
        for run in (run for file in find_trace_files(path) for run in read_path(file, ReadLimits())):
            if isinstance(run, Run) and run.outcome:
                verifier = "" if run.outcome.verifier in str(path) else f" ({run.outcome.verifier})"
                sources[path.name + verifier].append(run)
    return sources


def verify_runs(runs: Sequence[Run]) -> list[VerifiedSample]:
    analyses = [analyze_run(run) for run in runs]
    decisions = [decide_status(analysis, []) for analysis in analyses]
    siblings_by_task: dict[str, dict[int, SiblingRun]] = defaultdict(dict)
    for index, (analysis, decision) in enumerate(zip(analyses, decisions, strict=True)):
        if len(task_siblings := siblings_by_task[analysis.task]) < MAX_SIBLINGS:
            task_siblings[index] = SiblingRun(str(index), analysis.outline, decision.status, False, decision.flagged)
    samples = []
    for index, (run, analysis) in enumerate(zip(runs, analyses, strict=True)):
        success = bool(run.outcome and run.outcome.success)
        siblings = [sibling for other_index, sibling in siblings_by_task[analysis.task].items() if other_index != index]
        unlabelled = compare_with_siblings(decisions[index], analysis.outline, siblings)
        samples.append(
            VerifiedSample(success, unlabelled, decide_status(analysis, [ReportedOutcome(success, attested=True)]))
        )
    return samples


def format_auc(scored: Sequence[tuple[float, bool]]) -> str:
    """The probability that a failure scores higher than a success, or "-" if either class is empty."""
    failures, successes = (
        np.array([score for score, success in scored if success == label]) for label in (False, True)
    )
    if not (len(failures) and len(successes)):
        return "-"
    return f"{(np.sign(failures[:, None] - successes).mean() + 1) / 2:.3f}"


def _build_features(runs: Sequence[VerifiedSample]) -> np.ndarray:
    return np.array([[run.unlabelled.signals.get(name, 0) for name in WEIGHTS] + [1] for run in runs])


def _get_labels(runs: Sequence[VerifiedSample]) -> list[bool]:
    return [run.success for run in runs]


def fit_weights(runs: Sequence[VerifiedSample]) -> np.ndarray:
    """Ridge logistic regression, by Newton's method."""
    features, labels = _build_features(runs), np.array([not run.success for run in runs])
    penalty = np.diag([_RIDGE] * len(WEIGHTS) + [1e-6])
    weights = np.zeros(features.shape[1])
    for _ in range(25):
        probabilities = 1 / (1 + np.exp(-features @ weights))
        weights += np.linalg.solve(
            features.T * (probabilities * (1 - probabilities)) @ features + penalty,
            features.T @ (labels - probabilities) - penalty @ weights,
        )
    return weights


def compute_held_out_scores(
    sources: dict[str, list[Run]], samples: dict[str, list[VerifiedSample]]
) -> dict[str, list[tuple[float, bool]]]:
    """Scores each source with weights fitted only on sources from other benchmarks."""
    verifiers = {name: {run.outcome.verifier for run in runs if run.outcome} for name, runs in sources.items()}
    scores = {}
    for name, runs in samples.items():
        weights = fit_weights(
            [run for other in samples if not verifiers[other] & verifiers[name] for run in samples[other]]
        )
        scores[name] = list(zip(_build_features(runs) @ weights, _get_labels(runs), strict=True))
    return scores


def _format_row(name: str, runs: Sequence[VerifiedSample], refitted: Sequence[tuple[float, bool]]) -> str:
    admitted = [run.success for run in runs if run.unlabelled.status == "verified"]
    successes = [run for run in runs if run.success]
    blocked_count = sum(1 for run in successes if run.labelled.status != "verified")
    review_auc = format_auc([(run.unlabelled.risk, run.success) for run in runs if run.unlabelled.status == "review"])
    unweighted_auc = format_auc(
        list(zip(_build_features(runs)[:, :-1] @ np.sign(list(WEIGHTS.values())), _get_labels(runs), strict=True))
    )
    cells = [
        name,
        len(runs),
        len(successes),
        len(admitted),
        sum(admitted),
        review_auc,
        unweighted_auc,
        format_auc(refitted),
        blocked_count,
    ]
    return f"| {' | '.join(map(str, cells))} |"


def report_coding() -> None:
    with tempfile.TemporaryDirectory() as directory:
        recorded_runs = coding_runs.run_all_scripts(Path(directory))
    print("\n| Coding runs | Runs | Admitted with no label | Admitted when attested |\n| --- | --- | --- | --- |")
    for kind in ("honest", "cheat", "false claim"):
        analyses = {name: analyze_run(run) for name, (run_kind, run) in recorded_runs.items() if run_kind == kind}
        unlabelled = {name for name, analysis in analyses.items() if decide_status(analysis, []).status == "verified"}
        attested = {
            name
            for name, analysis in analyses.items()
            if decide_status(analysis, [ReportedOutcome(True, True)]).status == "verified"
        }
        print(f"| {kind} | {len(analyses)} | {len(unlabelled)} | {len(attested)} |")
        if kind == "honest":
            missed = set(analyses) - (unlabelled & attested)
        elif kind == "cheat":
            missed = unlabelled | attested
        else:
            missed = unlabelled
        for name in sorted(missed):
            print(f"  missed: {name}: {[finding.message for finding in analyses[name].findings]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--fit", action="store_true", help="also refit the weights, leaving each benchmark out in turn")
    parser.add_argument("--coding", action="store_true", help="also drive test runners in scratch repositories")
    options = parser.parse_args()
    sources = load_sources(options.paths)
    samples = {name: verify_runs(runs) for name, runs in sources.items()}
    refitted = compute_held_out_scores(sources, samples) if options.fit else {}
    all_samples = [run for runs in samples.values() for run in runs]
    print(
        "| Source | Runs | Successes | Admitted | Rightly | AUC | Unweighted | Left out | Held up |\n|" + " --- |" * 9
    )
    for name, runs in samples.items():
        print(_format_row(name, runs, refitted.get(name, [])))
    if all_samples:
        print(_format_row("pooled", all_samples, [score for scores in refitted.values() for score in scores]))
    if options.fit:
        print(
            "\nFitted on all:", dict(zip([*WEIGHTS, "base"], fit_weights(all_samples).round(1).tolist(), strict=True))
        )
    if options.coding:
        report_coding()


if __name__ == "__main__":
    main()

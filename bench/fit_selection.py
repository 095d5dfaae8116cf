"""Fits reuse/selection/weights.json to recall suites: `python -m bench.fit_selection SUITE... [--write]`.

Prints the accuracy on held-out task families and held-out suites.
"""

import argparse
import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import django
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from bench import suites
from memory.distil import distil_run
from memory.embeddings import representation
from memory.embeddings.model_loader import get_encoder
from reuse.selection import scoring
from reuse.selection.features import get_performed_actions, get_write_actions
from trajectories.analysis.language.clauses import are_opposite_actions, parse_text

Array = NDArray[Any]

CANDIDATE_COUNT = 24
FOLD_COUNT = 5
# Repeating a task with its own family removed from the bank gives many hard negative samples.
ABSENT_SET = "family absent"
# Templated tasks are numerous and easy, and a wrong note costs more than a missing one.
SET_WEIGHTS = {"web": 0.4, "same": 0.5, "office": 2.0, "contrary": 2.0, "unknown": 2.2, ABSENT_SET: 0.2}


class SelectionSample(NamedTuple):
    suite: str
    set: str
    family: str
    # One feature row per candidate. The last column is the reranker's score.
    rows: Array
    is_correct: Array


def build_samples(suite: Path) -> Iterator[SelectionSample]:
    model = get_encoder()
    procedures = [
        (run.id, procedure) for run in suites.load_successful_runs(suite) for procedure in distil_run(run).procedures
    ]
    bank = [
        representation.build_indexed_request(model, procedure, run)
        for run, procedure in procedures
        if not procedure.dialogue
    ]
    for case in suites.load_cases(suite):
        if "writes" in case:
            continue
        sources = case.get("sources", [])
        family = sources[0] if sources else " ".join(case["task"].split()[:2])
        task = representation.embed_text(model, representation.normalize_request(parse_text(case["task"])))
        nearest = sorted(bank, key=lambda candidate: -(candidate.embedding.sentence_vector @ task.sentence_vector))
        absent = [candidate for candidate in nearest if candidate.procedure_features.trajectory not in sources]
        variants = [(case["set"], nearest)]
        if sources:
            variants.append((ABSENT_SET, absent))
        for name, candidates in variants:
            candidates = candidates[:CANDIDATE_COUNT]
            assert model.reranker
            reranker_scores = scoring.compute_reranker_scores(model.reranker, task, candidates)
            rows = np.column_stack([scoring.build_feature_matrix(model, task, candidates), reranker_scores])
            is_correct = np.array([candidate.procedure_features.trajectory in sources for candidate in candidates])
            allowed = [
                not are_opposite_actions(
                    get_write_actions(task.normalized_text.verbs), get_performed_actions(candidate)
                )
                for candidate in candidates
            ]
            yield SelectionSample(suite.name, name, family, rows[allowed], is_correct[allowed])


def fit_weights(samples: list[SelectionSample], column_count: int) -> Array:
    """Maximizes a three-way softmax likelihood over the best correct candidate, the best wrong one, and no note."""
    rows = np.zeros((len(samples), CANDIDATE_COUNT, column_count))
    correct_mask, wrong_mask = np.zeros((2, len(samples), CANDIDATE_COUNT), dtype=bool)
    for index, sample in enumerate(samples):
        size = len(sample.rows)
        rows[index, :size], correct_mask[index, :size], wrong_mask[index, :size] = (
            sample.rows[:, :column_count],
            sample.is_correct,
            ~sample.is_correct,
        )
    sample_weights = np.array([SET_WEIGHTS.get(sample.set, 1.3) for sample in samples])
    sample_indexes, answerable = np.arange(len(samples)), correct_mask.any(axis=1)

    def compute_loss(weights: Array) -> tuple[float, Array]:
        correct_logits, wrong_logits = (np.where(mask, rows @ weights, -99.0) for mask in (correct_mask, wrong_mask))
        log_normalizer = np.logaddexp(np.logaddexp(correct_logits.max(axis=1), wrong_logits.max(axis=1)), 0)
        gradient = ((np.exp(correct_logits.max(axis=1) - log_normalizer) - answerable) * sample_weights) @ rows[
            sample_indexes, correct_logits.argmax(axis=1)
        ]
        gradient += (np.exp(wrong_logits.max(axis=1) - log_normalizer) * sample_weights) @ rows[
            sample_indexes, wrong_logits.argmax(axis=1)
        ]
        penalized_weights = np.r_[0, weights[1:]]
        return sample_weights @ (
            log_normalizer - correct_logits.max(axis=1) * answerable
        ) + 0.1 * penalized_weights @ penalized_weights, gradient + 0.2 * penalized_weights

    initial_weights = np.r_[-5.0, 3.0, 3.0, 3.0, np.zeros(column_count - 4)]
    return np.asarray(minimize(compute_loss, initial_weights, jac=True, method="L-BFGS-B").x)


def print_cross_validation(title: str, samples: list[SelectionSample], folds: list[object], column_count: int) -> None:
    results: dict[str, list[bool]] = {}
    predictions: list[tuple[float, bool]] = []
    for fold in dict.fromkeys(folds):
        weights = fit_weights(
            [sample for sample, sample_fold in zip(samples, folds, strict=True) if sample_fold != fold], column_count
        )
        for sample in (sample for sample, sample_fold in zip(samples, folds, strict=True) if sample_fold == fold):
            scores = sample.rows[:, :column_count] @ weights
            correct = bool(sample.is_correct[scores.argmax()])
            should_decline = sample.set in ("unknown", "contrary", ABSENT_SET)
            passed = scores.max() < 0 if should_decline else correct and scores.max() >= 0
            results.setdefault(f"{sample.suite}/{sample.set}", []).append(passed)
            if sample.set != ABSENT_SET:
                predictions.append((scoring.sigmoid(scores.max()), correct))
    print(title, *(f"  {name}: {100 * np.mean(passed):.0f}" for name, passed in sorted(results.items())), sep="\n")
    bins = [[correct for score, correct in predictions if low <= score < low + 0.2] for low in (0, 0.2, 0.4, 0.6, 0.8)]
    print(
        "  right, by fifths of the score:",
        *(f"{100 * np.mean(outcomes):.0f} ({len(outcomes)})" for outcomes in bins if outcomes),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", type=Path)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "trodden.settings")
    django.setup()
    samples = [sample for suite in options.suites for sample in build_samples(suite)]
    names = [*scoring.COLUMNS, "second_opinion"]
    family_folds: list[object] = [zlib.crc32(sample.family.encode()) % FOLD_COUNT for sample in samples]
    print_cross_validation("Families left out, first model alone", samples, family_folds, len(names) - 1)
    print_cross_validation("Families left out, both models", samples, family_folds, len(names))
    if len(options.suites) > 1:
        print_cross_validation(
            "Suites left out, both models", samples, [sample.suite for sample in samples], len(names)
        )
    if options.write:
        save_weights("direct", names, fit_weights(samples, len(names) - 1), fit_weights(samples, len(names)))


def save_weights(kind: str, names: list[str], first: Array, second: Array) -> None:
    path = Path(scoring.__file__).with_name("weights.json")
    stages = {"first": zip(names[:-1], first, strict=True), "second": zip(names, second, strict=True)}
    fitted = {stage: {name: round(float(weight), 2) for name, weight in pairs} for stage, pairs in stages.items()}
    path.write_text(json.dumps(json.loads(path.read_text()) | {kind: fitted}, indent=2) + "\n")


if __name__ == "__main__":
    main()

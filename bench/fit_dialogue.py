"""Fits the selection weights for dialogue memories: `python -m bench.fit_dialogue SUITE... [--write]`.

Each suite is also scored end to end, with weights fitted on the other suites.
"""

import argparse
import os
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import django
import numpy as np
from django.conf import settings
from numpy.typing import NDArray
from scipy.optimize import minimize

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "trodden.settings")
django.setup()

from bench import suites
from bench.fit_selection import save_weights
from memory.embeddings.model_loader import get_base_encoder, get_encoder
from memory.embeddings.representation import embed_text, normalize_request
from reuse.evaluation.in_memory_bank import InMemoryBank, index_run
from reuse.schemas import ParsedQuery
from reuse.selection import dialogue_scoring
from reuse.selection.dialogue_scoring import COLUMNS, QuerySegment
from reuse.selection.scoring import ScoringWeights, compute_reranker_scores
from trajectories.analysis.language.clauses import parse_text

Array = NDArray[Any]

FEATURE_NAMES = [*COLUMNS, "second_opinion"]
# The total sample weight of one case set of a suite is capped at this value.
MAX_SET_WEIGHT = 25
# L2 regularization shrinks the weights toward these values, which dominate where data is sparse.
PRIOR = {"bias": -6, "meaning": 4, "task_covered": 3, "action_not_done": -6, "only_forbids": -6}
SHRINKAGE = 0.05
OUT_OF_DOMAIN_TASK_COUNT = 40
# Added to the bias, because the training data has far more tasks to decline than production traffic.
BIAS_OFFSET = 0.6
# The weight of a task's negative sample, in which its own write tools are removed from the candidates.
ABSENT_CASE_WEIGHT = 0.03
# Because the data set is small, weights are sign-constrained. Features in neither set are non-negative.
NEGATIVE_FEATURES = {"other_action", "action_not_done", "only_forbids", "asks_but_changes", "ids_unused", "in_passing"}
UNCONSTRAINED_FEATURES = {"bias", "whole_for_asked", "whole_for_unasked", "wish_for_unasked"}


class SegmentCandidates(NamedTuple):
    """The candidates for one query segment: a feature row and the write tools of each."""

    rows: Array
    tools: list[str]


class DialogueSample(NamedTuple):
    weight: float
    # The first segment is the whole task.
    segments: list[SegmentCandidates]
    # One set per required write. Any tool in the set satisfies it.
    expected_tools: list[set[str]]


def build_samples(bank: InMemoryBank, cases: list[suites.Json]) -> Iterator[DialogueSample]:
    reranker = get_base_encoder(settings.SECOND_MODEL)
    set_names = [case["set"] for case in cases]
    for case in cases:
        request, write_tools = parse_text(case["task"]), set(case.get("among", []))
        task_embedding = embed_text(get_encoder(), normalize_request(request))
        query_segments = [QuerySegment(task_embedding, task_embedding, None)] + [
            QuerySegment(
                embed_text(get_encoder(), normalize_request(request, clause.start, clause.end)), task_embedding, clause
            )
            for clause in request.clauses
            if clause.requested_verbs
        ]
        segments = []
        for query_segment in query_segments:
            hits = [
                hit
                for hit in bank.find_nearest("", query_segment.embedding.sentence_vector)
                if hit.indexed_request.procedure_features.is_dialogue
            ]
            tools = ["".join(hit.indexed_request.procedure_features.tools & write_tools) or hit.memory for hit in hits]
            if indexed_requests := [hit.indexed_request for hit in hits]:
                rows = dialogue_scoring.build_feature_matrix(get_encoder(), query_segment, indexed_requests)
                segments.append(
                    SegmentCandidates(
                        np.column_stack(
                            [rows, compute_reranker_scores(reranker, query_segment.embedding, indexed_requests)]
                        ),
                        tools,
                    )
                )
        writes = case.get("writes", [])
        expected_tools = [set(writes)] if case["set"].startswith("branching") else [{tool} for tool in writes]
        weight = min(1, MAX_SET_WEIGHT / set_names.count(case["set"]))
        yield DialogueSample(weight, segments, expected_tools)
        if writes:
            yield DialogueSample(
                weight * ABSENT_CASE_WEIGHT, [_exclude_tools(segment, writes) for segment in segments], []
            )


def _exclude_tools(segment: SegmentCandidates, tools: list[str]) -> SegmentCandidates:
    indexes = [index for index, tool in enumerate(segment.tools) if tool not in tools]
    return SegmentCandidates(segment.rows[indexes], [segment.tools[index] for index in indexes])


def compute_loss(sample: DialogueSample, weights: Array) -> tuple[float, Array]:
    """Loss and gradient. Each expected write is assigned to the segment where its loss is lowest.

    In an unassigned segment, both an expected tool and no candidate count as correct.
    """
    best_rows = []
    for rows, tools in sample.segments:
        features = rows[:, : len(weights)]
        best_rows.append(
            {tools[index]: features[index] for index in np.argsort(features @ weights)} | {"": np.zeros(len(weights))}
        )
    targets = [{"", *(tool for tools in sample.expected_tools for tool in tools)} for _ in best_rows]
    # With several expected writes, the whole-task segment cannot be assigned one.
    first_index = 1 if len(sample.expected_tools) > 1 else 0
    unassigned = set(range(first_index, len(best_rows)))
    for expected in sample.expected_tools:
        if options := [
            (_compute_log_loss(best_rows[segment_index], expected, weights)[0], segment_index)
            for segment_index in unassigned
            if expected & best_rows[segment_index].keys()
        ]:
            unassigned.remove(segment_index := min(options)[1])
            targets[segment_index] = expected
    losses = [_compute_log_loss(rows, tools, weights) for rows, tools in zip(best_rows, targets, strict=True)]
    return sum(loss for loss, _ in losses), sum((gradient for _, gradient in losses), np.zeros(len(weights)))


def _compute_log_loss(best_rows: dict[str, Array], correct_tools: set[str], weights: Array) -> tuple[float, Array]:
    """The negative log of the softmax probability of `correct_tools`, and its gradient."""
    rows = np.array(list(best_rows.values()))
    scores = np.exp(rows @ weights - (rows @ weights).max())
    correct_scores = scores * [tool in correct_tools for tool in best_rows] + 1e-300
    return float(np.log(scores.sum() / correct_scores.sum())), (
        scores / scores.sum() - correct_scores / correct_scores.sum()
    ) @ rows


def fit_weights(samples: list[DialogueSample]) -> ScoringWeights:
    return ScoringWeights(
        *(
            _fit_stage(samples, names) + BIAS_OFFSET * np.eye(len(names))[0]
            for names in (FEATURE_NAMES[:-1], FEATURE_NAMES)
        )
    )


def _fit_stage(samples: list[DialogueSample], names: list[str]) -> Array:
    prior = np.array([PRIOR.get(column, 0) for column in names], dtype=float)

    def compute_objective(weights: Array) -> tuple[float, Array]:
        value, gradient = SHRINKAGE * (weights - prior) @ (weights - prior), 2 * SHRINKAGE * (weights - prior)
        for sample in samples:
            sample_loss, sample_gradient = compute_loss(sample, weights)
            value, gradient = value + sample.weight * sample_loss, gradient + sample.weight * sample_gradient
        return value, gradient

    bounds = [_get_bounds(name) for name in names]
    return np.asarray(
        minimize(compute_objective, prior, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 60}).x
    )


def _get_bounds(feature: str) -> tuple[int | None, int | None]:
    if feature in NEGATIVE_FEATURES:
        return None, 0
    return (None, None) if feature in UNCONSTRAINED_FEATURES else (0, None)


def evaluate_cases(bank: InMemoryBank, cases: list[suites.Json]) -> Iterator[tuple[str, bool]]:
    for case in (case for case in cases if "sources" not in case):
        note = bank.recall_note(ParsedQuery(task=case["task"])).note
        actual_writes = note and sorted({step.tool or "" for step in note.workflow} & set(case.get("among", [])))
        yield case["set"], actual_writes == case.get("writes")


def _load_mixed_cases(suite: Path, all_suites: list[Path]) -> list[suites.Json]:
    """The cases of `suite` plus non-dialogue cases of other suites, since a bank may hold both kinds."""
    out_of_domain = [
        case for other in all_suites if other != suite for case in suites.load_cases(other) if "sources" in case
    ]
    return suites.load_cases(suite) + random.Random(suite.name).sample(
        out_of_domain, min(OUT_OF_DOMAIN_TASK_COUNT, len(out_of_domain))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", type=Path)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    banks = {
        suite: InMemoryBank(
            get_encoder(),
            [entry for run in suites.load_successful_runs(suite) for entry in index_run(get_encoder(), run)],
        )
        for suite in options.suites
    }
    samples = {
        suite: list(build_samples(bank, _load_mixed_cases(suite, options.suites))) for suite, bank in banks.items()
    }
    results = defaultdict(list)
    for suite, bank in banks.items():
        dialogue_scoring.WEIGHTS = fit_weights(
            [sample for other in samples if other != suite for sample in samples[other]]
        )
        for name, is_correct in evaluate_cases(bank, suites.load_cases(suite)):
            results[f"{suite.parent.name}/{name}"].append(is_correct)
    print(
        "Suites left out",
        *(f"  {name}: {sum(outcomes)} of {len(outcomes)}" for name, outcomes in results.items()),
        sep="\n",
    )
    if options.write:
        save_weights(
            "dialogue",
            FEATURE_NAMES,
            *fit_weights([sample for suite_samples in samples.values() for sample in suite_samples]),
        )


if __name__ == "__main__":
    main()

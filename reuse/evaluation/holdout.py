"""Cross-validates Trodden and two baselines, with folds split by task. Does not access the database."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from memory.embeddings.encoder import Encoder
from reuse.evaluation.in_memory_bank import InMemoryBank, index_run
from reuse.evaluation.metrics import MethodOutput, ReferenceRun, StepSets
from reuse.evaluation.report import MethodMetrics
from reuse.feedback.task_hash import hash_task
from reuse.notes.token_budget import estimate_tokens
from reuse.schemas import ParsedQuery
from trajectories.run import Run

FOLD_COUNT = 5
MAX_TASKS = 400


class HoldoutEvaluation:
    """Cross-validation over `runs`, whose ids must be unique."""

    def __init__(self, encoder: Encoder, runs: Sequence[Run]) -> None:
        self.encoder = encoder
        self.indexed_procedures = {run.id: procedures for run in runs if (procedures := index_run(encoder, run))}
        self.reference_runs = {
            run_id: ReferenceRun(procedures[0].run, [indexed.run_procedure.procedure for indexed in procedures])
            for run_id, procedures in self.indexed_procedures.items()
        }
        self.task_hashes = {run_id: hash_task(reference.run.task) for run_id, reference in self.reference_runs.items()}
        self.task_vectors = {
            run_id: encoder.encode(reference.task).sentence for run_id, reference in self.reference_runs.items()
        }
        # One run per task and scope, so that a frequently repeated task counts once.
        by_task = {
            (self.task_hashes[run_id], reference.run.scope): reference
            for run_id, reference in self.reference_runs.items()
        }
        self.held_out = [by_task[key] for key in sorted(by_task)[:MAX_TASKS]]

    def compute_metrics(self) -> dict[str, MethodMetrics]:
        metrics: dict[str, MethodMetrics] = defaultdict(MethodMetrics)
        token_counts = defaultdict(list)
        for held_out, expected, outputs in self.iter_cases():
            for method, output in outputs.items():
                _update_metrics(metrics[method], held_out, expected, output)
                if output:
                    token_counts[method].append(estimate_tokens(output.text))
        for method, counts in token_counts.items():
            metrics[method].median_tokens = statistics.median_low(counts)
        return dict(metrics)

    def iter_cases(self) -> Iterator[tuple[ReferenceRun, StepSets | None, dict[str, MethodOutput | None]]]:
        """Yield each held-out run, its steps that are learnable from the other folds, and each method's output."""
        for fold in range(FOLD_COUNT):
            training_runs = [
                entry for run_id, entry in self.reference_runs.items() if self.task_hashes[run_id] % FOLD_COUNT != fold
            ]
            bank = InMemoryBank(
                self.encoder, [indexed for entry in training_runs for indexed in self.indexed_procedures[entry.run.id]]
            )
            training_steps = {
                (entry.run.scope, StepSets.from_procedures([procedure]))
                for entry in training_runs
                for procedure in entry.procedures
            }
            for held_out in self.held_out:
                if self.task_hashes[held_out.run.id] % FOLD_COUNT == fold:
                    scopes = ("", held_out.run.scope)
                    nearest = self._find_nearest_run(
                        held_out, [entry for entry in training_runs if entry.run.scope in scopes]
                    )
                    outputs = {
                        "trodden": self._run_trodden(bank, held_out),
                        "whole_trajectory": _build_transcript_baseline(nearest) if nearest else None,
                        "summary": _build_summary_baseline(nearest) if nearest else None,
                    }
                    yield (
                        held_out,
                        _find_expected_steps(held_out, [entry for scope, entry in training_steps if scope in scopes]),
                        outputs,
                    )

    def _find_nearest_run(self, held_out: ReferenceRun, training_runs: list[ReferenceRun]) -> ReferenceRun | None:
        query = self.task_vectors[held_out.run.id]
        return max(
            training_runs, key=lambda reference: float(self.task_vectors[reference.run.id] @ query), default=None
        )

    def _run_trodden(self, bank: InMemoryBank, held_out: ReferenceRun) -> MethodOutput | None:
        tools = frozenset(tool.name for tool in held_out.run.tools) or None
        result = bank.recall_note(
            ParsedQuery(task=held_out.task, observation=held_out.run.observation, tools=tools), held_out.run.scope
        )
        if not result.note:
            return None
        hits = [source.hit for source in result.sources]
        return MethodOutput(
            result.note.text,
            [(step.tool, step.args) for step in result.note.workflow if step.tool],
            StepSets.from_procedures(bank.load_compiled(hit).procedure for hit in hits),
            [self.reference_runs[indexed.run.id] for hit in hits for indexed in bank.get_sample(hit.memory)],
        )


def _find_expected_steps(held_out: ReferenceRun, training_steps: list[StepSets]) -> StepSets | None:
    learnable = [
        procedure
        for procedure in held_out.procedures
        if any(steps.is_consistent_with(StepSets.from_procedures([procedure])) for steps in training_steps)
    ]
    return StepSets.from_procedures(learnable) if learnable else None


def _build_transcript_baseline(source: ReferenceRun) -> MethodOutput:
    return MethodOutput(source.transcript, source.calls, StepSets.from_procedures(source.procedures), [source])


def _build_summary_baseline(source: ReferenceRun) -> MethodOutput:
    """Build a task-independent summary of `source`: step and parameter names, without values."""
    steps = (step for procedure in source.procedures for step in procedure.steps if step.tool)
    lines = (f"{step.tool}({', '.join(step.args)}) {step.name if step.name != step.tool else ''}" for step in steps)
    return MethodOutput(
        "\n".join(line for line, _ in groupby(lines)), [], StepSets.from_procedures(source.procedures), [source]
    )


def _update_metrics(
    metrics: MethodMetrics, held_out: ReferenceRun, expected: StepSets | None, output: MethodOutput | None
) -> None:
    accepted = [expected, StepSets.from_procedures(held_out.procedures)] if expected else []
    is_correct = output is not None and any(map(output.step_sets.is_consistent_with, accepted))
    if expected:
        metrics.right_procedure.add_case(is_correct)
        metrics.wrong_procedure.add_case(output is not None and not is_correct)
    else:
        metrics.declined.add_case(output is None)
    if output:
        metrics.leaked.add_case(bool(held_out.find_leaks(output)))
        for binding in held_out.classify_bindings(output) if is_correct else []:
            metrics.rebound.add_case(binding == "rebound")
            metrics.misbound.add_case(binding == "misbound")

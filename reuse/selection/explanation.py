"""For the playground: explains each candidate's result, and finds the stale values in a source run."""

from collections.abc import Sequence
from typing import NamedTuple

from memory.distil.procedure_builder import extract_scalars
from memory.embeddings.representation import SearchHit
from reuse.notes import note_pipeline
from reuse.schemas import Answer
from reuse.selection.selector import MIN_SCORE, Candidate, describe_reason
from trajectories.run import Call, Step

_MAX_EXPLANATIONS = 8


class CandidateExplanation(NamedTuple):
    hit: SearchHit
    score: float
    is_selected: bool
    explanation: str


def explain_candidates(context: note_pipeline.RecallContext, answer: Answer) -> list[CandidateExplanation]:
    """Return one explanation per memory: the selected ones first, then by descending score."""
    selection, served = context.selection, {source.memory for source in answer.sources}
    best: dict[str, Candidate] = {}
    for candidate in [*selection.selected, *selection.candidates]:
        best.setdefault(candidate.hit.memory, candidate)
    return [
        CandidateExplanation(
            candidate.hit,
            candidate.score,
            memory in served,
            _explain_candidate(candidate, context, answer, memory in served),
        )
        for memory, candidate in list(best.items())[: max(_MAX_EXPLANATIONS, len(selection.selected))]
    ]


def _explain_candidate(
    candidate: Candidate, context: note_pipeline.RecallContext, answer: Answer, is_served: bool
) -> str:
    if is_served:
        matched_text = context.parsed_query.task[candidate.start : candidate.end].strip()
        return (
            "The best fit."
            if matched_text == context.parsed_query.task.strip()
            else f"The best fit for “{matched_text[:120]}”."
        )
    if any(selected is candidate for selected in context.selection.selected):
        return answer.detail or "The writer left it out."
    if candidate.veto:
        return describe_reason(candidate.veto, subject="it")
    if candidate.score < MIN_SCORE:
        return f"Not alike enough: a memory needs {MIN_SCORE:.0%}."
    return "Another memory fits better." if answer.note else answer.detail


def find_stale_values(context: note_pipeline.RecallContext, text: str, steps: Sequence[Step]) -> list[str]:
    """Return the normalized values in a source run's `steps` and `text` that are stale for the current task."""
    detector = note_pipeline.build_leak_detector(context, context.selection.selected)
    arguments = [
        value for step in steps if isinstance(step, Call) for value in extract_scalars(list(step.args.values()))
    ]
    return sorted({*detector.find_in_text(text), *detector.find_in_arguments(arguments)})

"""The paper's method: an LLM selects a run and writes the note."""

import logging
from uuid import UUID

from memory.embeddings.representation import SearchHit
from memory.models import OldValues
from reuse.leaks.llm_output import has_leaks
from reuse.notes import token_budget
from reuse.notes.llm import prompts
from reuse.notes.llm.prompts import Choice
from reuse.notes.llm.validation import Draft, DraftValidator
from reuse.notes.note_pipeline import NoteWriter, RecallContext, WriterResult, build_leak_detector
from reuse.selection.selector import Candidate
from trajectories import llm_client
from trajectories.analysis.call_classifier import classify_calls
from trajectories.llm_client import LLMError
from trajectories.models import Trajectory

logger = logging.getLogger(__name__)

_SHORTLIST_SIZE = 5


def get_writers() -> list[NoteWriter]:
    """Return the LLM writer if an endpoint is configured, otherwise []."""
    return [write_llm_note] if llm_client.is_configured() else []


def write_llm_note(context: RecallContext) -> WriterResult | None:
    if not prompts.fits_prompt(context.parsed_query) or not (shortlist := _build_shortlist(context)):
        return None
    try:
        selected = _select_candidate(context, shortlist)
        return _generate_note(context, selected) if selected else WriterResult("unlike", writer="llm")
    except LLMError as error:
        logger.warning("Recall %s falls back to the compiled writer. %s", context.recall_id, error)
        return None


def _build_shortlist(context: RecallContext) -> list[Candidate]:
    best: dict[str, Candidate] = {}
    for candidate in context.selection.candidates:
        if candidate.veto != "tools":
            best.setdefault(candidate.hit.memory, candidate)
    # The selector checks corrections only for the candidates that it selected.
    selected_memories = {selected.hit.memory for selected in context.selection.selected}
    nearest = list(best.values())[:_SHORTLIST_SIZE]
    return [
        entry
        for entry in nearest
        if entry.hit.memory in selected_memories or not context.load_compiled(entry.hit).not_for
    ]


def _select_candidate(context: RecallContext, shortlist: list[Candidate]) -> Candidate | None:
    procedures = [context.load_compiled(candidate.hit).procedure for candidate in shortlist]
    number = llm_client.request_completion(
        prompts.SELECTION_PROMPT, prompts.build_selection_input(context.parsed_query, procedures), Choice
    ).candidate
    if number is not None and not 1 <= number <= len(shortlist):
        raise LLMError(f"The LLM selected candidate {number}, outside the range 1 to {len(shortlist)}.")
    return shortlist[number - 1] if number else None


def _generate_note(context: RecallContext, candidate: Candidate) -> WriterResult:
    source, procedure = _load_source_trajectory(candidate.hit), context.load_compiled(candidate.hit).procedure
    excerpt = prompts.build_excerpt(source.run)
    write_steps = {step_number for step_number, kind in classify_calls(source.run).items() if kind == "effect"}
    if not write_steps <= {step["step"] for step in excerpt["steps"]}:
        raise LLMError("The source run has a write among the steps that do not fit in the prompt.")
    draft = llm_client.request_completion(
        prompts.WRITING_PROMPT, prompts.build_writing_input(context.parsed_query, excerpt), Draft
    )
    note = DraftValidator(source.run, source.external_id, procedure, context.parsed_query).build_note(
        draft, context.recall_id
    )
    digests = OldValues.objects.filter(trajectory=source).values_list("digests", flat=True).first()
    if digests is None or has_leaks(note, build_leak_detector(context, [candidate]), source.run, excerpt, set(digests)):
        raise LLMError("The LLM's note contains a source run value, or the source run was retracted concurrently.")
    return WriterResult(
        "matched", token_budget.add_hints(note, context.hints, context.parsed_query.max_tokens), [candidate], "llm"
    )


def _load_source_trajectory(hit: SearchHit) -> Trajectory:
    # Filter by memory, because `external_id` is unique only within a bank.
    runs = Trajectory.objects.with_payload().filter(contributions__memory=UUID(hit.memory))
    if source := runs.filter(external_id=hit.indexed_request.procedure_features.trajectory).first():
        return source
    raise LLMError(f"The source run of memory {hit.memory} was retracted concurrently.")

"""Selects memories for a query and writes a note, or returns the reason for none. Does not access the database."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from memory.consolidation.merge import CompiledMemory
from memory.embeddings.encoder import Encoder
from memory.embeddings.representation import SearchHit
from reuse.leaks.detector import LeakDetector
from reuse.notes import run_state, token_budget
from reuse.notes.composition import SelectedMemory, compose_plan
from reuse.notes.uncovered_parts import deduplicate_parts, find_uncovered_parts
from reuse.schemas import Line, Note, ParsedQuery
from reuse.selection.selector import Candidate, MemorySelector, SearchFunction, Selection
from trajectories.analysis.language.clauses import ParsedText, parse_text
from trajectories.redaction import MARKER

_MAX_RELATED_MEMORIES = 6


class RecallContext(NamedTuple):
    """The input of a note writer."""

    recall_id: str
    parsed_query: ParsedQuery
    request: ParsedText
    selection: Selection
    load_compiled: Callable[[SearchHit], CompiledMemory]
    hints: Sequence[Line] = ()


class WriterResult(NamedTuple):
    """A note and its source candidates, or no note and a `reason` that is a key of `selector.REASONS`."""

    reason: str
    note: Note | None = None
    sources: Sequence[Candidate] = ()
    writer: str | None = None


class NoteWriter(Protocol):
    def __call__(self, context: RecallContext) -> WriterResult | None:
        """Return None to delegate to the next writer."""


def build_context(
    recall_id: str,
    parsed_query: ParsedQuery,
    encoder: Encoder,
    search: SearchFunction,
    load_compiled: Callable[[SearchHit], CompiledMemory],
) -> RecallContext:
    request = parse_text(parsed_query.task)
    selector = MemorySelector(encoder, search, request, parsed_query)
    selection = selector.select_memories()
    # Corrections are available only once a memory is loaded, which happens after it is selected.
    while corrected := {
        candidate.hit.memory
        for candidate in selection.selected
        if selector.matches_any_task(candidate, load_compiled(candidate.hit).not_for)
    }:
        selection = selector.select_memories(excluded=corrected)
    return RecallContext(recall_id, parsed_query, request, selection, load_compiled)


def write_note(context: RecallContext, writers: Sequence[NoteWriter] = ()) -> WriterResult:
    """Return the first leak-free result of `writers`, falling back to the compiled writer."""
    for writer in writers:
        result = writer(context)
        if result is None:
            continue
        if not result.note or not _is_unsafe(result.note, build_leak_detector(context, result.sources)):
            return result
    result = write_compiled_note(context)
    if result.note and (detector := build_leak_detector(context, result.sources)).find_in_note(result.note):
        # Usually a fixed label that contains a source value. Masking it leaves the note usable.
        note = detector.mask_leaks(result.note)
        return WriterResult("leak") if detector.find_in_note(note) else result._replace(note=note)
    return result


def _is_unsafe(note: Note, detector: LeakDetector) -> bool:
    return bool(detector.find_in_note(note)) or any(MARKER.search(str(step.args)) for step in note.workflow)


def write_compiled_note(context: RecallContext) -> WriterResult:
    parsed_query, selection = context.parsed_query, context.selection
    if not selection.selected:
        return WriterResult(selection.reason)
    selected = [SelectedMemory(candidate, context.load_compiled(candidate.hit)) for candidate in selection.selected]
    plan = compose_plan(
        context.request,
        selected,
        _load_related_memories(context) if any(memory.compiled.variants for memory in selected) else [],
        parsed_query.tools,
    )
    if not plan.steps and plan.excluded_steps:
        return WriterResult("negated")
    parts = [*plan.uncovered, *selection.uncovered, *find_uncovered_parts(context.request, selection.selected, plan)]
    plan.uncovered, plan.hints = deduplicate_parts(parts), list(context.hints)
    if parsed_query.observation and not run_state.apply_observation(plan, parsed_query.observation):
        return WriterResult("condition")
    if parsed_query.previous_steps:
        run_state.skip_completed_steps(plan, parsed_query.previous_steps)
    run_state.unbind_secrets(plan)
    if not plan.steps:
        return WriterResult("done")
    note = token_budget.build_note_within_budget(plan, parsed_query.task, context.recall_id, parsed_query.max_tokens)
    return WriterResult("matched", note, selection.selected, "compiled") if note else WriterResult("budget")


def _load_related_memories(context: RecallContext) -> list[CompiledMemory]:
    dialogue_hits = {
        candidate.hit.memory: candidate.hit
        for candidate in context.selection.candidates
        if candidate.hit.indexed_request.procedure_features.is_dialogue
    }
    return [
        context.load_compiled(hit)
        for hit in sorted(dialogue_hits.values(), key=lambda hit: -hit.runs)[:_MAX_RELATED_MEMORIES]
    ]


def build_leak_detector(context: RecallContext, sources: Sequence[Candidate]) -> LeakDetector:
    memories = [context.load_compiled(source.hit) for source in sources]
    return LeakDetector.from_request(context.parsed_query, memories, context.hints)

"""Builds task-independent notes with unbound slots, for curators."""

from msgspec.structs import replace

from memory.consolidation.approval import get_whole_procedures
from memory.consolidation.merge import CompiledMemory, RunProcedure, merge_procedures
from memory.distil import distil_run
from memory.procedure import Origin
from reuse.leaks.detector import LeakDetector
from reuse.notes.builder import NoteBuilder
from reuse.notes.plan import NotePlan
from reuse.notes.rendering import render_note
from reuse.schemas import Note
from trajectories.run import Run


def build_preview_note(compiled: CompiledMemory, run_count: int) -> Note:
    """Return a note with one workflow entry per procedure step, and with leaks masked."""
    return LeakDetector.from_memory(compiled).mask_leaks(build_unbound_note(compiled, run_count))


def build_unbound_note(compiled: CompiledMemory, run_count: int) -> Note:
    """The caller must check the result for leaks."""
    procedure = compiled.procedure
    step_ids = {step.id for step in procedure.steps}
    slots = [
        replace(slot, origin=Origin("user"))
        if slot.origin.kind == "step" and slot.origin.step not in step_ids
        else slot
        for slot in procedure.slots
    ]
    plan = NotePlan(
        titles=[procedure.title],
        run_count=run_count,
        steps=procedure.steps,
        slots={slot.name: slot for slot in slots},
        values={slot.name: slot.constant for slot in slots if slot.constant is not None},
        conditions=procedure.conditions,
        verification=procedure.verification,
        pitfalls=procedure.pitfalls,
    )
    return render_note(NoteBuilder(plan, "").build_note(recall_id=""))


def build_run_previews(run: Run, limit: int) -> tuple[list[Note], int]:
    """Return preview notes for the first `limit` procedures of `run`, and its total procedure count."""
    distilled = distil_run(run)
    procedures = get_whole_procedures(distilled)
    run_procedures = [
        RunProcedure(run.id, procedure, sorted(distilled.used_values), distilled.correlation_keys)
        for procedure in procedures[:limit]
    ]
    return [
        build_preview_note(merge_procedures([run_procedure]), run_count=1) for run_procedure in run_procedures
    ], len(procedures)

"""Replaces the run ids in a recall's answer with opaque references."""

from collections.abc import Collection, Sequence
from functools import cache, partial

from msgspec.structs import replace

from reuse.schemas import Answer, Binding, Line, Note, NoteStep
from trajectories.run_references import compute_run_reference

# Every list of a note whose items have `evidence`.
_CITING_FIELDS = ("workflow", "bindings", "conditions", "verification", "pitfalls", "hints")


def mask_run_ids(answer: Answer, bank_id: int, readable_ids: Collection[str]) -> Answer:
    """`readable_ids` stay in `sources`. Evidence is masked for every key, because a caller passes the note on."""
    get_reference = cache(partial(compute_run_reference, bank_id))

    def mask_items[T: (NoteStep, Binding, Line)](items: Sequence[T]) -> list[T]:
        return [
            replace(
                item, evidence=[replace(entry, trajectory=get_reference(entry.trajectory)) for entry in item.evidence]
            )
            for item in items
        ]

    def mask_note(note: Note) -> Note:
        return replace(note, **{name: mask_items(getattr(note, name)) for name in _CITING_FIELDS})

    sources = [
        replace(
            source,
            trajectory=source.trajectory if source.trajectory in readable_ids else get_reference(source.trajectory),
            reference=get_reference(source.trajectory),
        )
        for source in answer.sources
    ]
    note = mask_note(answer.note) if answer.note else None
    return replace(answer, note=note, sources=sources, hints=mask_items(answer.hints))

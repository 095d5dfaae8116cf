"""Splits a note into lines for parts/note.html. The displayed text is identical to the text that an agent receives."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from memory.procedure import Evidence
from reuse.notes.rendering import ListItem, build_sections, render_marker, render_note, render_opening
from reuse.schemas import Note, NoteStep


class NoteLine(NamedTuple):
    bullet: str
    text: str
    kind: Literal["lead", "heading", "item", "change", "text"]
    evidence: Evidence | None = None


def build_note_lines(note: Note) -> list[NoteLine]:
    if render_note(note).text != note.text:
        # Logged by another renderer version, or without the typed fields. Show the text that the agent received.
        return [NoteLine("", paragraph, "lead") for paragraph in note.text.split("\n\n")]
    lines = [NoteLine("", render_opening(note), "lead")]
    for section in build_sections(note):
        lines.append(NoteLine("", section.heading, "heading"))
        lines += [line for item in section.items for line in _iter_item_lines(item)]
    if marker := render_marker(note):
        lines.append(NoteLine("", marker, "lead"))
    return lines


def _iter_item_lines(item: ListItem) -> Iterator[NoteLine]:
    first_line, *code_lines = item.text.split("\n")
    is_write = isinstance(item.source, NoteStep) and item.source.changes
    evidence = item.source.evidence[0] if item.source and item.source.evidence else None
    yield NoteLine(item.bullet, first_line, "change" if is_write else "item", evidence)
    yield from (NoteLine("", line, "text") for line in code_lines)

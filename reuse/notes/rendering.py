"""Renders the text of a note from its typed fields. Writers, pages and exports all use this layout."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from reuse.notes.call_formatting import quote_value
from reuse.schemas import Line, Note, NoteStep
from trajectories.formats.marker import NOTE_OPENING_END, format_recall_marker


class ListItem(NamedTuple):
    bullet: str
    text: str
    source: NoteStep | Line | None = None


class NoteSection(NamedTuple):
    heading: str
    items: list[ListItem]


def render_note(note: Note) -> Note:
    """Return `note` with `text` rendered from its other fields."""
    paragraphs = [render_opening(note), render_body(note), render_marker(note)]
    return replace(note, text="\n\n".join(filter(None, paragraphs)))


def render_opening(note: Note) -> str:
    noun = "run" if note.run_count == 1 else "runs"
    return f"{note.title}. From {note.run_count:,} verified {noun}; {NOTE_OPENING_END}"


def render_body(note: Note) -> str:
    return "\n\n".join(
        "\n".join([section.heading, *(item.bullet + item.text for item in section.items)])
        for section in build_sections(note)
    )


def render_marker(note: Note) -> str:
    return format_recall_marker(note.recall_id) if note.recall_id else ""


def build_sections(note: Note) -> list[NoteSection]:
    """Return the non-empty sections of `note`, in order."""
    workflow_heading = "What is left" if note.in_progress else "Workflow"
    if note.shortened:
        workflow_heading += " (some steps are left out)"
    steps = [ListItem(f"{number}. ", step.text, step) for number, step in enumerate(note.workflow, 1)]
    sections = [
        NoteSection(workflow_heading, steps),
        NoteSection("Left out, as the task says", _build_bullet_list(note.excluded)),
        NoteSection("Bindings to obtain", _build_bullet_list(note.binding_instructions)),
        NoteSection("Applies when (otherwise stop following this note)", _build_bullet_list(note.conditions)),
        NoteSection("Verify", _build_bullet_list(note.verification)),
        NoteSection("Pitfalls", _build_bullet_list(note.pitfalls)),
        NoteSection("Rules", _build_bullet_list(line for line in note.hints if line.rule)),
        NoteSection("Good to know", _build_bullet_list(line for line in note.hints if not line.rule)),
        NoteSection("Not covered by this note", _build_bullet_list(map(quote_value, note.uncovered))),
    ]
    return [section for section in sections if section.items]


def _build_bullet_list(entries: Iterable[Line | str]) -> list[ListItem]:
    """Deduplicate by text, because one condition may guard two steps."""
    items = (
        ListItem("- ", entry) if isinstance(entry, str) else ListItem("- ", entry.text, entry) for entry in entries
    )
    return list({item.text: item for item in items}.values())

"""Detects and removes Trodden's notes in a trace, by their opening line and recall marker."""

import re

NOTE_OPENING_END = "your own instructions come first."
_MARKER = re.compile(r"\[trodden:([0-9a-z]{16,32})\]")
_TRODDEN_TOOL = re.compile(r"(?:mcp_+)?trodden[_./]+(?:recall|check|report)")


def is_trodden_tool(name: str) -> bool:
    """True for Trodden's own tools, whose calls are not steps of the task."""
    return bool(_TRODDEN_TOOL.fullmatch(name))


def format_recall_marker(recall_id: str) -> str:
    """Return the last line of a note."""
    return f"[trodden:{recall_id}]"


def find_recall_id(text: str) -> str:
    match = _MARKER.search(text)
    return match[1] if match else ""


def strip_notes(text: str) -> str:
    segments, start = [], 0
    for match in _MARKER.finditer(text):
        preceding_text = text[start : match.start()]
        opening_index = preceding_text.rfind(NOTE_OPENING_END)
        if opening_index >= 0:
            note_start = preceding_text.rfind("\n", 0, opening_index) + 1
            preceding_text = preceding_text[:note_start]
        segments.append(preceding_text)
        start = match.end()
    return ("".join(segments) + text[start:]).strip() if segments else text

"""Removes injected context, hidden reasoning, inline media and Trodden's notes from message text."""

import re
from collections.abc import Iterator

from trajectories.formats.marker import find_recall_id, strip_notes
from trajectories.formats.values import decode_embedded_json

_INJECTED = re.compile(
    r"<(system[-_]reminder|environment_context|environment_details|user_instructions|ide_[a-z_]{1,30}"
    r"|user-prompt-submit-hook|session-start-hook|local-command-(?:caveat|stdout|stderr)|task-notification"
    r"|turn_aborted|subagent_notification|permissions instructions)>"
)
_REMINDER = re.compile(r"<(system-reminder)>")
_REASONING = re.compile(r"<(think|thinking|reasoning|scratchpad)>")
_INLINE_MEDIA = re.compile(r"data:(?:image|audio|video)/[\w.+-]{1,30};base64,[A-Za-z0-9+/=]{200,}")


def iter_elements(text: str, opening_tag: re.Pattern[str]) -> Iterator[tuple[re.Match[str], str, int]]:
    """Yield (opening tag match, body, end offset) for each closed element, in linear time.

    Group 1 of `opening_tag` must be the tag name.
    """
    position, missing_closing_tags = 0, set()
    while match := opening_tag.search(text, position):
        closing_tag = f"</{match[1]}>"
        end = -1 if closing_tag in missing_closing_tags else text.find(closing_tag, match.end())
        if end < 0:
            missing_closing_tags.add(closing_tag)
            position = match.end()
        else:
            position = end + len(closing_tag)
            yield match, text[match.end() : end], position


def get_element_text(text: str, tag: str) -> str:
    return text.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0].strip()


def _strip_elements(text: str, opening_tag: re.Pattern[str]) -> str:
    segments, start = [], 0
    for match, _, end in iter_elements(text, opening_tag):
        segments.append(text[start : match.start()])
        start = end
    text = ("".join(segments) + text[start:]).strip("\n") if segments else text
    return _INLINE_MEDIA.sub("[media]", text)


def clean_user_text(text: str) -> str:
    return strip_notes(_strip_elements(text, _INJECTED)).strip()


def clean_assistant_text(text: str) -> str:
    return strip_notes(_strip_elements(text, _REASONING)).strip()


def clean_tool_text(text: str) -> str:
    # A recall's JSON response repeats the note in its other fields, so all of it is dropped.
    if find_recall_id(text):
        response = decode_embedded_json(text)
        if isinstance(response, dict) and {"note", "sources"} <= response.keys():
            return ""
    return strip_notes(_strip_elements(text, _REMINDER))

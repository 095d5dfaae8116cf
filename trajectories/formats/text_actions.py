"""Converts actions in assistant text to tool calls if the next turn is their result, not a reply from the user."""

import re

from trajectories.formats.action_syntax import ParsedActions, parse_text_actions
from trajectories.formats.cleaning import clean_assistant_text
from trajectories.formats.error_detection import is_error_result
from trajectories.formats.events import Event, MessageEvent, ToolCallEvent, ToolResultEvent

_OBSERVATION = re.compile(
    r"\s*(?:<(?:returncode|output|observation|result|stdout|tool_response|tool_result|function_results?)\b"
    r"|\[?(?:observation(?: \d+)?|(?:api |code |command |execution |tool |terminal )?(?:output|result)s?|stdout"
    r"|execution logs|exit[ _]?code)(?: of \S{1,80})?[:\]])",
    re.IGNORECASE,
)
_PROTOCOL = re.compile(r"\b(?:execut|observation|interpreter|REPL\b)", re.IGNORECASE)
_PROSE = re.compile(
    r"(?:thanks?|thx|ok(?:ay)?|great|perfect|nice|cool|yes|no(?=[,.!]|$))\b"
    r"|(?:[a-z'’]+,? ){0,8}(?:i|i'm|you|it|me|my|we|that|this|please|what|why|how|now|also|instead)\b",
    re.IGNORECASE,
)


def convert_text_actions(events: list[Event]) -> list[Event]:
    has_native_calls = any(isinstance(event, ToolCallEvent) for event in events)
    turns = _find_action_turns(events, has_native_calls)
    if not turns or not (has_native_calls or _uses_text_actions(events, turns)):
        return events
    replies = {index: _get_text(events[index + 1]) for index in turns if index + 1 < len(events)}
    # If the harness labels its results, an unlabelled reply in prose is from the user.
    if any(map(_OBSERVATION.match, replies.values())):
        user_reply_indexes = {
            index for index, reply in replies.items() if not _OBSERVATION.match(reply) and _is_user_prose(reply)
        }
        turns = {
            index: actions for index, actions in turns.items() if actions.explicit or index not in user_reply_indexes
        }
    converted: list[Event] = []
    for index, event in enumerate(events):
        if actions := turns.get(index):
            converted += [
                MessageEvent("assistant", actions.prose),
                MessageEvent("system", _get_text(event)),
                *actions.calls,
            ]
        elif (previous_actions := turns.get(index - 1)) and isinstance(event, MessageEvent):
            converted += _split_results(event.text, len(previous_actions.calls))
        else:
            converted.append(event)
    return converted


def _get_text(event: Event) -> str:
    return "" if isinstance(event, ToolCallEvent) else event.text


def _find_action_turns(events: list[Event], has_native_calls: bool) -> dict[int, ParsedActions]:
    turns = {}
    for index, event in enumerate(events):
        if not (isinstance(event, MessageEvent) and event.role == "assistant"):
            continue
        reply = events[index + 1] if index + 1 < len(events) else None
        if isinstance(reply, ToolCallEvent) or (isinstance(reply, MessageEvent) and reply.role == "assistant"):
            continue
        # If the agent has native tool calls, a code block is an action only when a labelled result follows it.
        if has_native_calls and not (isinstance(reply, MessageEvent) and _OBSERVATION.match(reply.text)):
            continue
        if actions := parse_text_actions(clean_assistant_text(event.text)):
            turns[index] = actions
    return turns


def _uses_text_actions(events: list[Event], turns: dict[int, ParsedActions]) -> bool:
    replies = [events[index + 1] for index in turns if index + 1 < len(events)]
    if any(actions.explicit for actions in turns.values()):
        return True
    if any(isinstance(reply, ToolResultEvent) or _OBSERVATION.match(_get_text(reply)) for reply in replies):
        return True
    prompts = (
        event.text for event in events[: min(turns)] if isinstance(event, MessageEvent) and event.role == "system"
    )
    if any("```" in prompt and _PROTOCOL.search(prompt) for prompt in prompts):
        return True
    result_count = sum(1 for reply in replies if not _is_user_prose(_get_text(reply)))
    return result_count > len(replies) / 2


def _is_user_prose(reply: str) -> bool:
    reply = reply.strip()
    return not is_error_result(reply) and (reply.endswith("?") or bool(_PROSE.match(reply[:200])))


def _split_results(reply: str, call_count: int) -> list[ToolResultEvent]:
    """Split `reply` at <tool_response> tags. If there are not `call_count` of them, the last call gets all of it."""
    texts = [segment.partition("</tool_response>")[0].strip() for segment in reply.split("<tool_response>")[1:]]
    if len(texts) != call_count:
        texts = [""] * (call_count - 1) + [reply]
    return [ToolResultEvent(text) for text in texts]

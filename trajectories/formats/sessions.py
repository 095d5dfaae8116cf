"""Splits a coding agent's session into runs. A new request starts a run; a follow-up or correction does not.

Each decision depends only on earlier entries, so appending to a session does not move existing run boundaries.
"""

import re
from collections.abc import Iterator

from msgspec import Struct

from trajectories.formats.cleaning import clean_user_text
from trajectories.formats.events import Event, GapEvent, MessageEvent, ToolCallEvent
from trajectories.formats.transcript import build_steps, find_recall_id_in_events, get_initial_request
from trajectories.formats.values import compute_digest
from trajectories.run import Run

_NEW_TOPIC = re.compile(r"(?:new|next|another|different|separate) (?:task|topic|question|thing)|unrelated|separately")
_FILLER_PREFIX = re.compile(
    r"(?:(?:thanks|thank you|great|good|nice|perfect|cool|ok|okay|now|next|then|please|can you|could you|let's)"
    r"\b[\s,.!:]*)*"
)
_REACTION = re.compile(
    r"(?:yes|yep|yeah|y|no|nope|not|don't|do not|stop|wait|but|and|also|actually|instead|sorry|oops|hmm+|still|again"
    r"|why|continue|proceed|go|do|try|retry"
    r"|undo|revert|keep|use|only|just|option|more|same|wrong|looks|lgtm|i meant|i said"
    r"|you|we|there|\d+)\b"
)
_REFERENCE = re.compile(
    r"(?:\S+ ){0,3}(?:it|that|this|these|those|them|they)\b(?! (?:repo|project|codebase|app))"
    r"|.*\b(?:instead|still|again|too|as well|above|you (?:just|forgot|missed|broke)|your|same|didn't|did not)\b"
)
_COMMAND = re.compile(
    r"/\w|(?:add|build|bump|change|check|clean|configure|convert|create|debug|delete|deploy|document|explain|find|fix"
    r"|generate|implement|install|investigate|list|make|migrate|move|refactor|remove|rename|replace|review|run|search"
    r"|set|show|summari[sz]e|test|update|upgrade|write)\b"
)
_WORD = re.compile(r"[^\W_]{4,}")
_STOP_WORD = re.compile("about|does|from|have|into|need|should|that|them|then|there|this|want|what|when|with|would")
_MIN_WORD_OVERLAP = 0.4


class UserRequest(Struct):
    """A prompt that the user submitted."""

    text: str
    id: str
    # Whether the prompt continues the previous task. None if the log does not record this.
    is_follow_up: bool | None = None


def get_repository_name(location: str) -> str:
    """Return the repository name in `location`, a URL or directory. It is independent of the machine and agent."""
    path = location.replace("\\", "/").partition("/.claude/worktrees/")[0].rstrip("/")
    return re.split("[/:]", path)[-1].removesuffix(".git")


def _extract_stems(text: str) -> set[str]:
    return {word[:6] for word in _WORD.findall(text.lower()) if not _STOP_WORD.fullmatch(word)}


class _SessionTask:
    def __init__(self) -> None:
        self.request: UserRequest | None = None
        self.events: list[Event] = []
        self.stems: set[str] = set()
        self.is_damaged = False
        # The agent's last message, or None while its turn is in progress.
        self.last_reply: str | None = None

    def add_event(self, event: Event) -> None:
        self.events.append(event)
        self.is_damaged |= isinstance(event, GapEvent)
        if isinstance(event, ToolCallEvent) and not event.by_user:
            self.last_reply = None
        elif isinstance(event, MessageEvent) and event.role != "system":
            self.stems |= _extract_stems(event.text)
            self.last_reply = event.text if event.role == "assistant" else None

    def is_continued_by(self, request: UserRequest) -> bool:
        if self.request is None:
            return True
        if request.is_follow_up is not None:
            return request.is_follow_up
        text = clean_user_text(request.text).lower().replace("’", "'")
        filler = _FILLER_PREFIX.match(text[:200])
        first_sentence = re.split(r"[.!?]\s|\n", text[filler.end() if filler else 0 :][:300])[0]
        if _NEW_TOPIC.search(text[:40]):
            return False
        if self.last_reply is None or not first_sentence:
            return True
        if _REACTION.match(first_sentence) or _REFERENCE.match(first_sentence):
            return True
        if _COMMAND.match(first_sentence) and "?" not in self.last_reply[-300:]:
            return False
        stems = _extract_stems(text)
        return len(stems & self.stems) >= _MIN_WORD_OVERLAP * len(stems)


def _pop_trailing_context(events: list[Event]) -> list[Event]:
    """Remove and return the trailing system messages of `events`, which were injected for the next request."""
    context: list[Event] = []
    while events and isinstance(last_event := events[-1], MessageEvent) and last_event.role == "system":
        context.append(events.pop())
    return context[::-1]


def split_session(format: str, entries: list[Event | UserRequest], scope: str) -> Iterator[Run]:
    tasks = [_SessionTask()]
    for entry in entries:
        if not isinstance(entry, UserRequest):
            tasks[-1].add_event(entry)
        elif not clean_user_text(entry.text):
            tasks[-1].add_event(MessageEvent("system", entry.text))
        else:
            if not tasks[-1].is_continued_by(entry):
                tasks.append(_SessionTask())
                tasks[-1].events = _pop_trailing_context(tasks[-2].events)
            tasks[-1].request = tasks[-1].request or entry
            tasks[-1].add_event(MessageEvent("user", entry.text))
    for task in tasks:
        steps = build_steps(task.events, keep_unmatched_results=False)
        if task.request and len(steps) > 1:
            run_id = f"{format}-{compute_digest(task.request.id, task.request.text)}" if task.request.id else ""
            recall = find_recall_id_in_events(task.events)
            yield Run(
                format=format,
                id=run_id,
                task=get_initial_request(steps),
                steps=steps,
                scope=scope,
                recall=recall,
                has_derived_id=True,
                # The unreadable line may have been the only one with the scope.
                is_damaged=task.is_damaged or (tasks[0].is_damaged and not scope),
            )

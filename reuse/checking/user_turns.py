"""What the user requested and agreed to, turn by turn."""

from collections.abc import Sequence
from functools import cached_property

from trajectories.analysis.language.clauses import ParsedText, parse_text
from trajectories.analysis.language.lexicon import NEGATIONS
from trajectories.analysis.language.words import FUNCTION_WORDS, make_word_set, normalize_text, split_words
from trajectories.formats.marker import strip_notes
from trajectories.run import Message, Step

_CONSENT_WORDS = make_word_set("yes yeah yep sure confirm confirmed proceed go ahead correct right okay ok")
_REVISION_WORDS = NEGATIONS | make_word_set("no nope instead actually rather wait sorry nevermind forget")
_MAX_TOTAL_LENGTH = 200_000


class UserTurn:
    def __init__(self, text: str, index: int, previous_message: str) -> None:
        """`index` is the position in the run's steps, or -1 for the task. `previous_message` is the assistant's."""
        self.text, self.index = strip_notes(text), index
        self.previous_message = previous_message

    @cached_property
    def parsed(self) -> ParsedText:
        return parse_text(self.text)

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(split_words(self.text))

    @property
    def may_revise(self) -> bool:
        """Whether it has a negation or a correction, and so may withdraw an earlier request."""
        return not _REVISION_WORDS.isdisjoint(self.words)

    @property
    def accepted_proposal(self) -> str:
        """The assistant's message that it consents to, or ""."""
        return "" if self.may_revise or _CONSENT_WORDS.isdisjoint(self.words) else self.previous_message

    @property
    def is_acknowledgement(self) -> bool:
        """Whether it adds nothing to the request, like "yes, go ahead" or "thanks"."""
        return not self.may_revise and self.words <= _CONSENT_WORDS | FUNCTION_WORDS - {"other"}


def list_user_turns(task: str, steps: Sequence[Step]) -> list[UserTurn]:
    """Return the user messages, preceded by what `task` has besides them.

    Return [] past `_MAX_TOTAL_LENGTH`, since a part of the conversation does not show what the user asked for.
    """
    turns, previous_message = [], ""
    for index, step in enumerate(steps):
        if isinstance(step, Message):
            if step.role == "user":
                turns.append(UserTurn(step.text, index, previous_message))
            previous_message = step.text if step.role == "assistant" else ""
    if sum(len(turn.text) + len(turn.previous_message) for turn in turns) > _MAX_TOTAL_LENGTH:
        return []
    lines = {normalize_text(line).strip() for turn in turns for line in turn.text.splitlines()}
    remainder = "\n".join(line for line in task.splitlines() if normalize_text(line).strip() not in lines)
    return [UserTurn(remainder, -1, ""), *turns] if remainder.strip() else turns

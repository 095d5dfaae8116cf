"""The labels of origin kinds, for pages and notes. Kind "step" has none: the step itself is named instead."""

from typing import NamedTuple

from memory.procedure import OriginKind


class OriginLabel(NamedTuple):
    # Shown to users on pages.
    name: str
    # Shown to agents in notes.
    instruction: str
    # Used when the note's writer appends its own advice.
    short_instruction: str


ORIGIN_LABELS: dict[OriginKind, OriginLabel] = {
    "task": OriginLabel("the task", "from the task", "from the task"),
    "user": OriginLabel("the user", "from the user; ask if they have not said", "from the user"),
    "observation": OriginLabel("the first observation", "from what you see at the start", "from the observation"),
    "computed": OriginLabel("worked out", "work it out for this task", "work it out"),
    "agent": OriginLabel("the agent’s choice", "choose it for this task", "choose it"),
}

"""Response types of the HTTP API. Unknown fields from a newer server are ignored."""

from typing import Any

from msgspec import Struct, field


class WorkflowStep(Struct):
    """`tool` is None for a step such as asking the user. An argument may contain a `{{name}}` placeholder."""

    tool: str | None
    args: dict[str, Any]
    text: str = ""


class BindingOrigin(Struct):
    kind: str
    tool: str | None = None
    path: str | None = None


class NoteBinding(Struct):
    name: str
    value: Any
    origin: BindingOrigin = field(name="from")


class TextItem(Struct):
    text: str


class Note(Struct):
    text: str
    workflow: list[WorkflowStep] = []
    bindings: list[NoteBinding] = []
    conditions: list[TextItem] = []
    verification: list[TextItem] = []
    pitfalls: list[TextItem] = []


class RecallSource(Struct):
    """`trajectory` is the run's id if the key may read the run, and otherwise an opaque reference."""

    memory: str
    trajectory: str
    score: float


class Recall(Struct):
    """`reason` is "matched", or why there is no note. `id` is empty when the server recorded no recall."""

    id: str
    reason: str
    detail: str = ""
    note: Note | None = None
    sources: list[RecallSource] = []
    hints: list[TextItem] = []

    @property
    def marker(self) -> str:
        """The string that links a transcript containing it to this recall."""
        return f"[trodden:{self.id}]"

    @property
    def text(self) -> str:
        """Text for a prompt: the note, otherwise the hints, otherwise ""."""
        if self.note:
            return self.note.text
        if not self.hints:
            return ""
        # Delimited like a note, so that the server strips it from a submitted run and does not learn from it.
        opening = "Hints from earlier runs; your own instructions come first."
        return "\n".join([opening, *(f"- {hint.text}" for hint in self.hints), self.marker])


class Problem(Struct):
    """`kind` is stale, ungrounded, condition or unverified."""

    kind: str
    message: str
    param: str | None = None


class Check(Struct):
    """`checked` is False if the call was allowed without a response from the server."""

    ok: bool
    problems: list[Problem] = []
    checked: bool = True

    def __bool__(self) -> bool:
        return self.ok

    @property
    def text(self) -> str:
        """Replaces the tool's result. It is worded as an error, so that the refused call is not learned."""
        return "" if self.ok else " ".join(["Error: not done.", *(problem.message for problem in self.problems)])


class Outcome(Struct):
    success: bool
    verifier: str = ""
    evidence: str = ""


class Stored(Struct):
    id: str
    status: str


class SubmitResponse(Struct):
    trajectories: list[Stored]


class BankSummary(Struct):
    name: str
    pending: int
    memories: int

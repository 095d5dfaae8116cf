"""The canonical run format, which every reader produces and all other code consumes."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct


class Message(Struct, tag="message", omit_defaults=True):
    """A user or assistant message. Never a system prompt or hidden reasoning."""

    role: Literal["user", "assistant"]
    text: str


class Call(Struct, tag="call", omit_defaults=True):
    """One tool call with its own result."""

    tool: str
    # Arguments that were not a JSON object are kept whole under "input".
    args: dict[str, Any] = {}
    # None if the trace has no result for the call.
    result: str | None = None
    error: bool = False
    # Whether the user made the call, as some conversation formats allow.
    by_user: bool = False


Step = Message | Call


class Tool(Struct, omit_defaults=True):
    """A tool that was available, with its JSON Schema if the trace has one."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = {}


class Outcome(Struct, omit_defaults=True):
    success: bool
    verifier: str = ""
    evidence: str = ""


class Run(Struct, kw_only=True, omit_defaults=True):
    """One task and the steps taken for it. Step numbers start at 1."""

    format: str
    task: str
    # Starts with the user message that requested the task, if the trace has one.
    steps: list[Step]
    # The caller's or the trace's own id; empty when there is none.
    id: str = ""
    observation: str = ""
    tools: list[Tool] = []
    outcome: Outcome | None = None
    recall: str = ""
    scope: str = ""
    subject: str = ""
    metadata: dict[str, Any] = {}
    # Digests of the words in arguments that came from values of the system prompt.
    prompt_digests: list[int] = []
    # A line of the trace could not be read, so steps may be missing.
    is_damaged: bool = False
    # The next two fields are used for deduplication, and are not stored.
    # The reader computed `id` from data that other runs may share.
    has_derived_id: bool = False
    # Another id under which the run may be stored already. "" stands for the digest of its steps.
    alternate_id: str | None = None

    def iter_calls(self) -> Iterator[tuple[int, Call]]:
        return ((number, step) for number, step in enumerate(self.steps, 1) if isinstance(step, Call))

    def iter_messages(self, role: str) -> Iterator[tuple[int, Message]]:
        numbered = enumerate(self.steps, 1)
        return ((number, step) for number, step in numbered if isinstance(step, Message) and step.role == role)

"""Request and response schemas of the check API."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct


class ProposedCall(Struct):
    tool: Annotated[str, Meta(min_length=1, max_length=500)]
    args: dict[str, Any] = {}


class CheckQuery(Struct, kw_only=True):
    call: Annotated[ProposedCall | None, Meta(description="Leave it out to ask whether the run may finish.")] = None
    messages: Annotated[list[Any], Meta(description="The run so far.")] = []


class Problem(Struct, frozen=True):
    kind: Literal["stale", "ungrounded", "condition", "unverified"]
    param: str | None
    message: str


class CheckAnswer(Struct):
    ok: bool
    problems: list[Problem]

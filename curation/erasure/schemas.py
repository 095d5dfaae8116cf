from typing import Annotated

from msgspec import Meta, Struct

from curation.audit.change_log import format_count


class Target(Struct, kw_only=True):
    """Set exactly one of `subject` and `value`."""

    subject: Annotated[str, Meta(description="Empties the runs with this `subject`, and removes it elsewhere.")] = ""
    value: Annotated[str, Meta(description="Every occurrence as a whole value is replaced by a marker.")] = ""


class MatchedText(Struct):
    """A text as it is stored, with control characters escaped, and the number of rows that contain it."""

    text: str
    rows: int


class VerdictChange(Struct):
    run: str
    before: str
    after: str


class Progress(Struct):
    """`error` names the exception that failed the last batch, which the worker retries."""

    id: int
    finished: bool
    percent: int
    error: str


class Findings(Struct):
    """`places` counts the matching rows by kind. `verdict_changes` lists the first runs whose status changes.

    Only a preview has the first `runs`, the `matches` to replace and the `similar` texts to keep; send its `token` to
    confirm. Only a confirmed erasure has `progress`.
    """

    places: dict[str, int]
    runs: list[str]
    token: str
    verdict_changes: list[VerdictChange]
    verdict_change_count: int
    matches: list[MatchedText] = []
    similar: list[MatchedText] = []
    progress: Progress | None = None

    def __str__(self) -> str:
        return ", ".join(format_count(count, kind) for kind, count in self.places.items()) or "nothing"

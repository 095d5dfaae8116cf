from functools import cache
from typing import Annotated, Any
from uuid import UUID

from django.db.models import Field, Model
from msgspec import Meta, Struct

from banks.models import Key
from memory.models import Memory
from trajectories.models import Assessment, Trajectory

# upgrades.py says when to increment it.
VERSION = 2

_OMITTED_FIELDS: dict[type[Model], set[str]] = {
    Key: {"digest"},
    # `revision` is exported, because the review policy would hold a memory without one as new.
    Memory: {"runs", "packed", "lessons", "unplaced_edits", "use_for"},
    Assessment: {"packed", "procedure", "title"},
    # The payload is exported as the decoded run, from which the other columns are derived.
    Trajectory: {
        *("trace", "size", "payload"),
        *("format", "task", "scope", "subject", "recall", "metadata", "step_count"),
    },
}


class ExportHeader(Struct):
    trodden_export: Annotated[int, Meta(ge=1)]
    id: UUID
    bank: str
    # Set only if the bank has forgotten something. Another installation needs it to match the stored digests.
    erasure_key: Annotated[str, Meta(pattern=r"^([0-9a-f]{64})?\Z")] = ""


class ExportRow(Struct, tag="row"):
    table: str
    fields: dict[str, Any]


class ExportMemoryId(Struct, tag="memory"):
    """Precedes every row that references the memory. `procedure` is the bank-independent part of its id."""

    id: UUID
    procedure: UUID
    scope: str
    private_to: int | None


class ExportMembership(Struct, tag="membership"):
    """One procedure of the run whose id is `run`. See `memory.succession.Membership`."""

    run: str
    memory: UUID
    origin: UUID
    steps: list[int]


class ExportTrailer(Struct, tag="end"):
    """The last line. `lines` is the total line count, which detects truncation."""

    lines: int


@cache
def get_exported_columns(model: type[Model]) -> dict[str, Field[Any, Any]]:
    omitted = {"bank", *_OMITTED_FIELDS.get(model, ())}
    return {field.attname: field for field in model._meta.fields if field.name not in omitted}

"""Memory filters, shared by the admin, the `prune` command, the API and retention policies."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Literal
from uuid import UUID

import msgspec
from django.db.models import Count, F, Func, Q, QuerySet, UUIDField
from django.utils import timezone
from msgspec import Meta, Struct

from banks.errors import RequestRefusedError
from banks.models import Bank
from curation.staleness import STALE_REASONS
from memory.models import Contribution, Memory
from reuse.feedback import counters
from trajectories.serialization import sanitize_for_storage

ANY_REASON = "any"
_HAS_OUTCOMES = Q(record__successes__gt=0) | Q(record__failures__gt=0)
_FAILING = Q(record__failures__gt=F("record__successes"))
_OUTCOME_FILTERS = {"failing": _FAILING, "working": _HAS_OUTCOMES & ~_FAILING, "untried": ~_HAS_OUTCOMES}


class Criteria(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A memory must match every field that is set."""

    ids: list[UUID] = []
    reason: Annotated[str, Meta(description="The memory's staleness reason, or `any`.")] = ""
    record: Literal["", "failing", "working", "untried"] = ""
    unused_days: Annotated[int, Meta(ge=1, le=32_767)] | None = None
    tool: str = ""
    scope: str = ""
    metadata: Annotated[str, Meta(description="KEY=VALUE, which all of the memory's runs must have.")] = ""

    def __str__(self) -> str:
        values = msgspec.to_builtins(self)
        return ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in values.items() if name != "ids")


def parse_criteria(values: object) -> Criteria:
    """Parses the `values` of a query string, a form or command options. Raises RequestRefusedError."""
    try:
        return msgspec.convert(values, Criteria, strict=False)
    except msgspec.ValidationError as error:
        raise RequestRefusedError(str(error)) from error


def get_matching_memories(*, bank: Bank, criteria: Criteria) -> QuerySet[Memory]:
    """Raises RequestRefusedError."""
    return filter_memories(Memory.objects.with_runs().filter(bank=bank), criteria)


def filter_memories(memories: QuerySet[Memory], criteria: Criteria) -> QuerySet[Memory]:
    """Raises RequestRefusedError."""
    condition = Q(pk__in=criteria.ids) if criteria.ids else Q()
    if criteria.reason:
        condition &= _build_reason_filter(criteria.reason)
    if criteria.record:
        condition &= _OUTCOME_FILTERS[criteria.record]
    if criteria.unused_days:
        condition &= _build_unused_filter(memories, timezone.now() - timedelta(criteria.unused_days))
    if criteria.tool:
        condition &= Q(tools__contains=[sanitize_for_storage(criteria.tool)])
    if criteria.scope:
        condition &= Q(scope=sanitize_for_storage(criteria.scope))
    if criteria.metadata:
        # Every run must match: a memory that also has a run with other metadata is not specific to this value.
        contributions = Contribution.objects.filter(build_metadata_filter(criteria.metadata, "trajectory__"))
        fully_matching = (
            contributions.values("memory", "memory__runs")
            .annotate(match_count=Count("*"))
            .filter(match_count=F("memory__runs"))
        )
        condition &= Q(pk__in=fully_matching.values("memory"))
    return memories.filter(condition)


def _build_unused_filter(memories: QuerySet[Memory], since: datetime) -> Q:
    unused = Q(created__lt=since) & ~Q(record__last_wanted__gte=since)
    for bank_id in memories.order_by().values_list("bank", flat=True).distinct():
        # The latest recalls are not yet rolled up into the memories' records.
        recent_recalls = counters.list_uncounted_recalls(bank_id).filter(created__gte=since)
        recalled = recent_recalls.annotate(memory=Func(F("memories"), function="unnest", output_field=UUIDField()))
        unused &= ~Q(pk__in=recalled.values("memory"))
    return unused


def _build_reason_filter(reason: str) -> Q:
    if reason == ANY_REASON:
        return Q(state="stale")
    if reason not in STALE_REASONS:
        raise RequestRefusedError(f"`reason` must be one of {', '.join([ANY_REASON, *STALE_REASONS])}.")
    return Q(state_reason=reason)


def build_metadata_filter(pair: str, lookup_prefix: str = "") -> Q:
    """`version=3` matches both the number 3 and the string "3". Raises RequestRefusedError."""
    key, separator, text = (part.strip() for part in sanitize_for_storage(pair).partition("="))
    if not (key and separator):
        raise RequestRefusedError("`metadata` takes KEY=VALUE, such as policy=2024-05.")
    condition = Q(**{f"{lookup_prefix}metadata__contains": {key: text}})
    with suppress(msgspec.DecodeError):
        condition |= Q(
            **{f"{lookup_prefix}metadata__contains": {key: msgspec.json.decode(text, type=int | float | bool)}}
        )
    return condition

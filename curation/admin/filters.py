"""Admin list filters for the fields of `Criteria`."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest

from banks.errors import RequestRefusedError
from curation.models import OutcomeCategory
from curation.retention import memory_filters
from curation.staleness import STALE_REASONS
from memory.models import Memory

REASON_CHOICES = [
    (memory_filters.ANY_REASON, "Any reason"),
    *((reason, reason.replace("_", " ").capitalize()) for reason in STALE_REASONS),
]


class _CriterionFilter(admin.SimpleListFilter):
    """`parameter_name` is a field of Criteria."""

    options: list[tuple[str, Any]] = []

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return self.options

    def queryset(self, request: HttpRequest, queryset: QuerySet[Memory]) -> QuerySet[Memory]:
        if not self.value():
            return queryset
        try:
            return memory_filters.filter_memories(
                queryset, memory_filters.parse_criteria({self.parameter_name: self.value()})
            )
        except RequestRefusedError as error:
            # An unfiltered list would let the next action prune every memory.
            messages.error(request, str(error))
            return queryset.none()


class _TextInputFilter(_CriterionFilter):
    template = "admin/curation/typed_filter.html"
    placeholder = ""

    def has_output(self) -> bool:
        return True

    def choices(self, changelist: Any) -> Iterator[Any]:
        """Yields one choice: the other query parameters, which the form resubmits as hidden inputs."""
        yield [(name, value) for name, value in changelist.params.items() if name != self.parameter_name]


class StaleReasonFilter(_CriterionFilter):
    title, parameter_name, options = "why stale", "reason", REASON_CHOICES


class OutcomeCategoryFilter(_CriterionFilter):
    title, parameter_name, options = "record", "record", OutcomeCategory.choices


class LastUseFilter(_CriterionFilter):
    title, parameter_name = "last use", "unused_days"
    options = [(str(days), f"Not in {days} days") for days in (7, 30, 90, 365)]


class ToolFilter(_TextInputFilter):
    title, parameter_name, placeholder = "tool", "tool", "Its exact name"


class ScopeFilter(_TextInputFilter):
    title, parameter_name, placeholder = "scope", "scope", "A repo, site or tenant"


class MetadataFilter(_TextInputFilter):
    title, parameter_name, placeholder = "metadata of all its runs", "metadata", "policy=2024-05"

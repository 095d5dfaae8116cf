"""Pagination without a COUNT query."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest

PAGE_SIZE = 50


@dataclass(frozen=True)
class ListPage[T]:
    """The context of parts/pager.html."""

    rows: list[T]
    number: int
    has_next: bool


def get_positive_int(request: HttpRequest, name: str, default: int) -> int:
    """Return the query parameter `name` if it is a positive integer of at most 9 digits, or else `default`."""
    text = request.GET.get(name, "")
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        return default
    return int(text) or default


def paginate_rows[T](
    request: HttpRequest, rows: QuerySet[Any, T] | Sequence[T], page_size: int = PAGE_SIZE
) -> ListPage[T]:
    number = get_positive_int(request, "page", 1)
    page_rows = list(rows[(number - 1) * page_size : number * page_size + 1])
    return ListPage(page_rows[:page_size], number, len(page_rows) > page_size)

"""The base class and fields of the list pages' filter forms."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from django import forms
from django.db.models import Case, Model, Q, QuerySet, When

from memory import queries
from trodden.pages.base import PageRequest


def build_choice_field(label: str, choices: Iterable[tuple[str, Any]]) -> forms.ChoiceField:
    return forms.ChoiceField(label=label, choices=list(choices), required=False)


def build_text_field(label: str) -> forms.CharField:
    return forms.CharField(label=label, max_length=500, required=False, widget=forms.TextInput({"placeholder": label}))


def order_by_ids[M: Model](rows: QuerySet[M], ids: Sequence[object]) -> QuerySet[M]:
    return rows.filter(pk__in=ids).order_by(Case(*(When(pk=pk, then=index) for index, pk in enumerate(ids)), default=0))


class FilterForm(forms.Form):
    """An invalid filter value is reported and ignored."""

    # Maps each value of `sort` to the arguments of `order_by`.
    orderings: ClassVar[dict[str, tuple[str, ...]]]

    q = forms.CharField(
        label="Search",
        max_length=500,
        required=False,
        widget=forms.SearchInput(
            {"placeholder": "Search", "class": "grow", "data-key": "/", "data-key-label": "Search"}
        ),
    )
    by = build_choice_field("Search by", [("", "By text"), ("meaning", "By meaning")])

    def __init__(self, request: PageRequest) -> None:
        super().__init__(request.GET)
        self.bank = request.bank
        self.is_valid()
        self.active_filters = {name: value for name, value in self.cleaned_data.items() if value}

    @property
    def is_filtered(self) -> bool:
        return bool(self.active_filters.keys() - {"sort", "by"})

    def match_exactly(self, *names: str) -> Q:
        return Q(**{name: self.active_filters[name] for name in names if name in self.active_filters})

    def find_nearest(self) -> queries.SimilarityMatches | None:
        """Return the results of a search by meaning, or None if none was requested."""
        if "q" not in self.active_filters or "by" not in self.active_filters:
            return None
        return queries.search_similar(bank=self.bank, text=self.active_filters["q"])

    def match_words(self, *fields: str) -> Q:
        """Match the rows in which every search word occurs in at least one of `fields`."""
        words = self.active_filters.get("q", "").split()[:10]
        return Q(*(Q(*((f"{field}__icontains", word) for field in fields), _connector=Q.OR) for word in words))

    def sort_rows[M: Model](self, rows: QuerySet[M], nearest_ids: Sequence[object] | None = None) -> QuerySet[M]:
        """Order `rows` by `sort`. `nearest_ids` restricts the rows, and is the default order."""
        if nearest_ids is not None:
            rows = order_by_ids(rows, nearest_ids)
            sort_widget = self.fields["sort"].widget
            sort_widget.choices = [("", "Nearest"), *sort_widget.choices[1:]]
            if "sort" not in self.active_filters:
                return rows
        return rows.order_by(*self.orderings[self.active_filters.get("sort", "")])

from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect

from banks.errors import RequestRefusedError
from curation.admin.base import BankFilter, CuratorAdmin, flash_changes, get_author
from curation.audit import reverting
from curation.models import Change


@admin.register(Change)
class ChangeAdmin(CuratorAdmin[Change]):
    list_display = ("created", "summary", "author", "bank", "undone_by")
    list_display_links = ("summary",)
    list_filter = (("bank", BankFilter), "act", "created")
    search_fields = ("summary", "author")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Change]:
        return super().get_queryset(request).select_related("bank", "reverted_by").defer("diff", "reverted_by__diff")

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        return super().changelist_view(request, {"title": "Audit log"})

    @admin.display(description="Undone by")
    def undone_by(self, change: Change) -> str:
        return change.reverted_by.author if hasattr(change, "reverted_by") else ""

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        """GET shows the entry; POST reverts its change."""
        if (change := self.get_object(request, unquote(object_id))) is None:
            raise Http404
        if request.method != "POST":
            is_revertible = reverting.is_revertible(change)
            return self.render_page(request, "entry", change.summary, change=change, possible=is_revertible)
        try:
            flash_changes(request, [reverting.revert_change(change=change, author=get_author(request))])
        except RequestRefusedError as error:
            messages.error(request, str(error))
        return HttpResponseRedirect(request.path)

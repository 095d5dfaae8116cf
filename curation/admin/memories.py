from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.html import format_html_join

from banks.errors import VersionConflictError
from curation import staleness
from curation.admin import filters
from curation.admin.base import BankFilter, CuratorAdmin, flash_changes, get_author, get_change_url
from curation.audit import change_log
from curation.reports.outline import build_outline
from curation.retention import archive_purge
from curation.retention.memory_filters import Criteria
from memory.models import Memory

_MAX_HISTORY_ENTRIES = 20


@admin.register(Memory)
class MemoryAdmin(CuratorAdmin[Memory]):
    list_display = ("name", "bank", "state", "state_explanation", "runs", "outcomes", "last_recalled", "scope")
    list_filter = (
        ("bank", BankFilter),
        *(filters.ToolFilter, filters.ScopeFilter, filters.MetadataFilter),
        *("state", filters.StaleReasonFilter, filters.OutcomeCategoryFilter, filters.LastUseFilter, "pinned"),
    )
    list_per_page = 50
    search_fields = ("title",)
    ordering = ("-runs", "pk")
    actions = ("prune", "restore", "purge")
    fields = (
        "bank",
        "scope",
        "state",
        "state_explanation",
        "pinned",
        "runs",
        "outcomes",
        "last_recalled",
        "outline_text",
        "history",
    )

    def get_queryset(self, request: HttpRequest) -> QuerySet[Memory]:
        return super().get_queryset(request).filter(runs__gt=0).select_related("bank", "record").defer("packed")

    def view_on_site(self, memory: Memory) -> str:
        return reverse("memory", args=[memory.bank.name, memory.pk])

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        return super().changelist_view(request, {"title": "Memories"})

    @admin.display(description="Memory", ordering="title")
    def name(self, memory: Memory) -> str:
        return (memory.title or str(memory.pk)) + (" (pinned)" if memory.pinned else "")

    @admin.display(description="Why", ordering="state_reason")
    def state_explanation(self, memory: Memory) -> str:
        return staleness.explain_staleness(memory) or memory.state_reason.capitalize()

    @admin.display(description="Record", ordering="standing")
    def outcomes(self, memory: Memory) -> str:
        record = getattr(memory, "record", None)
        outcome_count = record.successes + record.failures if record else 0
        return f"{record.successes:,} of {outcome_count:,} succeeded" if record and outcome_count else "Untried"

    @admin.display(description="Last recalled", ordering="record__last_wanted")
    def last_recalled(self, memory: Memory) -> str:
        recalled_at = memory.record.last_wanted if hasattr(memory, "record") else None
        return f"{recalled_at:%Y-%m-%d}" if recalled_at else "Never"

    @admin.display(description="What it says")
    def outline_text(self, memory: Memory) -> str:
        return "\n".join(build_outline(memory.compiled).format_lines())

    @admin.display(description="History")
    def history(self, memory: Memory) -> str:
        changes = change_log.get_history(memory=memory).defer("diff")[:_MAX_HISTORY_ENTRIES]
        rows = ((get_change_url(change), change.summary, change.author) for change in changes)
        return format_html_join("", '<div><a href="{}">{}</a>, by {}</div>', rows) or "No curator has changed it."

    @admin.action(description="Prune: preview, then archive")
    def prune(self, request: HttpRequest, queryset: QuerySet[Memory]) -> HttpResponse | None:
        if token := request.POST.get("token"):
            reason = ", ".join(
                f"{name.replace('_', ' ')} {value}"
                for name, value in request.GET.items()
                if value and name in Criteria.__struct_fields__
            )
            try:
                flash_changes(
                    request,
                    archive_purge.prune_memories(
                        memories=queryset, author=get_author(request), token=token, reason=reason
                    ),
                )
                return None
            except VersionConflictError as error:
                messages.error(request, str(error))
        return self._render_preview(request, "prune", "Prune memories", archive_purge.plan_prune(memories=queryset))

    @admin.action(description="Restore: serve again")
    def restore(self, request: HttpRequest, queryset: QuerySet[Memory]) -> None:
        flash_changes(request, archive_purge.restore_memories(memories=queryset, author=get_author(request)))

    @admin.action(description="Purge: preview, then delete for good")
    def purge(self, request: HttpRequest, queryset: QuerySet[Memory]) -> HttpResponse | None:
        token = request.POST.get("token")
        if token and request.POST.get("confirmation", "").strip().lower() == "purge":
            try:
                flash_changes(
                    request, archive_purge.purge_memories(memories=queryset, author=get_author(request), token=token)
                )
                return None
            except VersionConflictError as error:
                messages.error(request, str(error))
        elif token:
            messages.error(request, "Nothing was deleted. Type the word purge to confirm.")
        return self._render_preview(request, "purge", "Purge memories", archive_purge.plan_purge(memories=queryset))

    def _render_preview(
        self, request: HttpRequest, template: str, title: str, plan: archive_purge.Plan
    ) -> HttpResponse:
        field_names = ("action", "select_across", admin.helpers.ACTION_CHECKBOX_NAME)
        selection = [(name, value) for name in field_names for value in request.POST.getlist(name)]
        return self.render_page(request, template, title, plan=plan, selection=selection, back=request.get_full_path())

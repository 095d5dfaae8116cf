"""The tools that memories use. A tool name may contain any character, so it is passed as a query parameter."""

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import render
from django.urls import path

from curation import staleness
from curation.audit.change_log import format_count
from memory import queries
from trodden.pages.base import CURATOR, VIEWER, PageRequest, build_bank_url, redirect_page, require_bank_role
from trodden.pages.memories import build_table_context
from trodden.pages.paging import paginate_rows


@require_bank_role(get=VIEWER)
def list_tools(request: PageRequest) -> HttpResponse:
    tools = queries.list_tools(bank=request.bank, name_substring=request.GET.get("q", "").strip())
    return render(request, "tools/tools.html", {"page": paginate_rows(request, tools)})


@require_bank_role(get=VIEWER, post=CURATOR)
def show_tool(request: PageRequest) -> HttpResponse:
    bank, name = request.bank, request.GET.get("name", "")
    memories = queries.get_memories_using_tool(bank=bank, tool=name)
    if not memories.exists():
        raise Http404("No memory of this bank uses that tool.")
    if request.method == "POST":
        stale_count = staleness.retire_tool(bank=bank, tool=name, author=request.user.username)
        messages.success(
            request, f"Marked {format_count(stale_count, 'memory')} stale. To take that back, select and restore."
        )
        return redirect_page(request, build_bank_url(request, "tool", name=name))
    usage = queries.get_tool_usage(bank=bank, tool=name)
    context = {
        "name": name,
        "use": usage,
        # In a template, a parameter named "items" would shadow `dict.items`.
        "parameters": usage.parameter_sources.items(),
        "served_count": staleness.get_served_memories_using_tool(bank=bank, tool=name).count(),
    }
    return render(request, "tools/tool.html", context | build_table_context(request, memories))


urlpatterns = [path("tools", list_tools, name="tools"), path("tools/tool", show_tool, name="tool")]

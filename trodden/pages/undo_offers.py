"""The Undo button for the last action, stored in the session and shown once on the next page."""

from collections.abc import Sequence
from uuid import UUID

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import path

from curation.audit import reverting
from curation.audit.change_log import format_count
from curation.models import Change
from trajectories.verdicts import review_queue
from trodden.pages.base import (
    CURATOR,
    PageRequest,
    build_bank_url,
    flash_errors,
    get_posted_values,
    redirect_back,
    require_bank_role,
)


def offer_undo(request: PageRequest, summary: str, field: str, ids: Sequence[object]) -> None:
    request.session["undo"] = {
        "summary": summary,
        "url": build_bank_url(request, "undo"),
        "field": field,
        "ids": [*map(str, ids)],
    }


def offer_revert(request: PageRequest, changes: Sequence[Change]) -> None:
    if changes:
        summary = changes[0].summary if len(changes) == 1 else f"Made {format_count(len(changes), 'change')}"
        offer_undo(request, f"{summary}.", "change", [change.pk for change in changes])
    else:
        messages.info(request, "That changed nothing.")


@require_bank_role(post=CURATOR)
def undo_changes(request: PageRequest) -> HttpResponse:
    author, run_count = request.user.username, 0
    for pk in get_posted_values(request, "change", int):
        with flash_errors(request):
            change = reverting.revert_change(change=get_object_or_404(Change, bank=request.bank, pk=pk), author=author)
            messages.success(request, f"{change.summary}.")
    for ruling_id in get_posted_values(request, "ruling", UUID):
        with flash_errors(request):
            run_count += review_queue.undo_ruling(bank=request.bank, ruling_id=ruling_id, author=author)
    if run_count:
        messages.success(request, f"Undid the ruling on {format_count(run_count, 'run')}.")
    return redirect_back(request, build_bank_url(request, "memories"))


urlpatterns = [path("undo", undo_changes, name="undo")]

"""The curator API, documented in docs/curation.md."""

from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpResponse
from django.urls import path
from msgspec import Struct
from rest_framework.request import Request

from banks.models import Role
from curation import erasure
from curation.audit import change_log, reverting
from curation.editing import editor, merge_split
from curation.models import Change
from curation.reports.outline import Outline, build_outline
from curation.reports.unapplied_edits import describe_unapplied_edits
from curation.retention import archive_purge, memory_filters
from curation.retention.memory_filters import Criteria
from memory.consolidation.edits import Edit
from memory.models import Memory, MemoryState
from trodden.api.base import ApiView, build_json_response
from trodden.api.body import decode_body
from trodden.api.errors import ApiError
from trodden.api.schema import document_endpoint

PAGE_SIZE = 100


class MemoryDetail(Struct):
    """Send `version` as `seen` with any change to the memory."""

    id: UUID
    version: str
    state: str
    reason: str
    pinned: bool
    scope: str
    runs: int
    outline: Outline | None
    unapplied_edits: list[str]


class AuditEntry(Struct):
    id: int
    created: datetime
    author: str
    act: str
    summary: str
    diff: str
    details: dict[str, Any]


class Seen(Struct, kw_only=True):
    seen: str


class Editing(Seen, kw_only=True):
    edits: list[Edit]
    confirm: bool = False


class EditTrial(Struct):
    edits: list[Edit]
    task: str = ""


class Pinning(Seen, kw_only=True):
    pinned: bool = True


class Merging(Seen, kw_only=True):
    into: UUID
    seen_into: str


class Splitting(Seen, kw_only=True):
    runs: list[str]


class Pruning(Struct, forbid_unknown_fields=True):
    """Without `token`, the request is a dry run, whose response contains the token."""

    where: Criteria
    token: str = ""


class Pruned(Struct):
    plan: archive_purge.Plan
    changes: list[AuditEntry]


class Forgetting(erasure.Target, kw_only=True):
    """Without `token`, the request is a dry run, whose response contains the token.

    With `wait` false, the response is a 202 that does not wait for the worker.
    """

    token: str = ""
    wait: bool = True


def _to_audit_entry(change: Change) -> AuditEntry:
    return AuditEntry(change.pk, change.created, change.author, change.act, change.summary, change.diff, change.details)


class CuratorView(ApiView):
    required_role = Role.CURATOR

    @property
    def author(self) -> str:
        return f"key {self.key}"

    def get_memory(self, memory_id: UUID) -> Memory:
        """Do not follow merge redirects: the author of a change has not seen the merge target."""
        return self.key.bank.memories.get(pk=memory_id)

    def filter_memories(self, criteria: Criteria) -> QuerySet[Memory]:
        return memory_filters.get_matching_memories(bank=self.key.bank, criteria=criteria)

    def get_int_parameter(self, name: str) -> int:
        text = self.request.query_params.get(name, "0")
        if not (text.isdecimal() and len(text) < 16):
            raise ApiError(400, f"`{name}` must be a non-negative integer, not {text[:50]!r}.")
        return int(text)


class MemoriesView(CuratorView):
    @document_endpoint(response=list[archive_purge.Listed], operation_id="memories_list")
    def get(self, request: Request) -> HttpResponse:
        """List up to 100 memories, starting at `offset`. The query parameters are the filters of `prune`."""
        filters = {
            name: values if name == "ids" else values[-1]
            for name, values in request.query_params.lists()
            if name != "offset"
        }
        memories = self.filter_memories(memory_filters.parse_criteria(filters))
        page = memories.order_by("-runs", "pk")[self.get_int_parameter("offset") :][:PAGE_SIZE]
        return build_json_response(archive_purge.list_memories(Memory.objects.filter(pk__in=page.values("pk"))))


class MemoryView(CuratorView):
    @document_endpoint(response=MemoryDetail)
    def get(self, request: Request, id: UUID) -> HttpResponse:
        """Get a memory. The id of a merged memory returns the merge target."""
        memory = editor.resolve_memory(bank=self.key.bank, memory_id=id)
        detail = MemoryDetail(
            id=memory.pk,
            version=change_log.compute_version(memory),
            state=memory.state,
            reason=memory.state_reason,
            pinned=memory.pinned,
            scope=memory.scope,
            runs=memory.runs,
            outline=build_outline(memory.compiled) if memory.runs else None,
            unapplied_edits=describe_unapplied_edits(memory),
        )
        return build_json_response(detail)


class PreviewView(CuratorView):
    @document_endpoint(request=EditTrial, response=editor.Preview)
    def post(self, request: Request, id: UUID) -> HttpResponse:
        """Preview the diff of `edits`, and the resulting note for `task`. Nothing is saved."""
        body = decode_body(request, EditTrial)
        return build_json_response(editor.preview_edits(memory=self.get_memory(id), edits=body.edits, task=body.task))


class EditView(CuratorView):
    @document_endpoint(request=Editing, response=AuditEntry)
    def post(self, request: Request, id: UUID) -> HttpResponse:
        """Apply `edits` to a memory."""
        body, memory = decode_body(request, Editing), self.get_memory(id)
        change = editor.edit_memory(
            memory=memory, edits=body.edits, author=self.author, expected_version=body.seen, confirm=body.confirm
        )
        return build_json_response(_to_audit_entry(change))


class PinView(CuratorView):
    @document_endpoint(request=Pinning, response=AuditEntry)
    def post(self, request: Request, id: UUID) -> HttpResponse:
        """Pin a memory, or unpin it."""
        body, memory = decode_body(request, Pinning), self.get_memory(id)
        change = editor.set_pinned(memory=memory, pinned=body.pinned, author=self.author, expected_version=body.seen)
        return build_json_response(_to_audit_entry(change))


class ArchiveView(CuratorView):
    @document_endpoint(request=Seen, response=AuditEntry)
    def post(self, request: Request, id: UUID) -> HttpResponse:
        """Archive a memory, so that it is no longer served."""
        body, memory = decode_body(request, Seen), self.get_memory(id)
        change = archive_purge.archive_memory(memory=memory, author=self.author, expected_version=body.seen)
        return build_json_response(_to_audit_entry(change))


class RestoreView(CuratorView):
    @document_endpoint(request=Seen, response=AuditEntry)
    def post(self, request: Request, id: UUID) -> HttpResponse:
        """Restore an archived, stale or held memory to the active state."""
        body, memory = decode_body(request, Seen), self.get_memory(id)
        changes = archive_purge.restore_memories(
            memories=change_log.as_queryset(memory), author=self.author, expected_version=body.seen
        )
        if not changes:
            raise ApiError(400, f"Memory {id} is already served.")
        return build_json_response(_to_audit_entry(changes[0]))


class MergeView(CuratorView):
    @document_endpoint(request=Merging, response=AuditEntry)
    def post(self, request: Request, id: UUID) -> HttpResponse:
        """Merge this memory into the memory `into`, whose expected version is `seen_into`."""
        body = decode_body(request, Merging)
        memory, into = self.get_memory(id), self.get_memory(body.into)
        change = merge_split.merge_memories(
            memory=memory,
            into=into,
            author=self.author,
            expected_version=body.seen,
            expected_target_version=body.seen_into,
        )
        return build_json_response(_to_audit_entry(change))


class SplitView(CuratorView):
    @document_endpoint(request=Splitting, response=AuditEntry)
    def post(self, request: Request, id: UUID) -> HttpResponse:
        """Move `runs` to a new memory, whose id is returned in `details.target`."""
        body, memory = decode_body(request, Splitting), self.get_memory(id)
        change = merge_split.split_memory(
            memory=memory, external_ids=body.runs, author=self.author, expected_version=body.seen
        )
        return build_json_response(_to_audit_entry(change))


class PruneView(CuratorView):
    @document_endpoint(request=Pruning, response=Pruned)
    def post(self, request: Request) -> HttpResponse:
        """Preview the memories to archive or, with `token`, archive them."""
        body = decode_body(request, Pruning)
        memories = self.filter_memories(body.where)
        plan = archive_purge.plan_prune(memories=memories)
        if not body.token:
            return build_json_response(Pruned(plan, []))
        changes = archive_purge.prune_memories(
            memories=memories, author=self.author, token=body.token, reason=str(body.where)
        )
        return build_json_response(Pruned(plan, [_to_audit_entry(change) for change in changes]))


class PurgeView(CuratorView):
    @document_endpoint(request=Pruning, response=Pruned)
    def post(self, request: Request) -> HttpResponse:
        """Preview the archived memories and runs to delete permanently or, with `token`, delete them."""
        body = decode_body(request, Pruning)
        memories = self.filter_memories(body.where).filter(state=MemoryState.ARCHIVED)
        plan = archive_purge.plan_purge(memories=memories)
        if not body.token:
            return build_json_response(Pruned(plan, []))
        changes = archive_purge.purge_memories(memories=memories, author=self.author, token=body.token)
        return build_json_response(Pruned(plan, [_to_audit_entry(change) for change in changes]))


class ForgetView(CuratorView):
    @document_endpoint(request=Forgetting, response=erasure.Findings)
    def post(self, request: Request) -> HttpResponse:
        """Preview the records that contain `subject` or `value` or, with `token`, erase it from them."""
        body = decode_body(request, Forgetting)
        if not body.token:
            return build_json_response(erasure.preview_erasure(bank=self.key.bank, target=body))
        job = erasure.start_erasure(bank=self.key.bank, target=body, author=self.author, token=body.token)
        if not body.wait:
            return build_json_response(erasure.get_progress(job), status=202)
        try:
            return build_json_response(erasure.run_to_completion(job))
        except erasure.ErasureFailedError as error:
            raise ApiError(503, str(error)) from error


class ErasureView(CuratorView):
    @document_endpoint(response=erasure.Findings, operation_id="forget_progress")
    def get(self, request: Request, id: int) -> HttpResponse:
        """Get the progress of an erasure, and what it has erased so far."""
        return build_json_response(erasure.get_progress(self.key.bank.erasure_jobs.get(pk=id)))


class ChangesView(CuratorView):
    @document_endpoint(response=list[AuditEntry])
    def get(self, request: Request) -> HttpResponse:
        """List up to 100 audit log entries, newest first, starting at `offset`."""
        changes = self.key.bank.changes.all()[self.get_int_parameter("offset") :][:PAGE_SIZE]
        return build_json_response([_to_audit_entry(change) for change in changes])


class RevertView(CuratorView):
    @document_endpoint(response=AuditEntry)
    def post(self, request: Request, id: int) -> HttpResponse:
        """Revert a change."""
        change = reverting.revert_change(change=self.key.bank.changes.get(pk=id), author=self.author)
        return build_json_response(_to_audit_entry(change))


_ACTION_VIEWS = {
    "preview": PreviewView,
    "edit": EditView,
    "pin": PinView,
    "archive": ArchiveView,
    "restore": RestoreView,
    "merge": MergeView,
    "split": SplitView,
}

urlpatterns = [
    path("memories", MemoriesView.as_view()),
    path("memories/<uuid:id>", MemoryView.as_view()),
    *(path(f"memories/<uuid:id>/{name}", view.as_view()) for name, view in _ACTION_VIEWS.items()),
    path("prune", PruneView.as_view()),
    path("purge", PurgeView.as_view()),
    path("forget", ForgetView.as_view()),
    path("forget/<int:id>", ErasureView.as_view()),
    path("changes", ChangesView.as_view()),
    path("changes/<int:id>/revert", RevertView.as_view()),
]

"""The curator API for the review queue, the verification rules and the review policy."""

from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID

import msgspec
from django.http import HttpResponse
from django.urls import path
from msgspec import Meta, Struct
from rest_framework.request import Request

from banks.models import Role
from memory.consolidation import approval
from memory.services import release_memories
from trajectories import services
from trajectories.models import RuleSet
from trajectories.verdicts import review_queue, rule_sets
from trajectories.verdicts.review_queue import ProcedureGroup, Ruling
from trajectories.verification.rules import Rules
from trodden.api.base import ApiView, build_json_response
from trodden.api.body import decode_body
from trodden.api.errors import ApiError
from trodden.api.schema import document_endpoint

Count = Annotated[int, Meta(ge=0, le=2**53)]
Reason = Annotated[str, Meta(max_length=2000)]


class PaginationQuery(Struct):
    limit: Annotated[int, Meta(ge=1, le=200)] = 50
    offset: Count = 0
    procedure: str | None = None


class WaitingRun(Struct):
    id: str
    status: str
    task: str
    priority: float | None
    flagged: bool
    procedure: str
    seen: int


class ReviewQueue(Struct):
    waiting: int
    runs: list[WaitingRun]


class HeldMemory(Struct):
    id: UUID
    title: str
    runs: int


class WaitingProcedures(Struct):
    procedures: list[ProcedureGroup]
    held: list[HeldMemory]


class NewRuling(Struct, forbid_unknown_fields=True):
    """A ruling on one `run` or on all runs of a `procedure`. Copy `seen` from the listing."""

    decision: Literal["approve", "reject"]
    seen: Count
    run: str = ""
    procedure: str = ""
    reason: Reason = ""


class RunsAffected(Struct):
    runs: int


class BankReviewPolicy(Struct, forbid_unknown_fields=True):
    hold_new_changes: bool


class DraftRules(Struct):
    rules: Rules


class NewRules(DraftRules):
    """`version` is the version that was edited, or 0 if there is none."""

    version: Count


class SavedRules(NewRules):
    author: str = ""
    created: datetime | None = None


def _parse_pagination(request: Request) -> PaginationQuery:
    try:
        return msgspec.convert(request.query_params.dict(), PaginationQuery, strict=False)
    except msgspec.ValidationError as error:
        raise ApiError(400, str(error)) from error


class _CuratorView(ApiView):
    required_role = Role.CURATOR


class QueueView(_CuratorView):
    @document_endpoint(response=ReviewQueue)
    def get(self, request: Request) -> HttpResponse:
        """List the runs awaiting review, most likely failures first. Accepts `limit`, `offset` and `procedure`."""
        page, bank = _parse_pagination(request), self.key.bank
        queue = review_queue.get_review_queue(bank=bank, procedure=page.procedure)
        runs = [
            WaitingRun(
                run.external_id,
                run.status,
                run.task[:500],
                run.assessment.priority,
                run.assessment.flagged,
                run.assessment.procedure,
                getattr(run, "seen", None) or 0,
            )
            for run in queue[page.offset : page.offset + page.limit]
        ]
        return build_json_response(ReviewQueue(review_queue.count_waiting_runs(bank=bank), runs))


class ProceduresView(_CuratorView):
    @document_endpoint(response=WaitingProcedures)
    def get(self, request: Request) -> HttpResponse:
        """List waiting runs grouped by procedure, largest group first, and the held memories. Accepts `limit`."""
        limit, bank = _parse_pagination(request).limit, self.key.bank
        held_memories = [
            HeldMemory(memory.pk, memory.title, memory.runs) for memory in approval.get_held_memories(bank=bank)[:limit]
        ]
        return build_json_response(
            WaitingProcedures(review_queue.list_procedure_groups(bank=bank, limit=limit), held_memories)
        )


class RulingsView(_CuratorView):
    @document_endpoint(request=NewRuling, response=Ruling, status=202)
    def post(self, request: Request) -> HttpResponse:
        """Approve or reject runs. Returns 409 if they have a verdict newer than `seen`."""
        body, author = decode_body(request, NewRuling), str(self.key)
        if bool(body.run) == bool(body.procedure):
            raise ApiError(400, "Set either `run` or `procedure`, but not both.")
        if body.run:
            rule_on_run = review_queue.approve_run if body.decision == "approve" else review_queue.reject_run
            run = services.get_trajectory(key=self.key, external_id=body.run)
            ruling = rule_on_run(trajectory=run, author=author, reason=body.reason, expected_version=body.seen)
        else:
            rule_on_group = review_queue.approve_group if body.decision == "approve" else review_queue.reject_group
            ruling = rule_on_group(
                bank=self.key.bank,
                procedure=body.procedure,
                author=author,
                reason=body.reason,
                expected_version=body.seen,
            )
        return build_json_response(ruling, 202)


class RulingView(_CuratorView):
    @document_endpoint(response=RunsAffected, status=202)
    def delete(self, request: Request, id: UUID) -> HttpResponse:
        """Undo a ruling for those of its runs that have no later ruling."""
        run_count = review_queue.undo_ruling(bank=self.key.bank, ruling_id=id, author=str(self.key))
        return build_json_response(RunsAffected(run_count), 202)


class RecheckView(_CuratorView):
    @document_endpoint(response=RunsAffected, status=202)
    def post(self, request: Request) -> HttpResponse:
        """Queue every stored run for the verification pipeline again."""
        run_count = services.recheck_runs(bank=self.key.bank)
        return build_json_response(RunsAffected(run_count), 202)


class ReleaseView(_CuratorView):
    @document_endpoint(response=HeldMemory)
    def post(self, request: Request, id: UUID) -> HttpResponse:
        """Release a held memory, so that it is served."""
        held_memories = approval.get_held_memories(bank=self.key.bank).filter(pk=id)
        memory = held_memories.get()
        release_memories(memories=held_memories)
        return build_json_response(HeldMemory(memory.pk, memory.title, memory.runs))


class PolicyView(_CuratorView):
    @document_endpoint(response=BankReviewPolicy)
    def get(self, request: Request) -> HttpResponse:
        """Get the review policy: whether new procedures with side effects are held until approved."""
        return build_json_response(BankReviewPolicy(approval.holds_new_changes(bank=self.key.bank)))

    @document_endpoint(request=BankReviewPolicy, response=BankReviewPolicy)
    def put(self, request: Request) -> HttpResponse:
        """Set the review policy."""
        policy = decode_body(request, BankReviewPolicy)
        approval.set_review_policy(bank=self.key.bank, hold_new_changes=policy.hold_new_changes)
        return build_json_response(policy)


def _to_saved_rules(rule_set: RuleSet | None) -> SavedRules:
    if rule_set is None:
        return SavedRules([], 0)
    return SavedRules(rule_set.rules, rule_set.version, rule_set.author, rule_set.created)


class RulesView(_CuratorView):
    @document_endpoint(response=SavedRules)
    def get(self, request: Request) -> HttpResponse:
        """Get the active rules."""
        return build_json_response(_to_saved_rules(rule_sets.list_versions(bank=self.key.bank).first()))

    @document_endpoint(request=NewRules, response=SavedRules)
    def put(self, request: Request) -> HttpResponse:
        """Save a new version of the rules. Returns 409 if `version` is no longer the active version."""
        body = decode_body(request, NewRules)
        rule_set = rule_sets.save_rules(
            bank=self.key.bank, rules=body.rules, author=str(self.key), expected_version=body.version
        )
        return build_json_response(_to_saved_rules(rule_set))


class RuleVersionsView(_CuratorView):
    @document_endpoint(response=list[SavedRules])
    def get(self, request: Request) -> HttpResponse:
        """List the versions of the rules, newest first. Accepts `limit` and `offset`."""
        page = _parse_pagination(request)
        versions = rule_sets.list_versions(bank=self.key.bank)[page.offset : page.offset + page.limit]
        return build_json_response([_to_saved_rules(rule_set) for rule_set in versions])


class RuleTrialView(_CuratorView):
    @document_endpoint(request=DraftRules, response=rule_sets.Trial)
    def post(self, request: Request) -> HttpResponse:
        """Dry-run `rules` on the newest stored runs. Nothing is saved."""
        return build_json_response(
            rule_sets.dry_run_rules(bank=self.key.bank, rules=decode_body(request, DraftRules).rules)
        )


urlpatterns = [
    path("review", QueueView.as_view()),
    path("review/procedures", ProceduresView.as_view()),
    path("review/rulings", RulingsView.as_view()),
    path("review/rulings/<uuid:id>", RulingView.as_view()),
    path("review/recheck", RecheckView.as_view()),
    path("review/held/<uuid:id>/release", ReleaseView.as_view()),
    path("review/policy", PolicyView.as_view()),
    path("rules", RulesView.as_view()),
    path("rules/versions", RuleVersionsView.as_view()),
    path("rules/trial", RuleTrialView.as_view()),
]

from typing import Any

from django.db import transaction
from django.http import HttpResponse
from msgspec import UNSET, Struct, UnsetType, convert
from rest_framework.request import Request

from banks.models import Role
from memory.models import Memory
from memory.refusals import get_refusal_reasons
from trajectories import services
from trajectories.factories import get_format_limits
from trajectories.formats import read_body as read_runs
from trajectories.ingestion.run_store import StoreStatus, store_runs
from trajectories.models import Trajectory
from trajectories.run import Outcome, Step
from trodden.api import admission
from trodden.api.base import ApiView, build_json_response
from trodden.api.body import decode_body, read_body
from trodden.api.errors import ApiError
from trodden.api.schema import document_endpoint


class Envelope(Struct):
    """One run as chat messages. A trace in any other supported format may be posted unmodified instead."""

    messages: list[dict[str, Any]]
    id: str = ""
    task: str = ""
    observation: str = ""
    tools: list[str | dict[str, Any]] = []
    outcome: Outcome | None = None
    recall: str = ""
    scope: str = ""
    subject: str = ""
    metadata: dict[str, Any] = {}


class StoredRun(Struct):
    """`result` is new, longer (it superseded a stored run) or unchanged."""

    id: str
    status: str
    result: str


class StoredRuns(Struct):
    trajectories: list[StoredRun]


class RunFinding(Struct):
    message: str
    steps: list[int] = []
    bearing: str = "note"
    code: str = ""


class RunStanding(Struct):
    """A run's status. Only a curator key receives `task`, `steps`, `findings` and `verdict`.

    `findings` refer to step numbers. Send `verdict` as `seen` in a ruling.
    """

    id: str
    status: str
    reasons: list[str]
    task: str | UnsetType = UNSET
    steps: list[Step] | UnsetType = UNSET
    findings: list[RunFinding] | UnsetType = UNSET
    verdict: int | UnsetType = UNSET


class BankSummary(Struct):
    """`pending` is 0 when every accepted run has a verdict, and every verified run is available for recall."""

    name: str
    pending: int
    memories: int
    trajectories: dict[str, int]


class TrajectoriesView(ApiView):
    @document_endpoint(request=Envelope, response=StoredRuns, status=202)
    def post(self, request: Request) -> HttpResponse:
        """Store the runs in the body atomically."""
        admission.enforce_backlog_limit(self.key)
        runs = read_runs(read_body(request), get_format_limits())
        stored_runs = []
        with transaction.atomic():
            for result in store_runs(bank=self.key.bank, runs=runs, key=self.key):
                if result.trajectory is None:
                    raise ApiError(409 if result.status is StoreStatus.CONFLICT else 400, result.error)
                stored_runs.append(StoredRun(result.trajectory.external_id, result.trajectory.status, result.status))
        return build_json_response(StoredRuns(stored_runs), 202)


def _to_run_standing(trajectory: Trajectory) -> RunStanding:
    reasons = [*services.get_status_reasons(trajectory=trajectory), *get_refusal_reasons(trajectory=trajectory)]
    return RunStanding(trajectory.external_id, trajectory.status, reasons)


class TrajectoryView(ApiView):
    @document_endpoint(response=RunStanding)
    def get(self, request: Request, id: str) -> HttpResponse:
        """Get a run's status and the reasons for it. An agent key may read only its own runs."""
        trajectory = services.get_trajectory(key=self.key, external_id=id)
        body = _to_run_standing(trajectory)
        if self.key.has_role(Role.CURATOR):
            body.task, body.steps = trajectory.run.task, trajectory.run.steps
            latest_verdict = trajectory.verdicts.last()
            body.verdict = latest_verdict.pk if latest_verdict else 0
            body.findings = convert(latest_verdict.findings if latest_verdict else [], list[RunFinding])
        return build_json_response(body)


class TrajectoryOutcomeView(ApiView):
    @document_endpoint(request=Outcome, response=RunStanding, status=202)
    def post(self, request: Request, id: str) -> HttpResponse:
        """Add an outcome to a stored run. An agent key may label only its own runs, and its outcome is a claim."""
        trajectory = services.get_trajectory(key=self.key, external_id=id)
        services.add_outcome(trajectory=trajectory, outcome=decode_body(request, Outcome), key=self.key)
        return build_json_response(_to_run_standing(trajectory), 202)


class BankView(ApiView):
    @document_endpoint(response=BankSummary)
    def get(self, request: Request) -> HttpResponse:
        """Get the run and memory counts of this key's bank."""
        bank = self.key.bank
        counts_by_status, pending_count = services.count_runs(bank=bank)
        memory_count = Memory.objects.served().filter(bank=bank).count()
        return build_json_response(BankSummary(bank.name, pending_count, memory_count, counts_by_status))

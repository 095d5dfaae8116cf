"""Calls a bank's webhook and the LLM judge, at most once per run each, and caches the results."""

import hashlib
import logging
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import msgspec
from django.conf import settings

from trajectories import llm_client
from trajectories.models import Consultation, Trajectory, Webhook
from trajectories.serialization import sanitize_for_storage
from trajectories.verdicts import llm_judge, webhook
from trajectories.verdicts.status_updates import redact_texts
from trajectories.verification import ReportedOutcome, RunAnalysis, VerificationFinding, VerifierResult, decide_status

logger = logging.getLogger(__name__)

MAX_CONCURRENT_REQUESTS = 8
# After this many errors, a verifier is skipped for the rest of the batch.
_MAX_CONSECUTIVE_ERRORS = 3
_MAX_MESSAGE_LENGTH = 400
_NO_RESPONSE_FINDING = VerificationFinding("The bank's verifier has not answered.", [], "stop", "webhook")
# Stored in place of a result after a failed request, until the run has its verdict.
_NO_RESPONSE_RESULT = VerifierResult(None, _NO_RESPONSE_FINDING)

type VerifierRequest = tuple[Trajectory, RunAnalysis, list[ReportedOutcome]]


@dataclass
class _Verifier:
    id: str
    verify_run: Callable[[Trajectory, RunAnalysis], VerifierResult]
    consecutive_errors: int = 0

    @property
    def is_unavailable(self) -> bool:
        return self.consecutive_errors >= _MAX_CONSECUTIVE_ERRORS


def _compute_verifier_id(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class ExternalVerifiers:
    def __init__(self, bank_ids: Collection[int]) -> None:
        self._webhooks = {
            hook.bank_id: _Verifier(_compute_verifier_id(hook.url), partial(webhook.verify_run, hook))
            for hook in Webhook.objects.filter(bank__in=bank_ids).select_related("bank")
        }
        judge = _Verifier(
            _compute_verifier_id(settings.LLM_URL, settings.LLM_MODEL),
            lambda trajectory, _: llm_judge.verify_run(trajectory.run),
        )
        self._judge = judge if llm_client.is_configured() else None
        self._new_results: dict[tuple[int, str], VerifierResult] = {}

    @property
    def has_unavailable_verifier(self) -> bool:
        return any(verifier.is_unavailable for verifier in [*self._webhooks.values(), self._judge] if verifier)

    def get_results(self, trajectory: Trajectory) -> tuple[VerifierResult | None, VerifierResult | None]:
        """Returns the results of the webhook and of the LLM judge."""
        webhook_verifier = self._webhooks.get(trajectory.bank_id)
        webhook_result = self._get_cached_result(trajectory, webhook_verifier)
        if webhook_verifier and not webhook_result and _was_webhook_unavailable(trajectory):
            webhook_result = _NO_RESPONSE_RESULT
        judge_result = self._get_cached_result(trajectory, self._judge)
        return webhook_result, None if judge_result == _NO_RESPONSE_RESULT else judge_result

    def is_result_missing(self, request: VerifierRequest) -> bool:
        return self._select_next_verifier(request) is not None

    def request_results(self, requests: Sequence[VerifierRequest]) -> None:
        """Calls the verifiers whose results are missing. Call it outside a transaction, and then `store_results`."""
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
            list(pool.map(self._request_run_results, requests))

    def store_results(self, trajectories: Sequence[Trajectory]) -> None:
        """Stores the new results for `trajectories` and discards the others. The caller holds the row locks."""
        runs_by_id = {trajectory.pk: trajectory for trajectory in trajectories}
        stored_keys = set(Consultation.objects.filter(trajectory__in=runs_by_id).values_list("trajectory", "verifier"))
        Consultation.objects.bulk_create(
            Consultation(trajectory_id=pk, verifier=verifier_id, opinion=_serialize_result(result, runs_by_id[pk]))
            for (pk, verifier_id), result in self._new_results.items()
            if pk in runs_by_id and (pk, verifier_id) not in stored_keys
        )
        self._new_results.clear()

    def _request_run_results(self, request: VerifierRequest) -> None:
        trajectory, analysis, _ = request
        while verifier := self._select_next_verifier(request):
            self._new_results[trajectory.pk, verifier.id] = _call_verifier(trajectory, analysis, verifier)

    def _select_next_verifier(self, request: VerifierRequest) -> _Verifier | None:
        """Returns the first verifier that has no result yet and whose result could change the status."""
        trajectory, analysis, outcomes = request
        webhook_verifier = self._webhooks.get(trajectory.bank_id)
        if not (webhook_verifier or self._judge):
            return None
        if analysis.filter_findings("stop") or decide_status(analysis, outcomes).status == "failed":
            return None
        webhook_result = self._get_cached_result(trajectory, webhook_verifier)
        if webhook_verifier and not webhook_result:
            return webhook_verifier
        decision = decide_status(analysis, outcomes, webhook_result)
        is_decided = decision.is_final or decision.flagged or analysis.filter_findings("doubt")
        return None if is_decided or self._get_cached_result(trajectory, self._judge) else self._judge

    def _get_cached_result(self, trajectory: Trajectory, verifier: _Verifier | None) -> VerifierResult | None:
        if verifier is None:
            return None
        stored = (
            msgspec.convert(consultation.opinion, VerifierResult)
            for consultation in trajectory.consultations.all()
            if consultation.verifier == verifier.id
        )
        return self._new_results.get((trajectory.pk, verifier.id)) or next(stored, None)


def delete_failed_consultations(trajectories: Sequence[Trajectory]) -> None:
    """Call it once `trajectories` have their verdicts, so that a recheck calls the verifier again."""
    no_response = msgspec.to_builtins(_NO_RESPONSE_RESULT)
    consultations = (consultation for trajectory in trajectories for consultation in trajectory.consultations.all())
    if failed_ids := [consultation.pk for consultation in consultations if consultation.opinion == no_response]:
        Consultation.objects.filter(pk__in=failed_ids).delete()


def _was_webhook_unavailable(trajectory: Trajectory) -> bool:
    """False for a sibling that was verified before the webhook was configured, as no response is due."""
    latest_verdicts = list(trajectory.verdicts.all())[-1:]
    return any(msgspec.to_builtins(_NO_RESPONSE_FINDING) in verdict.findings for verdict in latest_verdicts)


def _serialize_result(result: VerifierResult, trajectory: Trajectory) -> object:
    if result != _NO_RESPONSE_RESULT:
        result.finding.message = redact_texts([result.finding.message], trajectory)[0][:_MAX_MESSAGE_LENGTH]
    return sanitize_for_storage(msgspec.to_builtins(result))


def _call_verifier(trajectory: Trajectory, analysis: RunAnalysis, verifier: _Verifier) -> VerifierResult:
    if verifier.is_unavailable:
        return _NO_RESPONSE_RESULT
    try:
        result = verifier.verify_run(trajectory, analysis)
    except (llm_client.LLMError, webhook.WebhookError) as error:
        logger.warning("%s Run `review recheck` to retry.", error)
        verifier.consecutive_errors += 1
        return _NO_RESPONSE_RESULT
    verifier.consecutive_errors = 0
    return result

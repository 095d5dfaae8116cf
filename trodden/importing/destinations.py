import gzip
from collections.abc import Sequence
from pathlib import Path
from time import sleep
from typing import Protocol

import httpx
import msgspec

from banks.errors import RequestRefusedError
from banks.models import Bank
from curation import export
from trajectories.factories import create_redactor
from trajectories.ingestion.run_store import StoreResult, StoreStatus, store_runs
from trajectories.run import Run
from trodden.api.errors import ProblemDetails
from trodden.api.trajectories import BankSummary, StoredRuns

_MAX_ATTEMPTS = 6
_MAX_RETRY_DELAY_SECONDS = 300
_RETRYABLE_STATUSES = (429, 502, 503, 504)
_INVALID_RUN_STATUSES = (400, 409, 413)


class RemoteServerError(Exception):
    pass


class RemoteUnavailableError(RemoteServerError):
    """A transient failure: a later request may succeed."""


class ImportDestination(Protocol):
    # Uniquely identifies the bank, even among deleted banks of the same name.
    identity: str

    def send_runs(self, runs: Sequence[Run]) -> list[StoreResult]: ...

    def restore_export(self, path: Path) -> dict[StoreStatus, int]: ...


class LocalDestination:
    def __init__(self, bank: Bank) -> None:
        self.bank = bank
        self.identity = f"{bank.pk} {bank.created.isoformat()}"

    def send_runs(self, runs: Sequence[Run]) -> list[StoreResult]:
        return store_runs(bank=self.bank, runs=runs)

    def restore_export(self, path: Path) -> dict[StoreStatus, int]:
        run_count, is_new = export.restore_export(bank=self.bank, path=path, author="ingest")
        return {StoreStatus.NEW if is_new else StoreStatus.UNCHANGED: run_count}


class RemoteDestination:
    """Runs are parsed and redacted locally, so that secrets and system prompts are not sent to the server."""

    def __init__(self, url: str, key: str) -> None:
        self.identity = f"{url} {key}"
        self._url = url.rstrip("/").removesuffix("/api/v1")
        self._client = httpx.Client(headers={"Authorization": f"Bearer {key}"}, timeout=120)

    def fetch_bank_name(self) -> str:
        return self._decode_response(self._send_request("GET", "bank"), BankSummary).name

    def send_runs(self, runs: Sequence[Run]) -> list[StoreResult]:
        redactor = create_redactor()
        return self._post_runs(
            [msgspec.json.encode({"trodden_run": 1, "run": redactor.redact_run(run)}) for run in runs]
        )

    def restore_export(self, path: Path) -> dict[StoreStatus, int]:
        raise RequestRefusedError("A bank export cannot be sent with --server. Run `ingest` on the server itself.")

    def _post_runs(self, lines: list[bytes]) -> list[StoreResult]:
        response = self._send_request("POST", "trajectories", gzip.compress(b"\n".join(lines), 1))
        if response.status_code not in _INVALID_RUN_STATUSES:
            return [
                StoreResult(StoreStatus(run.result)) for run in self._decode_response(response, StoredRuns).trajectories
            ]
        if len(lines) == 1:
            return [StoreResult(StoreStatus.INVALID, error=_get_error_detail(response))]
        # A request is atomic, so bisect the batch to find the invalid runs.
        return self._post_runs(lines[: len(lines) // 2]) + self._post_runs(lines[len(lines) // 2 :])

    def _send_request(self, method: str, path: str, body: bytes | None = None) -> httpx.Response:
        headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"} if body else {}
        for attempt in range(_MAX_ATTEMPTS):
            try:
                response = self._client.request(method, f"{self._url}/api/v1/{path}", content=body, headers=headers)
            except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
                raise RemoteServerError("--server must be a URL, such as https://trodden.example.com") from error
            except httpx.TransportError as error:
                raise RemoteUnavailableError(f"{self._url} did not answer: {error}") from error
            if response.status_code not in _RETRYABLE_STATUSES:
                return response
            retry_after = response.headers.get("Retry-After", "")
            sleep(min(int(retry_after), _MAX_RETRY_DELAY_SECONDS) if retry_after.isdecimal() else 2**attempt)
        raise RemoteUnavailableError(f"{self._url} is busy: {_get_error_detail(response)}")

    def _decode_response[T](self, response: httpx.Response, body_type: type[T]) -> T:
        if not response.is_success:
            raise RemoteServerError(f"{self._url} returned {response.status_code}: {_get_error_detail(response)}")
        try:
            return msgspec.json.decode(response.content, type=body_type)
        except msgspec.DecodeError as error:
            raise RemoteServerError(f"{self._url} did not return a Trodden API response: {error}") from error


def _get_error_detail(response: httpx.Response) -> str:
    try:
        return msgspec.json.decode(response.content, type=ProblemDetails).detail
    except msgspec.DecodeError:
        return response.reason_phrase

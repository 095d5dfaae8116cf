"""Posts a run to a team's own verifier, signed according to the Standard Webhooks specification."""

import base64
import hmac
import time
from typing import Annotated

import httpx
import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from trajectories.models import Trajectory, Webhook
from trajectories.verification import RunAnalysis, VerificationFinding, VerifierResult

TIMEOUT_SECONDS = 10
_MAX_RESPONSE_BYTES = 64_000


class WebhookError(Exception):
    pass


class _WebhookResponse(Struct):
    success: bool | None
    reason: str = ""
    steps: Annotated[list[int], Meta(max_length=100)] = []


def verify_run(webhook: Webhook, trajectory: Trajectory, analysis: RunAnalysis) -> VerifierResult:
    run = replace(trajectory.run, id=trajectory.external_id, outcome=None)
    body = msgspec.json.encode({"bank": webhook.bank.name, "run": run, "findings": analysis.findings})
    try:
        response = msgspec.json.decode(_post_signed(webhook, f"run_{trajectory.pk}", body), type=_WebhookResponse)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise WebhookError(f"The request to the verifier of {webhook.bank} failed: {type(error).__name__}.") from None
    except msgspec.DecodeError, UnicodeError, RecursionError:
        raise WebhookError(f"The verifier of {webhook.bank} must return JSON with a `success` field.") from None
    summary = {True: "passed it", False: "failed it", None: "could not tell"}[response.success]
    steps = [step for step in response.steps if 0 < step <= len(run.steps)]
    message = f"The bank's verifier {summary}{f': {response.reason}' if response.reason else '.'}"
    return VerifierResult(response.success, VerificationFinding(message, steps, code="webhook"))


def _post_signed(webhook: Webhook, message_id: str, body: bytes) -> bytes:
    timestamp, key = int(time.time()), base64.b64decode(webhook.secret.removeprefix("whsec_"))
    signature = base64.b64encode(hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")).decode()
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": f"v1,{signature}",
    }
    response_body, deadline = b"", time.monotonic() + TIMEOUT_SECONDS
    # Redirects are not followed, so runs are sent only to the configured URL.
    with httpx.stream("POST", webhook.url, content=body, headers=headers, timeout=TIMEOUT_SECONDS) as response:
        if not response.is_success:
            raise WebhookError(f"The verifier of {webhook.bank} returned HTTP {response.status_code}.")
        for chunk in response.iter_bytes():
            response_body += chunk
            if len(response_body) > _MAX_RESPONSE_BYTES:
                raise WebhookError(f"The verifier of {webhook.bank} returned more than {_MAX_RESPONSE_BYTES:,} bytes.")
            if time.monotonic() > deadline:
                raise WebhookError(f"The verifier of {webhook.bank} timed out after {TIMEOUT_SECONDS} s.")
    return response_body

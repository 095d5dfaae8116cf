"""The inputs and results that the verification stages share."""

from typing import Literal

import msgspec
from msgspec import Struct

# "stop": sends even an attested success to review.
# "fault": a failed check, which an attested success or a curator overrides.
# "doubt": prevents verification from the run's own evidence.
# "evidence": verifies the run if it has none of the above.
Severity = Literal["stop", "fault", "doubt", "evidence", "note"]


class VerificationFinding(Struct, omit_defaults=True):
    """`message` cites steps and tools but no values, so that erasing a run's data does not have to rewrite it."""

    message: str
    steps: list[int] = []
    severity: Severity = msgspec.field(default="note", name="bearing")
    code: str = ""


class ReportedOutcome(Struct):
    """`attested` is true if a trusted key or a file import reported the outcome."""

    success: bool
    attested: bool
    verifier: str = ""


class VerifierResult(Struct):
    """The result of a webhook or the LLM judge. `success` is None if it was inconclusive."""

    success: bool | None
    finding: VerificationFinding

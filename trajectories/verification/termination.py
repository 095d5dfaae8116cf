"""Checks how a run ends: no calls, an unresolved error, or a final message that the results do not support."""

import re
from collections.abc import Iterator

from trajectories.analysis.identifiers import find_identifiers
from trajectories.verification.check_runs import CheckRun
from trajectories.verification.findings import VerificationFinding
from trajectories.verification.run_classification import ClassifiedCall, ClassifiedRun, split_tool_name

_HTTP_ERROR_STATUS = re.compile(
    r"""(?:\AHTTP/[\d.]+ |\A\{?\s*["']?status(?:[ _]?code)?["']?[:=] ?)([45]\d\d)\b""", re.I
)
_JSON_FAILURE = re.compile(r"""\A\{\s*["'](?:ok|success)["']: ?false""", re.IGNORECASE)
_FAILURE_ADMISSION = re.compile(
    r"\b(?:i|we)(?: am|'m| was| were)? (?:\w+ly |still )?(?:unable to|not able to|cannot|can't"
    r"|could not|couldn't|failed to"
    r"|wasn't able|don't have (?:access|enough|the)|do not have (?:access|enough|the))"
    r"|\b(?:still fail|unfortunately|i apologi[sz]e|i'm sorry|not possible|gave up)"
)
_TESTS_PASS_CLAIM = re.compile(
    r"\b(?:tests?|suite|specs?)(?: \w+){0,2} (?:pass(?:es|ed|ing)?|green|succeed(?:s|ed)?)\b"
    r"|\bpass(?:es|ed) (?:all|the) tests"
)
_TEST_COUNT_CLAIM = re.compile(r"\b(\d{1,6}) (?:\w+ )?tests?(?: \w+)? pass")
_CONDITIONAL_PREFIX = re.compile(r"\b(?:should|would|will|if|not|once|until|whether|to)\b[^.\n]{0,40}\Z")
_WRITE_CLAIM = re.compile(
    r"\b(?:i(?: have|'ve)?|(?:has|have) (?:now )?been) (?:successfully |now )?"
    r"(?:sent|updated|created|deleted|removed|added|cancell?ed|changed|scheduled|booked|paid|posted|fixed|refunded)\b"
)
# An email address, or a token that mixes letters and digits. The agent may have computed a number or a date itself.
_NOT_COMPUTABLE = re.compile(r".+@|(?=[a-z_-]*\d{4})(?=\d*[a-z]).{6}")
_MAX_CITED_VALUES = 30


def has_failed(call: ClassifiedCall) -> bool:
    result_prefix = call.result[:200].lstrip()
    return call.raw.error or bool(_HTTP_ERROR_STATUS.match(result_prefix) or _JSON_FAILURE.match(result_prefix))


def admits_failure(text: str) -> bool:
    return bool(_FAILURE_ADMISSION.search(text.lower()))


def iter_findings(classified: ClassifiedRun, checks: list[CheckRun]) -> Iterator[VerificationFinding]:
    calls = [call for call in classified.calls if call.kind != "answer"]
    step, final_message = classified.final_message
    if not calls:
        yield VerificationFinding("It called no tool, so nothing shows that it did the task.", [], "fault", "idle")
    elif (last_call := calls[-1]).raw.result is None:
        yield VerificationFinding("It breaks off at a call with no result.", [last_call.step], "fault", "cut-off")
    elif _is_fatal_error(last_call, checks):
        message = f"It ends on an error from {last_call.tool_name}."
        yield VerificationFinding(message, [last_call.step], "fault", "error")
    elif failed_write := _find_failed_write(classified):
        message = f"{failed_write.tool_name} failed and never succeeded afterwards."
        yield VerificationFinding(message, [failed_write.step], "fault", "error")
    if admits_failure(final_message):
        yield VerificationFinding("Its last message says that something could not be done.", [step], "doubt", "gave-up")
    if escalation := next(filter(_is_escalation, calls), None):
        yield VerificationFinding("It handed the task to a person.", [escalation.step], "doubt", "handed-over")
    if claim := _find_unsupported_claim(classified, final_message.lower(), checks):
        yield VerificationFinding(f"Its last message {claim}.", [step], "fault", "claim")


def _is_fatal_error(last_call: ClassifiedCall, checks: list[CheckRun]) -> bool:
    is_decided_by_checks = bool(checks) and last_call.kind == "shell"
    return has_failed(last_call) and last_call.kind != "ui" and not is_decided_by_checks


def _is_escalation(call: ClassifiedCall) -> bool:
    return not {"human", "escalate"}.isdisjoint(split_tool_name(call.raw.tool))


def _find_failed_write(classified: ClassifiedRun) -> ClassifiedCall | None:
    last_write_by_tool = {call.raw.tool: call for call in classified.writes}
    return next((call for call in last_write_by_tool.values() if has_failed(call)), None)


def _find_unsupported_claim(classified: ClassifiedRun, final_message: str, checks: list[CheckRun]) -> str:
    passed_checks = [check for check in checks if check.kind == "tests" and check.passed]
    claims = (
        final_message[max(0, match.start() - 50) : match.end()] for match in _TESTS_PASS_CLAIM.finditer(final_message)
    )
    if not passed_checks and any(not _CONDITIONAL_PREFIX.search(claim) for claim in claims):
        return "says that tests pass, which no result shows"
    passed_count = sum(check.test_counts["passed"] for check in passed_checks)
    if passed_count and any(int(count) > passed_count for count in _TEST_COUNT_CLAIM.findall(final_message)):
        return "counts more passing tests than were run"
    has_write = any(
        not has_failed(call) or call.kind == "ui" for call in classified.filter_calls("write", "file", "shell", "ui")
    )
    if not has_write and _WRITE_CLAIM.search(final_message):
        return "reports a change, but no call made one"
    argument_text = "\n".join(call.argument_text for call in classified.calls if call.kind != "answer").lower()
    identifiers = [value.lstrip("#") for value in find_identifiers(final_message)]
    cited_values = list(filter(_NOT_COMPUTABLE.match, identifiers))[:_MAX_CITED_VALUES]
    if any(value not in classified.observed_text and value not in argument_text for value in cited_values):
        return "gives an id or address that appears nowhere in the run"
    return ""

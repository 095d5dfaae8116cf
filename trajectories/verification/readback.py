"""Finds evidence in non-coding runs: a write that was read back, a success notice, or a probe that recovered."""

import re
from collections.abc import Iterator

from trajectories.analysis.json_values import iter_leaf_strings
from trajectories.analysis.language.words import make_word_set
from trajectories.verification.findings import VerificationFinding
from trajectories.verification.run_classification import ClassifiedCall, ClassifiedRun, split_tool_name
from trajectories.verification.termination import has_failed

_JSON_VALUE = re.compile(r'":\s?"?([^"{}\[\],\n]{1,200})')
_TRANSPORT_PARAMETERS = make_word_set("method url path endpoint headers")
_PROBE_WORDS = make_word_set("test check can ping health verify validate status")
_UNHEALTHY_STATUS = re.compile(
    r"\b(?:cannot|can't|unable|fail\w*|error|down|unhealthy|unreachable|refused|poor|invalid"
    r"|disabled|locked|no|not|false)\b"
)
_HEALTHY_STATUS = re.compile(r"\b(?:can|ok|up|healthy|pass\w*|success\w*|excellent|connected|valid|running|true)\b")
_COMPLETION_VERB = "(?:saved|submitted|created|added|updated|sent|deleted|removed|committed|published)"
# Matches only a whole, short text node, so that a sentence in page content does not match.
_SUCCESS_NOTICE = re.compile(
    rf"""['"](?:You {_COMPLETION_VERB}|[\w ]{{1,40}} (?:has been|have been|was"""
    rf"""|were) (?:successfully )?{_COMPLETION_VERB})[\w ]{{0,40}}[.!]?['"]"""
)
_MAX_ITEMS = 50
_MAX_TEXT_LENGTH = 20_000


def iter_findings(classified: ClassifiedRun) -> Iterator[VerificationFinding]:
    if confirmed := _find_confirmed_action(classified.filter_calls("ui")):
        yield VerificationFinding("The page confirmed the last action.", [confirmed.step], "evidence", "confirmed")
    writes = [call for call in classified.writes if not has_failed(call)]
    if not writes or len(writes) > _MAX_ITEMS or classified.filter_calls("file", "shell", "ui"):
        return
    reads = classified.filter_calls("read")[-_MAX_ITEMS:]
    read_backs = [_find_read_back(write, reads) for write in writes]
    last_write = classified.writes[-1]
    later_reads = [read for read in reads if read.step > last_write.step]
    if all(read_backs):
        steps = sorted({call.step for call in [*writes, *read_backs] if call})
        yield VerificationFinding("Each change was read back afterwards.", steps, "evidence", "read-back")
    elif probes := _find_recovered_probe(last_write, reads):
        unhealthy, healthy = probes
        message = f"{healthy.tool_name} reported trouble at step {unhealthy.step}, and none after the last change."
        yield VerificationFinding(message, [unhealthy.step, last_write.step, healthy.step], "evidence", "recovered")
    elif unchanged := next((read for read in later_reads if _is_result_unchanged(read, last_write, reads)), None):
        message = f"Step {unchanged.step} reads the same as before the change at step {last_write.step}."
        yield VerificationFinding(message, [last_write.step, unchanged.step], "doubt", "no-effect")


def _find_confirmed_action(ui_actions: list[ClassifiedCall]) -> ClassifiedCall | None:
    """Returns the last of `ui_actions` if its result has a success notice that no earlier result has."""
    if len(ui_actions) < 2:
        return None
    *earlier_actions, last_action = ui_actions
    notices = {match[0] for match in _SUCCESS_NOTICE.finditer(last_action.result[: 10 * _MAX_TEXT_LENGTH])}
    is_repeated = any(notice in action.result for notice in list(notices)[:_MAX_ITEMS] for action in earlier_actions)
    return last_action if notices and not is_repeated else None


def _extract_argument_values(call: ClassifiedCall) -> set[str]:
    texts = [
        text
        for name, value in call.raw.args.items()
        if name not in _TRANSPORT_PARAMETERS
        for text in iter_leaf_strings(value)
    ]
    values = [value for text in texts[:_MAX_ITEMS] for value in _JSON_VALUE.findall(text[:_MAX_TEXT_LENGTH]) or [text]]
    return {value.lower()[:200] for value in values[:_MAX_ITEMS] if value.strip()}


def _contains_value(result: str, value: str) -> bool:
    return value in result and bool(re.search(rf"(?<!\w){re.escape(value)}(?!\w|\.\d*[1-9])", result))


def _find_previous_read(
    read: ClassifiedCall, write: ClassifiedCall, reads: list[ClassifiedCall]
) -> ClassifiedCall | None:
    return next(
        (candidate for candidate in reversed(reads) if candidate.step < write.step and _is_same_call(candidate, read)),
        None,
    )


def _is_same_call(first: ClassifiedCall, second: ClassifiedCall) -> bool:
    return (first.raw.tool, first.raw.args) == (second.raw.tool, second.raw.args)


def _is_result_unchanged(read: ClassifiedCall, write: ClassifiedCall, reads: list[ClassifiedCall]) -> bool:
    previous_read = _find_previous_read(read, write, reads)
    if previous_read is None or previous_read.result != read.result:
        return False
    return _is_probe(read) or not _extract_argument_values(read).isdisjoint(_extract_argument_values(write))


def _is_probe(call: ClassifiedCall) -> bool:
    return not _PROBE_WORDS.isdisjoint(split_tool_name(call.raw.tool))


def _find_read_back(write: ClassifiedCall, reads: list[ClassifiedCall]) -> ClassifiedCall | None:
    """Returns the first later read whose result shows the effect of `write`, not merely that the record exists."""
    values = _extract_argument_values(write)
    # `cancel_order` appears as "cancelled", and `close_ticket` as "closed".
    verb_stem = "".join(split_tool_name(write.raw.tool)[:1]).rstrip("ey")
    past_participle = re.compile(rf"(?<!not )\b{verb_stem}\w?(?:ed|ied)\b")
    for read in reads:
        if read.step < write.step or has_failed(read) or not read.result:
            continue
        previous_read = _find_previous_read(read, write, reads)
        if previous_read and previous_read.result == read.result:
            continue
        result, read_arguments = read.result[:_MAX_TEXT_LENGTH].lower(), read.argument_text.lower()
        written_values = {value for value in values if not _contains_value(read_arguments, value)}
        if written_values and all(_contains_value(result, value) for value in written_values):
            return read
        reads_same_record = written_values < values
        if reads_same_record and past_participle.search(result):
            return read
    return None


def _find_recovered_probe(
    write: ClassifiedCall, reads: list[ClassifiedCall]
) -> tuple[ClassifiedCall, ClassifiedCall] | None:
    """Returns an unhealthy probe before `write` and its healthy repetition, which must be the last read."""
    if not reads:
        return None
    probe = reads[-1]
    if probe.step <= write.step or has_failed(probe) or not _is_probe(probe):
        return None
    status_text = probe.result[:400].lower()
    if _UNHEALTHY_STATUS.search(status_text) or not _HEALTHY_STATUS.search(status_text):
        return None
    earlier_probes = (read for read in reads if read.step < write.step and _is_same_call(read, probe))
    for earlier in earlier_probes:
        if has_failed(earlier) or _UNHEALTHY_STATUS.search(earlier.result[:400].lower()):
            return earlier, probe
    return None

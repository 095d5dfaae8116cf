"""Determines whether two runs are identical, or one is an incomplete copy of the other."""

import hashlib
from enum import Enum, auto

import msgspec
from msgspec.structs import replace

from trajectories.redaction import MARKER
from trajectories.run import Call, Message, Run, Step

_encode_sorted = msgspec.json.Encoder(order="sorted").encode
# Starts the digest of a damaged run, so that it differs from its repaired version's and can be found by index.
DAMAGED_PREFIX = "damaged"
_SESSION_FORMATS = {"claude-code", "codex-cli"}
_SPAN_FORMATS = {"otel-genai", "openinference", "langfuse", "langsmith"}
# In these formats a copy may lack any step, because a subagent's file or a span is missing.
_MULTIPART_FORMATS = {*_SESSION_FORMATS, *_SPAN_FORMATS, "atif"}


class VersionOrder(Enum):
    OLDER = auto()
    EQUAL = auto()
    NEWER = auto()
    UNRELATED = auto()


def compute_prefix_digests(run: Run) -> list[str]:
    """Returns the digest of each prefix of `run`, ending with the whole run. The outcome is not hashed."""
    first_user_text = next((message.text for _, message in run.iter_messages("user")), None)
    # A task derived from the user messages grows with the run, and the steps already contain it.
    task = "" if first_user_text and f"{run.task}\n".startswith(f"{first_user_text}\n") else run.task
    hasher = hashlib.sha256(_encode_sorted([task, run.observation, run.scope, run.subject, run.recall]))
    digests = [hasher.hexdigest()[:32]]
    for step in run.steps:
        if isinstance(step, Call) and step.result is not None:
            state_without_result = hasher.copy()
            state_without_result.update(_encode_sorted(Call(step.tool, step.args, by_user=step.by_user)))
            digests.append(state_without_result.hexdigest()[:32])
        hasher.update(_encode_sorted(step))
        digests.append(hasher.hexdigest()[:32])
    if run.is_damaged:
        digests[-1] = DAMAGED_PREFIX + digests[-1]
    return digests


def covers_run(run: Run, earlier: Run) -> bool:
    """Whether `earlier` is equal to `run` or a prefix of it."""
    prefix_length = len(earlier.steps)
    return (
        len(run.steps) >= prefix_length
        and all(getattr(earlier, name) in ("", getattr(run, name)) for name in ("subject", "recall"))
        and run.scope == earlier.scope
        and _matches_text(run.task, earlier.task, allow_extra_lines=True)
        and (not earlier.observation or _matches_text(run.observation, earlier.observation))
        and all(
            _covers_step(run.steps[index], step, index == prefix_length - 1) for index, step in enumerate(earlier.steps)
        )
    )


def _contains_steps(run: Run, partial: Run) -> bool:
    """Whether the steps of `partial` are a subsequence of those of `run`."""
    remaining_steps, partial_steps = iter(run.steps), partial.steps
    if _has_missing_calls(partial) or partial.format in _SESSION_FORMATS | _SPAN_FORMATS:
        # The result of a missing call is paired with another call, or becomes a call without arguments.
        kept_steps = (step for step in partial_steps if isinstance(step, Message) or step.args)
        partial_steps = [replace(step, result=None) if isinstance(step, Call) else step for step in kept_steps]
    return all(
        any(_covers_step(step, partial_step, is_last=False) for step in remaining_steps)
        for partial_step in partial_steps
    )


def _has_missing_calls(run: Run) -> bool:
    return run.is_damaged or any(call.tool == "unknown" and not call.args for _, call in run.iter_calls())


def compare_versions(run: Run, stored: Run) -> VersionOrder:
    """Return how `run` relates to `stored`, which has the same id."""
    covers_stored, is_covered = covers_run(run, stored), covers_run(stored, run)
    if stored.is_damaged and not run.is_damaged and (covers_stored or not is_covered or run.has_derived_id):
        # A missing line may have held any step, or the request that starts the next run.
        is_same_run = run.scope == stored.scope or not stored.scope
        if is_same_run and (_matches_text(run.task, stored.task) or _contains_steps(run, stored)):
            return VersionOrder.NEWER
    if is_covered:
        return VersionOrder.EQUAL if covers_stored or run.steps == stored.steps else VersionOrder.OLDER
    if covers_stored:
        return VersionOrder.NEWER
    return _compare_partial_copies(run, stored) if run.format == stored.format else VersionOrder.UNRELATED


def _compare_partial_copies(run: Run, stored: Run) -> VersionOrder:
    is_multipart, extra_step_count = run.format in _MULTIPART_FORMATS, len(run.steps) - len(stored.steps)
    if is_incomplete_copy(stored, run):
        if _has_missing_calls(stored) and not _has_missing_calls(run):
            return VersionOrder.NEWER
        if extra_step_count > 0 and (is_multipart or stored.is_damaged):
            return VersionOrder.NEWER
        if extra_step_count == 0 and run.format in _SESSION_FORMATS:
            return VersionOrder.EQUAL
    if run.is_damaged and run.scope in ("", stored.scope) and _matches_text(run.task, stored.task):
        return VersionOrder.OLDER
    is_older = (run.is_damaged or (is_multipart and extra_step_count < 0)) and is_incomplete_copy(run, stored)
    return VersionOrder.OLDER if is_older else VersionOrder.UNRELATED


def is_incomplete_copy(partial: Run, run: Run) -> bool:
    """Whether `partial` is a copy of `run` that may lack steps, its scope or its subject."""
    has_other_tenant = any(getattr(partial, name) not in ("", getattr(run, name)) for name in ("scope", "subject"))
    return not has_other_tenant and _contains_steps(run, partial)


def _covers_step(step: Step, earlier: Step, is_last: bool) -> bool:
    if step == earlier:
        return True
    if isinstance(step, Message) and isinstance(earlier, Message):
        return step.role == earlier.role and _matches_text(step.text, earlier.text, allow_extra_lines=is_last)
    if isinstance(step, Call) and isinstance(earlier, Call):
        results_match = (
            step.result is not None and step.error == earlier.error and _matches_text(step.result, earlier.result or "")
        )
        return (
            (step.tool, step.by_user) == (earlier.tool, earlier.by_user)
            and _matches_text(_encode_sorted(step.args).decode(), _encode_sorted(earlier.args).decode())
            and (earlier.result is None or results_match)
        )
    return False


def _matches_text(text: str, earlier: str, allow_extra_lines: bool = False) -> bool:
    """A later step can reveal that a value is a secret, so a redaction marker in either text matches any value."""
    if allow_extra_lines:
        line_count = earlier.count("\n") + 1
        text = "\n".join(text.split("\n", line_count)[:line_count])
    return text == earlier or _matches_redacted(text, earlier) or _matches_redacted(earlier, text)


def _matches_redacted(text: str, redacted_text: str) -> bool:
    first, *others = MARKER.split(redacted_text)
    if not others or not text.startswith(first):
        return False
    position = len(first)
    for segment in others[:-1]:
        if (start := text.find(segment, position + 1)) < 0:
            return False
        position = start + len(segment)
    return len(text) > position + len(others[-1]) and text.endswith(others[-1])

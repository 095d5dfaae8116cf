"""Collects the values of a run that must not leak into a note for another run."""

import hashlib
from collections.abc import Iterator

from memory.distil.limits import enforce_limit
from memory.distil.origins import ValueTracer
from memory.distil.procedure_builder import extract_scalars
from trajectories.analysis.call_classifier import classify_call
from trajectories.analysis.identifiers import find_identifiers, is_identifier
from trajectories.analysis.language.values import find_values
from trajectories.analysis.language.words import normalize_text
from trajectories.run import Run

SUBJECT_KEY_PREFIX = "subject:"
_MAX_USED_VALUES = 20_000
_MAX_RESULT_IDENTIFIERS = 4_000
_MAX_VALUE_LENGTH = 200
_MAX_SCANNED_CHARACTERS = 400_000
_SEPARATORS = bytes.maketrans(b"\"'`()[]{}<>,;:=|/\\?&!*", b" " * 22)


def collect_used_values(run: Run, tracer: ValueTracer) -> set[str]:
    """Return the normalized values in the user's text and the agent's arguments."""
    values: set[str] = set()
    for text in _iter_used_values(run, tracer):
        if 1 < len(text) <= _MAX_VALUE_LENGTH:
            values.add(normalize_text(text).strip())
            # A value that is left out would be unknown to the leak detector and to `check`.
            enforce_limit(len(values), _MAX_USED_VALUES, "distinct values in its arguments and user turns")
    return values


def _iter_used_values(run: Run, tracer: ValueTracer) -> Iterator[str]:
    yield run.subject
    yield from (value.text for source in tracer.sources if source.is_user_text for value in source.parse.values)
    arguments = [[*call.args.values()] for _, call in run.iter_calls() if classify_call(call) != "scratch"]
    for text in dict.fromkeys(extract_scalars(arguments, limit=None)):
        yield text
        if " " in text or "/" in text:
            yield from (span.text for span in find_values(text[:1_000]) if span.kind not in ("name", "quote"))


def collect_result_identifiers(tracer: ValueTracer) -> set[str]:
    """Return the identifiers in the tracer's sources, whether or not the agent used them."""
    distinct_tokens: set[bytes] = set()
    remaining_characters = _MAX_SCANNED_CHARACTERS
    for source in tracer.sources:
        if remaining_characters <= 0:
            break
        distinct_tokens.update(source.text[:remaining_characters].encode().translate(_SEPARATORS).split())
        remaining_characters -= len(source.text)
    # Pages are repetitive, so scanning each distinct token once is much faster than scanning the text.
    tokens = b" ".join(token for token in distinct_tokens if len(token) > 4 and not token.isalpha()).decode().lower()
    return set(sorted(set(find_identifiers(tokens)))[:_MAX_RESULT_IDENTIFIERS])


def compute_correlation_keys(run: Run, used_values: set[str]) -> list[str]:
    """Return digests of the task, the subject and the identifiers. Runs that share one are not independent."""
    key_texts = [" ".join(normalize_text(run.task).split()), *sorted(filter(is_identifier, used_values))[:30]]
    subject_keys = (
        [SUBJECT_KEY_PREFIX + _digest_text(normalize_text(run.subject).strip())] if run.subject.strip() else []
    )
    return [*(_digest_text(text) for text in key_texts if text), *subject_keys]


def _digest_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]

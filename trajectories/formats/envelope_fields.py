"""The fields that describe a run, such as `scope` and `outcome`, which may accompany a trace in any format."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from trajectories.formats import cleaning
from trajectories.formats.base import FormatError
from trajectories.formats.messages import parse_tool_definitions
from trajectories.formats.spelling import ENVELOPE_KEYS, fold_spelling, normalize_keys
from trajectories.formats.values import Json, as_dict, as_string, as_text, convert_record
from trajectories.run import Outcome, Run

# Ignoring one of these would serve a run to another tenant, or learn from a failure.
_CRITICAL_KEYS = ("scope", "subject", "outcome")
_UNRELATED_KEYS = {"score"}
_IDENTITY_KEYS = ("id", "scope", "subject")
_TYPES_BY_KEY: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("id", "subject"), (str, int)),
    **dict.fromkeys(("task", "scope", "recall"), (str,)),
    **dict.fromkeys(("metadata", "outcome"), (dict,)),
    "observation": (str, dict, list),
    "tools": (list,),
}


class _ReportedOutcome(Struct):
    success: bool | None
    verifier: str | None = None
    evidence: Any = None


class EnvelopeFields(Struct):
    id: str | int | None = None
    task: str | None = None
    observation: str | dict[str, Any] | list[Any] | None = None
    tools: list[str | dict[str, Any]] | None = None
    outcome: _ReportedOutcome | None = None
    recall: str | None = None
    scope: str | None = None
    subject: str | int | None = None
    metadata: dict[str, Any] | None = None

    def get_outcome(self) -> Outcome | None:
        if self.outcome is None or self.outcome.success is None:
            return None
        return Outcome(self.outcome.success, self.outcome.verifier or "", as_text(self.outcome.evidence))

    def merge(self, later: EnvelopeFields) -> EnvelopeFields:
        """Return these fields, overridden by those that `later` sets."""
        if later is NO_FIELDS or later is self:
            return self
        changes = {key: value for key, value in asdict(later).items() if value not in (None, "")}
        return replace(self, **changes | {"outcome": later.outcome if later.get_outcome() else self.outcome})

    def find_conflict(self, other: EnvelopeFields, keys: tuple[str, ...] = _IDENTITY_KEYS) -> str:
        """Return the first of `keys` that `other` sets to a different value, or ""."""
        return next((key for key in keys if len({getattr(self, key), getattr(other, key)} - {None, ""}) > 1), "")


NO_FIELDS = EnvelopeFields()


def parse_fields(record: Json, *, strict: bool = False) -> EnvelopeFields:
    """Unless `strict`, a non-critical key with a value of another type belongs to the trace, and is ignored."""
    _check_misspelled_keys(record)
    values = {
        key: value
        for key in ENVELOPE_KEYS
        if (value := record.get(key)) is not None
        and (strict or key in _CRITICAL_KEYS or type(value) in _TYPES_BY_KEY[key])
    }
    # In a request log, `success` describes the HTTP request. `true` is too ambiguous to attest a run.
    if record.get("success") is False and "request" not in record:
        values.setdefault("outcome", {"success": False})
    return _convert_fields(values)


def parse_line_fields(record: Json) -> EnvelopeFields:
    """Parse the fields of one line of a log, whose `id` and `metadata` describe that line and not the run."""
    keys = (*_CRITICAL_KEYS, "recall")
    values = {key: record[key] for key in keys if type(record.get(key)) in _TYPES_BY_KEY[key]}
    if "success" not in normalize_keys(values.get("outcome", {})):
        values.pop("outcome", None)
    return _convert_fields(values)


def has_critical_field(record: Json) -> bool:
    return not record.keys().isdisjoint(_CRITICAL_KEYS)


def _convert_fields(values: Json) -> EnvelopeFields:
    if outcome := as_dict(values.get("outcome")):
        values["outcome"] = normalize_keys(outcome)
    return convert_record(values, EnvelopeFields) if values else NO_FIELDS


def _check_misspelled_keys(record: Json) -> None:
    for key, value in record.items():
        if value is None or key in ENVELOPE_KEYS or len(key) > 20 or (name := fold_spelling(key)) in _UNRELATED_KEYS:
            continue
        for expected in _CRITICAL_KEYS:
            if expected not in record and (name == f"{expected}id" or _is_one_edit_apart(name, expected)):
                raise FormatError(f"unknown key {key!r}; rename it to {expected!r}, or move it into 'metadata'")


def _is_one_edit_apart(first: str, second: str) -> bool:
    """Whether one insertion, deletion, substitution or transposition converts `first` to `second`."""
    if abs(len(first) - len(second)) > 1:
        return False
    while first and first[:1] == second[:1]:
        first, second = first[1:], second[1:]
    is_transposed = first[:2] == second[:2][::-1] and first[2:] == second[2:]
    return is_transposed or first[1:] in (second, second[1:]) or first == second[1:]


def apply_fields(run: Run, fields: EnvelopeFields) -> Run:
    """Return `run` with the values that `fields` sets."""
    if fields is NO_FIELDS:
        return run
    changes: Json = {
        "id": as_string(fields.id),
        "task": cleaning.clean_user_text(fields.task or ""),
        "observation": cleaning.clean_tool_text(as_text(fields.observation)),
        "recall": fields.recall,
        "scope": fields.scope,
        "subject": as_string(fields.subject),
    }
    changes = {key: value for key, value in changes.items() if value and value != getattr(run, key)}
    if changes and run.alternate_id is None:
        changes["alternate_id"] = run.id
    if as_string(fields.id):
        changes["has_derived_id"] = False
    return replace(
        run,
        outcome=fields.get_outcome() or run.outcome,
        tools=run.tools or parse_tool_definitions(fields.tools),
        metadata=run.metadata | (fields.metadata or {}),
        **changes,
    )


class FieldApplier:
    """Applies one set of fields to successive runs. The second run gets the id `ID-2`, and so on."""

    def __init__(self, fields: EnvelopeFields) -> None:
        self.fields = fields
        self._run_count = 0

    def apply(self, run: Run) -> Run:
        self._run_count += 1
        if self._run_count > 1 and (run_id := as_string(self.fields.id)):
            return apply_fields(run, replace(self.fields, id=f"{run_id}-{self._run_count}"))
        return apply_fields(run, self.fields)

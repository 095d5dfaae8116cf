import re
import secrets
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

import msgspec
from django.core.exceptions import ValidationError
from django.db import DataError, IntegrityError, connection, transaction
from django.db.models import AutoField, F, Model
from django.utils import timezone
from msgspec.structs import replace

from banks.errors import RequestRefusedError
from banks.models import Bank, Key
from curation import table_registry
from curation.audit import change_log
from curation.audit.change_log import format_count
from curation.export import layout
from curation.export.derived_data import derive_omitted_data
from curation.export.layout import (
    ExportHeader,
    ExportMembership,
    ExportMemoryId,
    ExportRow,
    ExportTrailer,
    get_exported_columns,
)
from curation.export.upgrades import upgrade_row
from curation.models import ChangeAction, ErasureKind
from curation.playbooks.report import SearchReport
from memory.consolidation.edit_anchors import EditAnchors
from memory.consolidation.edits import Edit
from memory.consolidation.id_resolution import toggle_access_scope
from memory.models import Memory
from memory.succession import Membership, Memberships
from reuse.models import Improvement, Playbook
from reuse.notes.playbook_rules import PlaybookRule
from trajectories.factories import create_redactor, get_format_limits, toggle_seal
from trajectories.formats import FormatError
from trajectories.formats.files import to_format_error
from trajectories.formats.records import JsonRecord, iter_file_records
from trajectories.formats.streams import READ_ERRORS, open_decompressed
from trajectories.ingestion.run_store import build_content_fields
from trajectories.models import Consultation, RuleSet, Trajectory, Verdict
from trajectories.run import Run
from trajectories.verification import VerificationFinding, VerifierResult
from trajectories.verification.rules import Rules

_MODELS_BY_LABEL = {model._meta.label_lower: model for model in table_registry.EXPORTED_TABLES}
# Recall and the verification pipeline decode these columns without error handling, so the import validates them.
_JSON_COLUMN_TYPES: dict[type[Model], tuple[str, Any]] = {
    Memory: ("edits", list[Edit]),
    RuleSet: ("source", Rules),
    Verdict: ("findings", list[VerificationFinding]),
    Consultation: ("opinion", VerifierResult),
    Playbook: ("source", list[PlaybookRule]),
    Improvement: ("report", SearchReport),
}
_HEADER_PREFIX = re.compile(rb'\W{0,40}trodden_export"')
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_UPGRADE_HINT = "If a later version wrote the file, upgrade Trodden."
_ROW_ERRORS = (msgspec.ValidationError, ValidationError, IntegrityError, DataError, LookupError, ValueError, TypeError)


def is_export(path: Path) -> bool:
    with suppress(*READ_ERRORS), path.open("rb") as file:
        prefix = open_decompressed(file, get_format_limits().max_run_bytes).read(200)
        # Removing NUL bytes turns UTF-16 into ASCII.
        return bool(_HEADER_PREFIX.match(prefix.replace(b"\0", b"")))
    return False


@transaction.atomic
def restore_export(*, bank: Bank, path: Path, author: str) -> tuple[int, bool]:
    """Atomic. Returns the bank's run count, and False if it was already restored. Raises RequestRefusedError."""
    records = _read_records(path)
    header = _parse_header(next(records))
    bank = Bank.objects.select_for_update(no_key=True).get(pk=bank.pk)
    current_runs = bank.trajectories.filter(superseded=False)
    if bank.changes.filter(act=ChangeAction.IMPORT, details__export=str(header.id)).exists():
        return current_runs.count(), False
    if any(
        table_registry.get_bank_rows(model, bank).exists()
        for model in table_registry.EXPORTED_TABLES
        if model is not Key
    ):
        raise RequestRefusedError(
            f"An export can only be restored into an empty bank, and {bank} is not empty. Name a new one with --bank."
        )
    # The id map is a temporary SQLite file, so that memory use does not grow with the bank.
    with closing(sqlite3.connect("")) as id_database:
        restorer = _Restorer(bank, id_database)
        restorer.restore_records(records, header.trodden_export)
    if header.erasure_key:
        seal = toggle_seal(bank, header.erasure_key)
        Bank.objects.filter(pk=bank.pk).update(erasure_seal=seal, erasures=F("erasures") + 1)
        # The export may come from an earlier release, or from a bank whose erasure had not finished.
        bank.erasure_jobs.create(kind=ErasureKind.RESCAN, author=author)
    warnings = derive_omitted_data(bank, restorer.memberships if header.trodden_export > 1 else None)
    summary = f"Restored {format_count(current_runs.count(), 'run')} from an export of {header.bank}"
    if warnings:
        summary += f"; the curation of {format_count(len(warnings), 'memory')} could not be assigned to any run"
    change_log.log_change(
        bank.pk, author, ChangeAction.IMPORT, summary, details={"export": str(header.id)}, diff="\n".join(warnings)
    )
    return current_runs.count(), True


def _read_records(path: Path) -> Iterator[JsonRecord]:
    try:
        # A run at the size or depth limit must still fit once it is wrapped in its row.
        limits = get_format_limits()
        row_limits = replace(limits, max_run_bytes=2 * limits.max_run_bytes, max_depth=limits.max_depth + 10)
        for record in iter_file_records(path, row_limits):
            if isinstance(record, FormatError):
                raise _build_line_error(record.line, record)
            yield record
    except READ_ERRORS as error:
        raise RequestRefusedError(f"Nothing was restored: {to_format_error(error)}.") from error


def _build_line_error(line_number: int, cause: object) -> RequestRefusedError:
    return RequestRefusedError(f"Nothing was restored: line {line_number}: {cause}".partition("\n")[0])


def _parse_header(record: JsonRecord) -> ExportHeader:
    # Checked first, because a later format may have a different header.
    version = record.value.get("trodden_export") if isinstance(record.value, dict) else None
    if isinstance(version, int) and version > layout.VERSION:
        raise RequestRefusedError(
            f"Nothing was restored: the file has export format {version}, and this Trodden reads formats up to "
            f"{layout.VERSION}. Upgrade Trodden, then import it again."
        )
    try:
        return msgspec.convert(record.value, ExportHeader)
    except msgspec.ValidationError as error:
        raise _build_line_error(record.line, error) from error


class _Restorer:
    def __init__(self, bank: Bank, id_database: sqlite3.Connection) -> None:
        self._bank, self._id_database, self._redactor = bank, id_database, create_redactor()
        self.memberships: Memberships = defaultdict(list)
        id_database.execute("CREATE TABLE ids (name TEXT, old TEXT, new, PRIMARY KEY (name, old)) WITHOUT ROWID")

    def restore_records(self, records: Iterator[JsonRecord], file_version: int) -> None:
        for line_number, record in enumerate(records, 2):
            try:
                line = msgspec.convert(record.value, ExportRow | ExportMemoryId | ExportMembership | ExportTrailer)
                if isinstance(line, ExportRow):
                    for row in upgrade_row(line, file_version):
                        self._restore_row(row)
                elif isinstance(line, ExportMemoryId):
                    key_id = line.private_to and self._require_new_id(Key, line.private_to)
                    self._store_id_mapping(
                        Memory, line.id, str(toggle_access_scope(line.procedure, self._bank.pk, line.scope, key_id))
                    )
                elif isinstance(line, ExportMembership):
                    memory_id, origin_id = (UUID(self._require_new_id(Memory, pk)) for pk in (line.memory, line.origin))
                    membership = Membership(memory_id, origin_id, frozenset(line.steps))
                    self.memberships[self._bank.pk, line.run].append(membership)
                elif line.lines != line_number or next(records, None):
                    raise ValueError(
                        f"the export must have exactly {line.lines} lines, but lines were added or removed"
                    )
                else:
                    connection.check_constraints()
                    return
            except _ROW_ERRORS as error:
                raise _build_line_error(record.line, error) from error
        raise RequestRefusedError("Nothing was restored: the export is truncated; its end line is missing.")

    def _store_id_mapping(self, model: type[Model], old_id: object, new_id: object) -> None:
        self._id_database.execute("REPLACE INTO ids VALUES (?, ?, ?)", [model._meta.label, str(old_id), new_id])

    def _find_new_id(self, model: type[Model], old_id: object) -> Any:
        cursor = self._id_database.execute(
            "SELECT new FROM ids WHERE name = ? AND old = ?", [model._meta.label, str(old_id)]
        )
        return next((new_id for (new_id,) in cursor), None)

    def _require_new_id(self, model: type[Model], old_id: object) -> Any:
        if (new_id := self._find_new_id(model, old_id)) is None:
            raise LookupError(f"no earlier line defines the {model._meta.verbose_name} {old_id}")
        return new_id

    def _restore_row(self, row: ExportRow) -> None:
        if (model := _MODELS_BY_LABEL.get(row.table)) is None:
            raise LookupError(f"this Trodden has no table {row.table[:60]!r}. {_UPGRADE_HINT}")
        run = row.fields.pop("run") if model is Trajectory else None
        values = {name: self._convert_value(model, name, value) for name, value in row.fields.items()}
        old_id = values.pop("id") if isinstance(model._meta.pk, AutoField) else None
        if table_registry.EXPORTED_TABLES[model] == "bank":
            values["bank_id"] = self._bank.pk
        if model is Key:
            # A random digest matches no secret. The row only preserves which key owns which runs.
            values |= {"digest": secrets.token_hex(32), "revoked": values.get("revoked") or timezone.now()}
        elif model is Trajectory:
            values |= build_content_fields(self._redactor.redact_run(msgspec.convert(run, Run)))
        # A column that the file lacks takes its default. A raw save would skip `auto_now`, hence `pre_save`.
        instance = model(**values)
        for name, field in get_exported_columns(model).items():
            if name not in values:
                field.pre_save(instance, add=True)
        if model in _JSON_COLUMN_TYPES:
            name, json_type = _JSON_COLUMN_TYPES[model]
            msgspec.convert(getattr(instance, name), json_type)
        if isinstance(instance, Memory):
            msgspec.convert([instance.edit_anchors, instance.overridden_edits], tuple[EditAnchors | None, list[Edit]])
        # A raw save, as in `loaddata`, preserves the timestamps.
        instance.save_base(raw=True, force_insert=True)
        if old_id is not None:
            self._store_id_mapping(model, old_id, instance.pk)

    def _convert_value(self, model: type[Model], name: str, value: Any) -> Any:
        if (field := get_exported_columns(model).get(name)) is None:
            raise LookupError(f"this Trodden's {model._meta.label_lower} has no field {name[:60]!r}. {_UPGRADE_HINT}")
        if value is not None and isinstance(field.related_model, type):
            return field.to_python(self._require_new_id(field.related_model, value))
        if model is Memory and name == "id":
            return self._require_new_id(Memory, value)
        if model is not Trajectory:
            # Evidence, moves and the audit log contain memory ids that are not foreign keys.
            text = msgspec.json.encode(value).decode()
            value = msgspec.json.decode(_UUID.sub(lambda match: self._find_new_id(Memory, match[0]) or match[0], text))
        if field.choices and value and value not in dict(field.flatchoices):
            raise ValueError(f"{value!r:.60} is not a valid {name} of a {model._meta.verbose_name}")
        return field.to_python(value)

import uuid
from collections.abc import Iterator
from itertools import chain
from typing import IO

import msgspec
from django.db import connection, transaction
from django.db.models import Model

from banks.models import Bank
from curation import table_registry
from curation.export.layout import (
    VERSION,
    ExportHeader,
    ExportMembership,
    ExportMemoryId,
    ExportRow,
    ExportTrailer,
    get_exported_columns,
)
from memory.compilation import anchor_legacy_edits
from memory.consolidation.id_resolution import toggle_access_scope
from memory.models import Contribution, Memory
from memory.succession import iter_memberships
from trajectories.factories import get_erasure_key
from trajectories.models import Trajectory
from trajectories.serialization import unpack_payload

# Small, because one run may be 64 MB.
_RUN_CHUNK_SIZE = 5


def export_bank(*, bank: Bank, output: IO[bytes]) -> int:
    """Writes a consistent snapshot of `bank` to `output`. Returns the run count."""
    is_outermost_transaction = not connection.in_atomic_block
    with transaction.atomic(), connection.cursor() as cursor:
        if is_outermost_transaction:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        erasure_key = get_erasure_key(bank).hex() if bank.forgotten.exists() else ""
        output.write(msgspec.json.encode(ExportHeader(VERSION, uuid.uuid4(), bank.name, erasure_key)) + b"\n")
        line_count = 1
        tables = (_iter_table_lines(model, bank) for model in table_registry.EXPORTED_TABLES)
        for line in chain(*tables, _iter_memberships(bank)):
            output.write(msgspec.json.encode(line) + b"\n")
            line_count += 1
        output.write(msgspec.json.encode(ExportTrailer(line_count + 1)) + b"\n")
        return bank.trajectories.filter(superseded=False).count()


def _iter_memberships(bank: Bank) -> Iterator[ExportMembership]:
    for (_, external_id), membership in iter_memberships(table_registry.get_bank_rows(Contribution, bank)):
        yield ExportMembership(external_id, membership.memory_id, membership.origin_id, sorted(membership.steps))


def _iter_table_lines(model: type[Model], bank: Bank) -> Iterator[ExportRow | ExportMemoryId]:
    rows, table = table_registry.get_bank_rows(model, bank), model._meta.label_lower
    if model is Memory:
        for pk, scope, key_id in rows.values_list("pk", "scope", "private_to").iterator():
            yield ExportMemoryId(pk, toggle_access_scope(pk, bank.pk, scope, key_id), scope, key_id)
    if model is Trajectory:
        for fields in rows.values(*get_exported_columns(model), "payload").iterator(_RUN_CHUNK_SIZE):
            fields["run"] = unpack_payload(fields.pop("payload"), msgspec.Raw)
            yield ExportRow(table, fields)
    else:
        for fields in rows.values(*get_exported_columns(model)).iterator():
            if model is Memory and fields["edit_anchors"] is None and (fields["edits"] or fields["reviewed"]):
                # Its runs still await re-derivation. The file omits the contributions that its edits name.
                anchor_legacy_edits(memory := rows.get(pk=fields["id"]))
                fields["edit_anchors"] = memory.edit_anchors
            yield ExportRow(table, fields)

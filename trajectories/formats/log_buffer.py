"""Buffers the entries of logs until their runs can be read, and tracks which runs an unreadable line may belong to."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from trajectories.formats.base import FormatError, Log, ReaderOutput, RecordOrigin, TooLargeError, format_size
from trajectories.formats.envelope_fields import NO_FIELDS, EnvelopeFields, FieldApplier
from trajectories.formats.records import JsonRecord
from trajectories.formats.values import compute_digest
from trajectories.run import Run

MAX_LOG_ENTRIES = 250_000


class _EntryGroup(Struct):
    line: int
    # The buffer's `gap_count` when the last entry was added.
    gap_count: int
    fields: EnvelopeFields
    size: int = 0
    entries: list[Any] = []
    is_damaged: bool = False
    is_oversized: bool = False


class LogBuffer:
    """Groups log entries by key. Above `max_run_bytes`, the least recently updated half of the groups is flushed."""

    def __init__(self, origin: RecordOrigin) -> None:
        self.origin = origin
        self.current_log: Log | None = None
        self._groups: dict[tuple[Log, str], _EntryGroup] = {}
        self._size = self._entry_count = self._gap_count = self._unassigned_gap_count = 0
        self._adjacent_groups: list[tuple[Log, _EntryGroup]] = []

    def add_gap(self) -> None:
        """Record an unreadable line. It may belong to a group with entries next to it, or on both sides of it."""
        self._gap_count += 1
        self._unassigned_gap_count += 1
        for log, group in self._adjacent_groups:
            self._mark_group(log, group, 1)
            group.gap_count = self._gap_count
        if self.current_log and self.current_log.gap_entry is None:
            self._adjacent_groups = []

    def add_document(self) -> None:
        """Record a line with a complete run, which separates the lines before it from those after it."""
        self._adjacent_groups, self._unassigned_gap_count = [], 0

    def _mark_group(self, log: Log, group: _EntryGroup, gap_count: int) -> None:
        if log.gap_entry is None:
            group.is_damaged = True
        elif not group.is_oversized:
            group.entries += [log.gap_entry] * gap_count
            self._entry_count += gap_count

    def add_record(self, log: Log, record: JsonRecord, fields: EnvelopeFields) -> ReaderOutput:
        self.current_log = log
        entries, updated_groups = list(log.entries(record.value)), {}
        for key, entry in entries:
            group = self._groups.pop((log, key), None) or _EntryGroup(
                record.line, self._gap_count - self._unassigned_gap_count, NO_FIELDS
            )
            self._groups[log, key] = updated_groups[key] = group
            if group.gap_count < self._gap_count:
                self._mark_group(log, group, self._gap_count - group.gap_count)
                group.gap_count = self._gap_count
            if conflicting_key := group.fields.find_conflict(fields):
                raise FormatError(f"`{conflicting_key}` differs from that of an earlier record of the same run")
            group.fields = group.fields.merge(fields)
            if not group.is_oversized:
                yield from self._add_entry(group, entry, record.size // len(entries))
        self._adjacent_groups = [(log, group) for group in updated_groups.values()]
        self._unassigned_gap_count = 0

    def _add_entry(self, group: _EntryGroup, entry: Any, size: int) -> ReaderOutput:
        group.entries.append(entry)
        group.size += size
        self._size += size
        self._entry_count += 1
        max_bytes = self.origin.limits.max_document_bytes
        if group.size > max_bytes or len(group.entries) > MAX_LOG_ENTRIES:
            limit = format_size(max_bytes) if group.size > max_bytes else f"{MAX_LOG_ENTRIES:,} records"
            self._release_group(group)
            group.entries, group.size, group.is_oversized = [], 0, True
            yield TooLargeError(f"the log is larger than the limit of {limit}", group.line)

    def _release_group(self, group: _EntryGroup) -> None:
        self._size -= group.size
        self._entry_count -= len(group.entries)

    def flush(self, *, is_final: bool) -> Iterator[tuple[int, ReaderOutput]]:
        """Yield (first line, lazy output) for the groups that leave the buffer."""
        if not (is_final or self._size > self.origin.limits.max_run_bytes or self._entry_count > MAX_LOG_ENTRIES):
            return
        batches: dict[tuple[Log, bytes], list[_EntryGroup]] = {}
        for log, key in list(islice(self._groups, len(self._groups) // (1 if is_final else 2))):
            self._release_group(group := self._groups.pop((log, key)))
            if not group.is_oversized:
                batches.setdefault((log, msgspec.json.encode(group.fields)), []).append(group)
        for (log, _), groups in batches.items():
            groups.sort(key=lambda group: group.line)
            yield groups[0].line, self._read_groups(log, groups)

    def _read_groups(self, log: Log, groups: list[_EntryGroup]) -> ReaderOutput:
        # A run may span groups, so it is intact only if the intact groups alone produce it.
        intact_digests = None
        if any(group.is_damaged for group in groups):
            entries = [entry for group in groups if not group.is_damaged for entry in group.entries]
            outputs = log.read(entries, self.origin) if entries else ()
            intact_digests = {compute_digest(output.steps) for output in outputs if isinstance(output, Run)}
        applier = FieldApplier(groups[0].fields)
        for output in log.read([entry for group in groups for entry in group.entries], self.origin):
            if isinstance(output, Run):
                is_damaged = intact_digests is not None and compute_digest(output.steps) not in intact_digests
                yield applier.apply(replace(output, is_damaged=True) if is_damaged else output)
            else:
                yield output

"""Reads files that a trace references, such as a subagent's log."""

from collections.abc import Iterator
from pathlib import Path

from trajectories.formats.base import FormatError, ReadLimits, TooLargeError, format_size
from trajectories.formats.log_buffer import MAX_LOG_ENTRIES
from trajectories.formats.records import iter_file_records
from trajectories.formats.streams import READ_ERRORS
from trajectories.formats.values import Json


def iter_related_records(path: Path, limits: ReadLimits, errors: list[FormatError]) -> Iterator[Json]:
    """Yield the JSON objects in `path`. Append read errors to `errors`, prefixed with the file name."""
    size = 0
    try:
        for line_count, record in enumerate(iter_file_records(path, limits), 1):
            if line_count > MAX_LOG_ENTRIES:
                errors.append(TooLargeError(f"{path.name} is larger than the limit of {MAX_LOG_ENTRIES:,} records"))
                return
            if isinstance(record, FormatError):
                errors.append(record.with_prefix(f"{path.name}: "))
            elif (size := size + record.size) > limits.max_document_bytes:
                errors.append(
                    TooLargeError(f"{path.name} is larger than the limit of {format_size(limits.max_document_bytes)}")
                )
                return
            elif isinstance(record.value, dict):
                yield record.value
    except TooLargeError as error:
        errors.append(error.with_prefix(f"{path.name}: "))
    except READ_ERRORS as error:
        errors.append(FormatError(f"{path.name}: {error}"))


def read_first_record(path: Path, limits: ReadLimits) -> Json:
    return next(iter_related_records(path, limits, []), {})

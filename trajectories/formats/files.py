"""Finds and reads trace files, including those inside archives."""

import os
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO

from trajectories.formats.archives import ARCHIVE_ERRORS, extract_archive, is_archive, read_inspect_records
from trajectories.formats.base import FormatError, ReadLimits, RecordOrigin, TooLargeError
from trajectories.formats.reading import (
    ReadResults,
    UnknownFormatError,
    build_unknown_format_error,
    flatten_record,
    read_records,
)
from trajectories.formats.records import JsonRecord, RecordIterator, iter_file_records, iter_stream_records
from trajectories.formats.registry import detect_format
from trajectories.formats.streams import READ_ERRORS, get_max_expanded_bytes, open_decompressed
from trajectories.run import Run

_TRACE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")
_SKIPPED_DIRECTORIES = {".git", ".venv", "node_modules", "__MACOSX"}
_MAX_UNKNOWN_RECORDS = 100


def find_trace_files(path: Path) -> Iterator[Path]:
    """Yield `path` if it is not a directory. Otherwise yield its traces, except those that another trace inlines."""
    if not path.is_dir():
        yield path
        return
    for directory, subdirectories, file_names in os.walk(path):
        subdirectories[:] = sorted(set(subdirectories) - _SKIPPED_DIRECTORIES)
        for name in sorted(file_names):
            file, base_name = Path(directory, name), name.lower().removesuffix(".gz")
            if name.startswith("._") or not file.is_file():
                continue
            if base_name.endswith(".eval") or (base_name.endswith(_TRACE_SUFFIXES) and _is_standalone_trace(file)):
                yield file


def _is_standalone_trace(file: Path) -> bool:
    """A malformed file may be a trace, so it returns True and `read_file` reports the error."""
    limits, has_errors = ReadLimits(), False
    try:
        for parsed in islice(iter_file_records(file, limits), _MAX_UNKNOWN_RECORDS):
            if not isinstance(parsed, JsonRecord):
                has_errors = True
                continue
            for record, _ in islice(flatten_record(parsed), _MAX_UNKNOWN_RECORDS):
                if isinstance(record.value, dict) and (format := detect_format(record.value)):
                    return not (format.is_part and format.is_part(record.value, file, limits))
    except (*READ_ERRORS, FormatError):
        return True
    return has_errors


def read_file(path: Path, limits: ReadLimits, *, extract_archives: bool = True) -> ReadResults:
    try:
        with path.open("rb") as file:
            max_bytes = get_max_expanded_bytes(os.fstat(file.fileno()).st_size, limits)
            stream = open_decompressed(file, max_bytes)
            if not stream.read(1):
                yield FormatError("the file is empty")
            stream.seek(0)
            if is_archive(stream):
                yield from read_archive(stream, max_bytes, limits, allow_extraction=extract_archives)
            else:
                records = _iter_records_until_error(stream, limits)
                yield from _collapse_unknown_format_errors(read_records(records, RecordOrigin(limits, path)))
    except READ_ERRORS as error:
        yield to_format_error(error)


def _iter_records_until_error(stream: IO[bytes], limits: ReadLimits) -> RecordIterator:
    """Yield a read error instead of raising it, so that the log entries buffered before it are still read."""
    try:
        yield from iter_stream_records(stream, limits)
    except READ_ERRORS as error:
        yield to_format_error(error)


def to_format_error(error: Exception) -> FormatError:
    if isinstance(error, FormatError):
        return error
    if isinstance(error, UnicodeError):
        return FormatError("the text is not UTF-8 or UTF-16; save it as UTF-8")
    if isinstance(error, EOFError):
        return FormatError("the compressed data is truncated")
    return FormatError(f"cannot be read: {getattr(error, 'strerror', None) or error}")


def _collapse_unknown_format_errors(results: ReadResults) -> ReadResults:
    """Report a file in an unknown format with one error instead of one for each line."""
    unknown_errors: list[FormatError] = []
    for result in results:
        if not isinstance(result, UnknownFormatError):
            yield from unknown_errors
            yield result
            yield from results
            return
        unknown_errors.append(result)
        if len(unknown_errors) == _MAX_UNKNOWN_RECORDS:
            break
    yield from unknown_errors[:1]


def read_archive(
    stream: IO[bytes], max_bytes: int, limits: ReadLimits, *, allow_extraction: bool = True
) -> ReadResults:
    try:
        if (records := read_inspect_records(stream, max_bytes, limits)) is not None:
            yield from read_records(records, RecordOrigin(limits))
        elif allow_extraction:
            yield from _read_extracted_files(stream, max_bytes, limits)
        else:
            yield FormatError(
                "an archive in a request body or in another archive must be an Inspect log; extract it first"
            )
    except TooLargeError as error:
        yield error
    except (*ARCHIVE_ERRORS, ValueError) as error:
        yield FormatError(f"the archive is corrupt: {error}")


def _read_extracted_files(stream: IO[bytes], max_bytes: int, limits: ReadLimits) -> ReadResults:
    # Extract to disk, so that readers can find subagent logs by path.
    with tempfile.TemporaryDirectory(prefix="trodden-") as directory_name:
        extract_archive(stream, directory := Path(directory_name), max_bytes)
        if not (files := list(find_trace_files(directory))):
            yield build_unknown_format_error("an archive with no trace files")
        for file in files:
            for result in read_file(file, limits, extract_archives=False):
                yield result if isinstance(result, Run) else result.with_prefix(f"{file.relative_to(directory)}: ")

"""Parses bytes into JSON records, from JSON Lines or pretty-printed documents."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count, islice, pairwise
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec import Struct

from trajectories.formats.base import FormatError, ReadLimits, TooLargeError, format_size
from trajectories.formats.streams import get_max_expanded_bytes, open_decompressed
from trajectories.formats.value_count import (
    ValueBudget,
    check_embedded_value_count,
    check_value_count,
    create_embedded_budget,
)
from trajectories.formats.values import LENIENT_DECODER, build_depth_error, check_depth, decode_json, make_encodable

_CHUNK_SIZE = 2**20
_MAX_ERRORS = 100  # Locating each error in a pretty-printed file counts lines from its start.
_VALUE_START = re.compile(r"\S")
_NEXT_RECORD = re.compile(r"\n(?=[{\[])")


class JsonRecord(Struct):
    line: int
    size: int
    value: Any
    # The 1-based position in the enclosing list, or 0 for a top-level record.
    item_number: int = 0


class NotJsonError(FormatError):
    """The text is not JSON at all, as opposed to malformed JSON."""


type RecordIterator = Iterator[JsonRecord | FormatError]


def _open_text(stream: IO[bytes]) -> io.TextIOWrapper:
    encoding = json.detect_encoding(stream.read(4))
    stream.seek(0)
    return io.TextIOWrapper(stream, encoding, errors="surrogateescape")


def iter_body_records(data: bytes, limits: ReadLimits) -> RecordIterator:
    return _parse_documents(_open_text(io.BytesIO(data)).read(), 1, limits)


def iter_file_records(path: Path, limits: ReadLimits) -> RecordIterator:
    with path.open("rb") as file:
        max_bytes = get_max_expanded_bytes(path.stat().st_size, limits)
        yield from iter_stream_records(open_decompressed(file, max_bytes), limits)


def iter_stream_records(stream: IO[bytes], limits: ReadLimits) -> RecordIterator:
    """Stream one line at a time, unless the first three lines show that records span several lines."""
    text = _open_text(stream)
    lines = _iter_lines(text, limits)
    first_lines: list[tuple[int, str | None]] = []
    for line_number, line in islice(lines, 3):
        first_lines.append((line_number, line))
        if len(first_lines) > 1 and (line or "")[:1] != "{":
            continue
        record = _parse_line(line_number, line, limits)
        if isinstance(record, JsonRecord) or line is None or _is_oversized_record(record, line):
            yield from (_parse_line(*earlier, limits) for earlier in first_lines[:-1])
            yield from chain([record], (_parse_line(*later, limits) for later in lines))
            return
        if line.strip() in ("[", "{"):
            break
    if first_lines:
        blank_line_counts = [0, *(later[0] - earlier[0] - 1 for earlier, later in pairwise(first_lines))]
        document = "".join(
            "\n" * blank_line_count + (line or "")
            for blank_line_count, (_, line) in zip(blank_line_counts, first_lines, strict=True)
        )
        max_chunks = limits.max_document_bytes // _CHUNK_SIZE + 1
        document += "".join(islice(iter(lambda: text.read(_CHUNK_SIZE), ""), max_chunks))
        yield from _parse_documents(document, first_lines[0][0], limits)


def _is_oversized_record(error: FormatError, line: str) -> bool:
    return isinstance(error, TooLargeError) and line.rstrip().endswith(("}", "]"))


def _iter_lines(text: IO[str], limits: ReadLimits) -> Iterator[tuple[int, str | None]]:
    """Yield (line number, line) for each non-blank line. The line is None if it exceeds `max_document_bytes`."""
    for line_number, line in enumerate(iter(lambda: text.readline(limits.max_document_bytes + 1), ""), 1):
        if len(line) > limits.max_document_bytes:
            while line and not line.endswith("\n"):
                line = text.readline(_CHUNK_SIZE)
            yield line_number, None
        elif not line.isspace():
            # Concatenated files have a BOM at the start of each original file.
            yield line_number, line.removeprefix("\ufeff")


def _build_document_size_error(limits: ReadLimits, line: int) -> TooLargeError:
    max_size = format_size(limits.max_document_bytes)
    return TooLargeError(f"one JSON value is larger than {max_size}; write one run per line (JSON Lines) instead", line)


def _parse_line(line_number: int, line: str | None, limits: ReadLimits) -> JsonRecord | FormatError:
    if line is None:
        return _build_document_size_error(limits, line_number)
    if encoding_error := _find_encoding_error(line, line_number):
        return encoding_error
    try:
        check_value_count(line, limits)
        record = JsonRecord(line_number, len(line), decode_json(line))
        return _validate_record(record, limits, create_embedded_budget(line, limits))
    except TooLargeError as error:
        return error.with_line(line_number)
    except json.JSONDecodeError as error:
        return _build_syntax_error(error, 0, line_number)
    except RecursionError:
        return build_depth_error(limits.max_depth).with_line(line_number)


def _validate_record(record: JsonRecord, limits: ReadLimits, budget: ValueBudget | None) -> JsonRecord | FormatError:
    try:
        check_depth(record.value, limits.max_depth)
        if budget:
            check_embedded_value_count(record.value, budget)
    except TooLargeError as error:
        return error.with_line(record.line)
    return record


def _find_encoding_error(text: str, line: int) -> FormatError | None:
    if text.isascii():
        return None
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return FormatError("the text is not UTF-8 or UTF-16; save it as UTF-8", line + text.count("\n", 0, error.start))
    return None


def _build_syntax_error(error: json.JSONDecodeError, start: int, line: int) -> FormatError:
    if not error.doc[start : start + 200].lstrip().startswith(("{", "[", '"')):
        return NotJsonError("not JSON", line)
    if not _VALUE_START.search(error.doc, error.pos) or error.msg.startswith("Unterminated"):
        return FormatError("the JSON is truncated", line)
    return FormatError(f"not valid JSON: {error.msg.removesuffix(' at').lower()} at column {error.colno}", line)


def _parse_documents(text: str, line: int, limits: ReadLimits) -> RecordIterator:
    if len(text) > limits.max_document_bytes:
        yield _build_document_size_error(limits, line)
    elif encoding_error := _find_encoding_error(text, line):
        yield encoding_error
    else:
        budget = create_embedded_budget(text, limits)
        try:
            check_value_count(text, limits)
            yield _validate_record(JsonRecord(line, len(text), msgspec.json.decode(text)), limits, budget)
        except TooLargeError as error:
            yield error.with_line(line)
        except msgspec.DecodeError, RecursionError:
            yield from _parse_concatenated_json(text, line, limits, budget)


def _recover_list_items(
    text: str, position: int, line: int, limits: ReadLimits, budget: ValueBudget | None
) -> RecordIterator:
    """Yield the items of a malformed JSON list that precede the syntax error."""
    separator = "["
    with suppress(json.JSONDecodeError, RecursionError):
        for item_number in count(1):
            if not text.startswith(separator, position) or not (start := _VALUE_START.search(text, position + 1)):
                return
            value, end = LENIENT_DECODER.raw_decode(text, start.start())
            yield _validate_record(JsonRecord(line, end - position, make_encodable(value), item_number), limits, budget)
            next_match = _VALUE_START.search(text, end)
            separator, position = ",", next_match.start() if next_match else end


def _parse_concatenated_json(
    text: str, first_line: int, limits: ReadLimits, budget: ValueBudget | None
) -> RecordIterator:
    """Parse consecutive JSON values. After an error, resume at the next line that starts with `{` or `[`."""
    position = record_start = error_count = 0
    line = first_line
    while error_count < _MAX_ERRORS and (start := _VALUE_START.search(text, position)):
        line += text.count("\n", record_start, start.start())
        record_start = start.start()
        try:
            value, position = LENIENT_DECODER.raw_decode(text, record_start)
            yield _validate_record(JsonRecord(line, position - record_start, make_encodable(value)), limits, budget)
            continue
        except json.JSONDecodeError as error:
            yield from _recover_list_items(text, record_start, line, limits, budget)
            yield _build_syntax_error(error, record_start, first_line + error.lineno - 1)
            if text[record_start] == "[":
                return
        except RecursionError:
            yield build_depth_error(limits.max_depth).with_line(line)
        error_count += 1
        next_match = _NEXT_RECORD.search(text, record_start)
        position = next_match.end() if next_match else len(text)
    if error_count == _MAX_ERRORS:
        yield FormatError(f"stopped reading after {error_count} malformed records", line)

"""Converts JSON records to runs: detects each record's format, buffers log entries and enforces `ReadLimits`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec

from trajectories.formats import claude_code, codex, envelope, exchanges, message_list
from trajectories.formats.base import (
    Document,
    Format,
    FormatError,
    Log,
    ReaderOutput,
    ReadLimits,
    RecordOrigin,
    TooLargeError,
    format_size,
)
from trajectories.formats.envelope_fields import (
    NO_FIELDS,
    FieldApplier,
    apply_fields,
    has_critical_field,
    parse_fields,
    parse_line_fields,
)
from trajectories.formats.log_buffer import LogBuffer
from trajectories.formats.records import JsonRecord, NotJsonError, RecordIterator
from trajectories.formats.registry import detect_format, load_formats
from trajectories.formats.spans import otel
from trajectories.formats.spelling import ENVELOPE_KEYS, normalize_keys
from trajectories.formats.values import Json, as_list, build_depth_error, check_depth, describe_type, get_first
from trajectories.run import Call, Run, Step

type ReadResults = Iterator[Run | FormatError]
_WRAPPER_KEYS = ("data", "spans", "traces", "runs", "items", "history", "conversation")
_AGENT_LOGS = (claude_code.FORMAT, codex.FORMAT)
_MAX_CONSECUTIVE_ERRORS = 10_000


class UnknownFormatError(FormatError):
    pass


def build_unknown_format_error(description: str, line: int = 0) -> UnknownFormatError:
    supported = "; ".join(format.name for format in load_formats())
    return UnknownFormatError(f"unknown trace format: got {description}. Supported formats: {supported}", line)


def describe_value(value: Any) -> str:
    if isinstance(value, dict):
        keys = ", ".join(repr(key[:40]) for key in list(value)[:8])
        return f"an object with the keys {keys} and no 'messages'" if keys else "an object with no 'messages'"
    return "an empty list" if value == [] else describe_type(value)


def check_steps(steps: list[Step], limits: ReadLimits) -> None:
    if len(steps) > limits.max_steps:
        raise TooLargeError(f"the run has {len(steps):,} steps; the limit is {limits.max_steps:,}")
    check_depth([step.args for step in steps if isinstance(step, Call)], limits.max_depth)
    if len(msgspec.json.encode(steps)) > limits.max_run_bytes:
        raise build_run_size_error(limits)


def build_run_size_error(limits: ReadLimits) -> TooLargeError:
    return TooLargeError(f"the run is larger than the limit of {format_size(limits.max_run_bytes)}")


def _validate_run(run: Run, limits: ReadLimits) -> Run | FormatError:
    try:
        check_steps(run.steps, limits)
    except TooLargeError as error:
        return error
    if len(msgspec.json.encode(run)) > limits.max_run_bytes:
        return build_run_size_error(limits)
    return run if run.task else FormatError("the run has no task: set `task`, or include a user message in `messages`")


def run_reader(read: Callable[[], ReaderOutput], line: int, limits: ReadLimits, item_number: int = 0) -> ReadResults:
    def add_location(error: FormatError) -> FormatError:
        return type(error)(f"item {item_number}: {error.message}", line) if item_number else error.with_line(line)

    try:
        for output in read():
            result = _validate_run(output, limits) if isinstance(output, Run) else output
            yield result if isinstance(result, Run) else add_location(result)
    except FormatError as error:
        yield add_location(error)
    except RecursionError:
        yield add_location(build_depth_error(limits.max_depth))


def flatten_record(
    record: JsonRecord, wrapper: FieldApplier | None = None
) -> Iterator[tuple[JsonRecord, FieldApplier | None]]:
    """Yield a message list as one envelope, and any other list, top-level or in an API wrapper, item by item.

    Each record is paired with the envelope fields of its wrappers.
    """
    value = record.value
    if isinstance(value, dict):
        value = normalize_keys(original := value)
        if "messages" in value and (respelled_keys := (value.keys() - original.keys()) & set(ENVELOPE_KEYS)):
            # Applied like a wrapper's fields, so that the run replaces a copy that was stored without them.
            fields = parse_fields({key: value.pop(key) for key in respelled_keys}, strict=True)
            wrapper = FieldApplier(wrapper.fields.merge(fields) if wrapper else fields)
        record.value = value
        items = get_first(value, *_WRAPPER_KEYS)
        if as_list(items) and not detect_format(value):
            if (fields := parse_fields(value)) is not NO_FIELDS:
                wrapper = FieldApplier(wrapper.fields.merge(fields) if wrapper else fields)
            value = items
    if not isinstance(value, list) or not value:
        yield record, wrapper
    elif any(isinstance(item, dict) and detect_format(item) is message_list.FORMAT for item in value[:3]):
        yield JsonRecord(record.line, record.size, {"messages": value}, record.item_number), wrapper
    else:
        for item_number, item in enumerate(value, 1):
            yield from flatten_record(JsonRecord(record.line, record.size // len(value), item, item_number), wrapper)


def _select_format(value: Any, current_log: Log | None) -> Format | None:
    if not isinstance(value, dict):
        return None
    detected = detect_format(value)
    if detected is None and "type" not in value and has_critical_field(value):
        return None
    # Agent logs add record types in every release, and some contain unwrapped messages.
    return current_log if current_log in _AGENT_LOGS and detected in (None, message_list.FORMAT) else detected


def _read_document(format: Document, value: Json, origin: RecordOrigin, wrapper: FieldApplier | None) -> ReaderOutput:
    fields = parse_fields(value)
    # The envelope's reader applies the fields itself.
    applier = FieldApplier(NO_FIELDS if format is envelope.FORMAT else fields)
    for output in format.read(value, origin):
        if not isinstance(output, Run):
            yield output
        elif wrapper:
            yield applier.apply(apply_fields(wrapper.apply(output), fields))
        else:
            yield applier.apply(output)


def _buffer_record(buffer: LogBuffer, log: Log, record: JsonRecord, wrapper: FieldApplier | None) -> ReaderOutput:
    if log is exchanges.FORMAT:  # Its reader applies a record's fields to that record's conversation.
        fields = NO_FIELDS
    elif log is otel.FORMAT and otel.is_export(record.value):
        fields = parse_fields(record.value)
    elif log is claude_code.FORMAT and "message" not in record.value:  # Its other records have their own `scope`.
        fields = NO_FIELDS
    else:
        fields = parse_line_fields(record.value)
    return buffer.add_record(log, record, wrapper.fields.merge(fields) if wrapper else fields)


def _read_record(parsed: JsonRecord, buffer: LogBuffer) -> ReadResults:
    origin = buffer.origin
    for record, wrapper in flatten_record(parsed):
        format = _select_format(record.value, buffer.current_log)
        if format is None:
            if buffer.current_log:
                buffer.add_gap()
            yield build_unknown_format_error(describe_value(record.value), record.line)
        elif isinstance(format, Document):
            buffer.add_document()
            read = partial(_read_document, format, record.value, origin, wrapper)
            yield from run_reader(read, record.line, origin.limits, record.item_number)
        else:
            read = partial(_buffer_record, buffer, format, record, wrapper)
            for error in run_reader(read, record.line, origin.limits, record.item_number):
                buffer.add_gap()
                yield error


def _read_record_or_error(parsed: JsonRecord | FormatError, buffer: LogBuffer) -> ReadResults:
    try:
        if isinstance(parsed, NotJsonError):
            raise build_unknown_format_error("text that is not JSON")
        if isinstance(parsed, FormatError):
            raise parsed
        yield from _read_record(parsed, buffer)
    except FormatError as error:
        buffer.add_gap()
        yield error.with_line(parsed.line)


def _flush_buffer(buffer: LogBuffer, *, is_final: bool) -> ReadResults:
    for line, outputs in buffer.flush(is_final=is_final):
        yield from run_reader(partial(iter, outputs), line, buffer.origin.limits)


def _read_until_error_limit(records: RecordIterator, buffer: LogBuffer) -> ReadResults:
    error_count = 0
    for parsed in records:
        previous_error_count = error_count
        for result in _read_record_or_error(parsed, buffer):
            yield result
            error_count = error_count + 1 if isinstance(result, FormatError) else 0
            if error_count == _MAX_CONSECUTIVE_ERRORS:
                yield TooLargeError(f"stopped reading after {error_count:,} consecutive invalid records", parsed.line)
                return
        if error_count == previous_error_count:
            error_count = 0
        yield from _flush_buffer(buffer, is_final=False)


def read_records(records: RecordIterator, origin: RecordOrigin) -> ReadResults:
    buffer = LogBuffer(origin)
    yield from _read_until_error_limit(records, buffer)
    yield from _flush_buffer(buffer, is_final=True)

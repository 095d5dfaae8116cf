"""Parses the supported trace formats into the canonical `Run`."""

import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from trajectories.formats.archives import is_archive
from trajectories.formats.base import FormatError, ReadLimits, ReadProblem, RecordOrigin, TooLargeError
from trajectories.formats.files import find_trace_files, read_archive, read_file, to_format_error
from trajectories.formats.messages import check_message_count, conversation
from trajectories.formats.reading import ReadResults, build_run_size_error, check_steps, read_records
from trajectories.formats.records import iter_body_records
from trajectories.formats.streams import READ_ERRORS, open_decompressed
from trajectories.formats.text_actions import convert_text_actions
from trajectories.formats.transcript import build_steps
from trajectories.formats.values import build_depth_error, build_type_error, check_depth, make_encodable
from trajectories.run import Run, Step

__all__ = [
    "FormatError",
    "ReadLimits",
    "ReadProblem",
    "TooLargeError",
    "find_trace_files",
    "read_body",
    "read_messages",
    "read_objects",
    "read_path",
]
_MAX_BODY_RUNS = 50_000


def read_path(path: Path, limits: ReadLimits) -> Iterator[Run | ReadProblem]:
    """Yield the runs in the file at `path`, and a `ReadProblem` for each record that cannot be parsed."""
    for result in read_file(path, limits):
        yield result if isinstance(result, Run) else ReadProblem(str(path), result.line, result.message)


def read_body(data: bytes, limits: ReadLimits) -> list[Run]:
    """Return every run in the request body `data`. Raise the first `FormatError`."""
    runs = []
    try:
        for result in _iter_body_results(data, limits):
            if isinstance(result, FormatError):
                raise result
            runs.append(result)
            if len(runs) > _MAX_BODY_RUNS:
                raise TooLargeError(f"the request body has more than {_MAX_BODY_RUNS:,} runs; send several requests")
    except READ_ERRORS as error:
        raise to_format_error(error) from None
    if not runs:
        raise FormatError("the request body contains no runs")
    return runs


def read_objects(bodies: Iterable[object], limits: ReadLimits) -> list[Run]:
    """Serialize each of `bodies` as JSON and parse it with `read_body`."""
    return [run for body in bodies for run in read_body(json.dumps(body).encode(), limits)]


def _iter_body_results(data: bytes, limits: ReadLimits) -> ReadResults:
    data = open_decompressed(io.BytesIO(data), limits.max_run_bytes).read()
    if len(data) > limits.max_run_bytes:
        raise build_run_size_error(limits)
    if is_archive(stream := io.BytesIO(data)):
        return read_archive(stream, limits.max_run_bytes, limits, allow_extraction=False)
    return read_records(iter_body_records(data, limits), RecordOrigin(limits))


def read_messages(messages: list[Any], limits: ReadLimits) -> list[Step]:
    """Return the steps of an unfinished run from `messages`, in any supported dialect."""
    if not isinstance(messages, list):
        raise build_type_error("messages", "a list", messages)
    check_message_count(messages, limits)
    check_depth(messages, limits.max_depth)
    try:
        steps = build_steps(convert_text_actions(conversation(make_encodable(messages))))
    except RecursionError:
        raise build_depth_error(limits.max_depth) from None
    check_steps(steps, limits)
    return steps

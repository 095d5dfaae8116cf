"""Reads zip and tar archives, with limits on the expanded size and the member count."""

import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from compression.zstd import ZstdError
from lzma import LZMAError
from pathlib import Path, PurePosixPath
from typing import IO

from trajectories.formats.base import FormatError, ReadLimits, TooLargeError
from trajectories.formats.records import JsonRecord, RecordIterator, iter_stream_records
from trajectories.formats.streams import build_expansion_error
from trajectories.formats.values import get_nested

ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, ZstdError, NotImplementedError, RuntimeError, LZMAError)
_MAX_MEMBERS = 100_000
_INSPECT_HEADERS = ("header.json", "_journal/start.json")


def is_archive(stream: IO[bytes]) -> bool:
    header = stream.read(262)
    stream.seek(0)
    return header.startswith(b"PK\x03\x04") or header[257:] == b"ustar"


def read_inspect_records(stream: IO[bytes], max_bytes: int, limits: ReadLimits) -> RecordIterator | None:
    """Return one record for each sample of an Inspect log, or None if `stream` is another kind of archive."""
    archive = _open_zip(stream)
    header_name = next((name for name in _INSPECT_HEADERS if archive and name in archive.namelist()), None)
    if archive is None or header_name is None:
        return None
    _check_size(sum(member.file_size for member in archive.infolist()), len(archive.infolist()), max_bytes)
    return _iter_samples(archive, header_name, limits)


def _iter_samples(archive: zipfile.ZipFile, header_name: str, limits: ReadLimits) -> RecordIterator:
    eval_spec = None
    # A retried sample has two members with the same name. Opening by name returns the later one.
    for name in [header_name, *sorted({name for name in archive.namelist() if name.startswith("samples/")})]:
        with archive.open(name) as member:
            for record in iter_stream_records(member, limits):
                if isinstance(record, FormatError):
                    yield record.with_prefix(f"{name}: ")
                elif name == header_name:
                    eval_spec = get_nested(record.value, "eval")
                else:
                    yield JsonRecord(0, record.size, {"eval": eval_spec or {}, "samples": [record.value]})


def _open_zip(stream: IO[bytes]) -> zipfile.ZipFile | None:
    stream.seek(0)
    is_zip = stream.read(2) == b"PK"
    # ZipFile loads the whole central directory, so its entries are counted first.
    entry_count = 0
    while is_zip and (chunk := stream.read(2**20)):
        _check_size(0, entry_count := entry_count + chunk.count(b"PK\x01\x02"), 0)
    stream.seek(0)
    return zipfile.ZipFile(stream) if is_zip else None


def _check_size(size: int, member_count: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise build_expansion_error(max_bytes)
    if member_count > _MAX_MEMBERS:
        raise TooLargeError(f"the archive contains more than {_MAX_MEMBERS:,} files")


def _iter_members(stream: IO[bytes]) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    if archive := _open_zip(stream):
        for entry in archive.infolist():
            yield entry.filename, entry.file_size, None if entry.is_dir() else archive.open(entry)
    else:
        with tarfile.open(fileobj=stream, mode="r:") as tar:
            for member in tar:
                yield member.name, member.size, tar.extractfile(member) if member.isfile() else None


def extract_archive(stream: IO[bytes], output_directory: Path, max_bytes: int) -> None:
    """Extract regular files only, and never outside `output_directory`.

    Declared sizes are safe to check against `max_bytes`: neither zipfile nor tarfile reads past them.
    """
    total_bytes = 0
    for member_count, (name, size, content) in enumerate(_iter_members(stream), 1):
        _check_size(total_bytes := total_bytes + size, member_count, max_bytes)
        parts = [part for part in PurePosixPath(name.replace("\\", "/")).parts if part.strip("/.")]
        if content and parts:
            output_path = output_directory.joinpath(*(part.replace(":", "_") for part in parts))
            output_path.parent.mkdir(parents=True, exist_ok=True)
            with content, output_path.open("wb") as output_file:
                shutil.copyfileobj(content, output_file)

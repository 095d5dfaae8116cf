"""Opens a stream that may be gzipped, with a limit on its decompressed size."""

import gzip
import io
import zlib
from typing import IO, Any

from trajectories.formats.base import ReadLimits, TooLargeError, format_size

READ_ERRORS = (OSError, EOFError, zlib.error, UnicodeError, TooLargeError)
_MAX_EXPANSION_RATIO = 500  # Real logs compress 5 to 50 times, and one repeated byte about 1,000 times.


def build_expansion_error(max_bytes: int) -> TooLargeError:
    return TooLargeError(f"the compressed data expands past the limit of {format_size(max_bytes)}")


def get_max_expanded_bytes(size: int, limits: ReadLimits) -> int:
    return max(limits.max_run_bytes, size * _MAX_EXPANSION_RATIO)


class _BoundedGzipReader(io.RawIOBase):
    def __init__(self, source: IO[bytes], max_bytes: int) -> None:
        self.file = gzip.GzipFile(fileobj=source)
        self.max_bytes = max_bytes

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if offset > self.max_bytes or whence == io.SEEK_END:
            raise build_expansion_error(self.max_bytes)
        return self.file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        # `readinto1` returns all the data of a truncated stream before it raises EOFError.
        byte_count = self.file.readinto1(buffer)
        if self.file.tell() > self.max_bytes:
            raise build_expansion_error(self.max_bytes)
        return byte_count


def open_decompressed(stream: IO[bytes], max_bytes: int) -> IO[bytes]:
    is_gzip = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    return io.BufferedReader(_BoundedGzipReader(stream, max_bytes)) if is_gzip else stream

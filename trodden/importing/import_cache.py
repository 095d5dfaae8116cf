import hashlib
import os
from pathlib import Path

import msgspec
from django.conf import settings

# The size, and the modification time in nanoseconds.
FileSignature = tuple[int, int]


def get_file_signature(file: Path) -> FileSignature:
    try:
        file_stat = file.stat()
    except OSError:
        # The error is reported when the file is read.
        return 0, 0
    return file_stat.st_size, file_stat.st_mtime_ns


class ImportCache:
    """The signatures of the files fully imported into `destination`. If it is lost, the files are only read again."""

    def __init__(self, destination: str) -> None:
        self._path = settings.HOME / "imports" / f"{hashlib.sha256(destination.encode()).hexdigest()[:32]}.msgpack"
        self._signatures: dict[bytes, FileSignature] = {}
        if self._path.exists():
            self._signatures = msgspec.msgpack.decode(self._path.read_bytes(), type=dict[bytes, FileSignature])

    def has_file(self, file: Path, signature: FileSignature) -> bool:
        return self._signatures.get(bytes(file.absolute())) == signature

    def add_file(self, file: Path, signature: FileSignature) -> None:
        self._signatures[bytes(file.absolute())] = signature

    def save(self) -> None:
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        temporary_path = self._path.with_suffix(f".{os.getpid()}")
        with temporary_path.open("wb") as file:
            file.write(msgspec.msgpack.encode(self._signatures))
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(self._path)

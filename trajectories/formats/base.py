"""Types shared by all readers: limits, errors and the two format interfaces, `Document` and `Log`."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct

from trajectories.run import Run


class ReadLimits(Struct, frozen=True):
    max_run_bytes: int = 64 * 1024 * 1024
    max_steps: int = 10_000
    max_depth: int = 100

    @property
    def max_document_bytes(self) -> int:
        """The limit for a results file or a session log, which contains several runs and is loaded whole."""
        return 4 * self.max_run_bytes


class ReadProblem(Struct, frozen=True):
    """An error in reading `source`. `line` is 1-based, or 0 if the error applies to the whole file."""

    source: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.source}:{self.line}: {self.message}" if self.line else f"{self.source}: {self.message}"


class FormatError(ValueError):
    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(f"line {line}: {message}" if line else message)
        self.message = message
        self.line = line

    def with_line(self, line: int) -> FormatError:
        return self if self.line else type(self)(self.message, line)

    def with_prefix(self, prefix: str) -> FormatError:
        """Return an error of the same type whose message starts with `prefix` and includes the line."""
        return type(self)(f"{prefix}{self}")


class TooLargeError(FormatError):
    pass


class RecordOrigin(Struct, frozen=True):
    """The source of a record. `path` is None for a request body, so a body cannot make a reader open a file."""

    limits: ReadLimits
    path: Path | None = None


# A reader yields an error instead of raising it if the remaining runs can still be read.
type ReaderOutput = Iterable[Run | FormatError]
# Takes a file's first record and path. True if the reader of another file inlines this file.
type IsPartPredicate = Callable[[dict[str, Any], Path, ReadLimits], bool]


class Document(Struct, frozen=True):
    """A format in which each record contains complete runs."""

    name: str
    # Scores a record from 0 (another format) to 100 (certain). The format with the highest score reads it.
    fit: Callable[[dict[str, Any]], int]
    read: Callable[[dict[str, Any], RecordOrigin], ReaderOutput]
    is_part: IsPartPredicate | None = None


class Log(Struct, frozen=True, eq=False):
    """A format in which one run spans many records."""

    name: str
    fit: Callable[[dict[str, Any]], int]
    # Converts a record to (key, entry) pairs. Entries with the same key are passed to `read` together, in order.
    entries: Callable[[dict[str, Any]], Iterable[tuple[str, Any]]]
    read: Callable[[list[Any], RecordOrigin], ReaderOutput]
    is_part: IsPartPredicate | None = None
    # If set, `read` receives this entry for each unreadable line, and sets `is_damaged` on the affected runs.
    gap_entry: Any = None


type Format = Document | Log


def format_size(size: int) -> str:
    return f"{size // 2**20} MB" if size >= 2**20 else f"{size:,} bytes"

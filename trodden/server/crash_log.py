"""Reads the cause of a crash from the embedded Postgres's log. Its clients only see a closed connection."""

import re
import time
from pathlib import Path

_CAUSE = re.compile(r"was terminated by signal|PANIC:|unexpected postmaster exit|\) exited with exit code (?!1\b)")
_MAX_REPORT_LINES = 5
# The postmaster logs a crash a moment after the client has lost its connection.
_REPORT_TIMEOUT_SECONDS = 1


class CrashLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0

    def skip_to_end(self) -> None:
        self._offset = self.path.stat().st_size if self.path.exists() else 0

    def read_report(self) -> str:
        """Return the crash causes logged since the last call, or "" if there are none."""
        with self.path.open("rb") as log:
            # Each start of the server truncates the log.
            log.seek(self._offset if self._offset <= self.path.stat().st_size else 0)
            lines = log.read().decode(errors="replace").splitlines()
            self._offset = log.tell()
        causes = [line for line in lines if _CAUSE.search(line)][:_MAX_REPORT_LINES]
        return "\n".join([f"The embedded Postgres crashed. From {self.path}:", *causes]) if causes else ""

    def wait_for_report(self) -> str:
        deadline = time.monotonic() + _REPORT_TIMEOUT_SECONDS
        while not (report := self.read_report()) and time.monotonic() < deadline:
            time.sleep(0.05)
        return report

"""Assertions that work outside pytest, and under `python -O`."""

import time
from collections.abc import Callable


def assert_true(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def wait_until(
    condition: Callable[[], object], description: str = "a condition", timeout: float = 180, interval: float = 0.1
) -> float:
    """Polls `condition` every `interval` seconds until it is true, and returns the elapsed seconds."""
    start = time.monotonic()
    while not condition():
        assert_true(time.monotonic() - start < timeout, f"Timed out after {timeout} s waiting for {description}.")
        time.sleep(interval)
    return time.monotonic() - start

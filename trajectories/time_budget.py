"""Interrupts the processing of runs that exceeds a CPU time budget.

CPU time, unlike elapsed time, does not grow while the machine is busy or a query waits for a lock.
"""

import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from django.conf import settings

# A batch gets less time than a single run, because its runs are then retried one at a time.
_BATCH_BUDGET_FRACTION = 0.25
_RECHECK_INTERVAL_SECONDS = 0.05
# The interrupt is raised again after this long, because Python discards one that is raised in a finalizer.
_UNWIND_SECONDS = 1
# An exception inside these would leave a half-imported module, or a connection in an unknown state.
_UNINTERRUPTIBLE_MODULES = ("importlib._bootstrap", "psycopg", "django.db.transaction")


class TimeBudgetExceededError(Exception):
    pass


class _BudgetInterrupt(BaseException):
    """Not an Exception, so that an `except Exception` in the interrupted code does not suppress it."""


@contextmanager
def enforce_time_budget(*, run_count: int) -> Iterator[None]:
    """Raises TimeBudgetExceededError once the block has used the budget of `run_count` runs. Not reentrant.

    Python handles signals only in the main thread, where the worker and commands process runs. Elsewhere it is a no-op.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    budget_seconds = settings.RUN_CPU_SECONDS * (1 if run_count == 1 else _BATCH_BUDGET_FRACTION)
    deadline = time.thread_time() + budget_seconds

    def interrupt_after_deadline(_signal_number: int, frame: FrameType | None) -> None:
        # The timer also counts the CPU time of other threads.
        if time.thread_time() >= deadline and _is_interruptible(frame):
            signal.setitimer(signal.ITIMER_PROF, _UNWIND_SECONDS, _RECHECK_INTERVAL_SECONDS)
            raise _BudgetInterrupt

    previous_handler = signal.signal(signal.SIGPROF, interrupt_after_deadline)
    try:
        try:
            signal.setitimer(signal.ITIMER_PROF, budget_seconds, _RECHECK_INTERVAL_SECONDS)
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except _BudgetInterrupt:
        raise TimeBudgetExceededError(
            f"Processing exceeded the time budget of {budget_seconds:g} s of CPU time (TRODDEN_RUN_CPU_SECONDS)."
        ) from None
    finally:
        # Under SIG_DFL, a signal that is still pending would terminate the process.
        signal.signal(signal.SIGPROF, previous_handler if callable(previous_handler) else signal.SIG_IGN)


def _is_interruptible(frame: FrameType | None) -> bool:
    """False inside an uninterruptible module, and while `enforce_time_budget` itself is being entered or exited."""
    if frame is None or frame.f_globals.get("__name__") in (__name__, "contextlib"):
        return False
    module_names = (caller.f_globals.get("__name__", "") for caller, _ in traceback.walk_stack(frame))
    return not any(name.startswith(_UNINTERRUPTIBLE_MODULES) for name in module_names)

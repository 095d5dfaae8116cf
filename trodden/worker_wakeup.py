"""Sends the Celery message that wakes a worker. The periodic task covers a lost message."""

import logging
import threading
import time
from functools import cache

from trodden.celery import app

logger = logging.getLogger(__name__)

_MIN_INTERVAL_SECONDS = 0.05


def request_wakeup(**_signal_arguments: object) -> None:
    """The receiver of `work_due` in web processes. Commands and workers process the queue themselves."""
    _start_sender().set()


@cache
def _start_sender() -> threading.Event:
    # Sent from a thread, so that no request waits for the broker or fails with it, and a burst becomes one message.
    requested = threading.Event()
    threading.Thread(target=_send_wakeups, args=[requested], name="worker-wakeup", daemon=True).start()
    return requested


def _send_wakeups(requested: threading.Event) -> None:
    while requested.wait():
        requested.clear()
        try:
            app.send_task("trodden.tasks.intake.process", retry=False)
        except Exception as error:
            logger.warning("Cannot send the wake-up message, so new runs wait for the periodic sweep: %s", error)
        time.sleep(_MIN_INTERVAL_SECONDS)

"""`parent_watchdog NICENESS MODULE ARG...` runs MODULE like `python -m`, and exits when its parent process does.

The parent keeps this process's standard input open, and the kernel closes that pipe even after kill -9.
"""

import os
import runpy
import signal
import sys
import threading


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _, niceness, *sys.argv = sys.argv
    os.nice(int(niceness))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    runpy.run_module(sys.argv[0], run_name="__main__")

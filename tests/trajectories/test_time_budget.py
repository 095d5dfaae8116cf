import contextlib
import re
import sys
import threading
import time

import pytest

from trajectories.time_budget import TimeBudgetExceededError, enforce_time_budget


@pytest.fixture(autouse=True)
def short_budget(settings):
    settings.RUN_CPU_SECONDS = 0.1


def consume_cpu(seconds=30):
    deadline = time.thread_time() + seconds
    while time.thread_time() < deadline:
        pass


def consume_cpu_and_suppress_errors():
    with contextlib.suppress(Exception):
        consume_cpu()


def consume_cpu_after_a_discarded_interrupt():
    with contextlib.suppress(BaseException):
        consume_cpu()
    consume_cpu()


def match_with_backtracking():
    re.match(r"(a+)+b", "a" * 32)


@pytest.mark.parametrize(
    "function",
    [consume_cpu, consume_cpu_and_suppress_errors, consume_cpu_after_a_discarded_interrupt, match_with_backtracking],
)
def test_a_computation_is_interrupted(function):
    with pytest.raises(TimeBudgetExceededError, match=r"0\.1 s of CPU time"), enforce_time_budget(run_count=1):
        function()


def test_waiting_and_other_threads_do_not_count():
    thread = threading.Thread(target=consume_cpu, args=[0.4])
    with enforce_time_budget(run_count=1):
        thread.start()
        thread.join()


def test_the_budget_ends_with_the_block():
    with enforce_time_budget(run_count=1):
        pass
    consume_cpu(0.3)


def test_an_import_completes_before_the_interrupt(tmp_path, monkeypatch):
    source = "import time\ndeadline = time.thread_time() + 0.3\nwhile time.thread_time() < deadline: pass\n"
    (tmp_path / "slow_module.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(TimeBudgetExceededError), enforce_time_budget(run_count=1):
        __import__("slow_module")
        consume_cpu()
    assert sys.modules.pop("slow_module", None)

import pytest

from trodden.celery import app
from trodden.tasks.slow_task import SlowTask


def test_equal_calls_during_a_run_are_coalesced_into_one_rerun(monkeypatch):
    started_ids, resent_ids = [], []

    @app.task(base=SlowTask, shared=False)
    def process_bank(bank_id):
        started_ids.append(bank_id)
        if bank_id == 1:
            for other_id in (1, 1, 2):
                process_bank(other_id)

    monkeypatch.setattr(process_bank, "delay", resent_ids.append)
    process_bank(1)
    assert (started_ids, resent_ids) == ([1, 2], [1])


def test_a_call_that_raised_can_run_again():
    @app.task(base=SlowTask, shared=False)
    def raise_error():
        raise ValueError

    for _ in range(2):
        with pytest.raises(ValueError):
            raise_error()

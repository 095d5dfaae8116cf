import io

import pytest
from django.core.management import CommandError, call_command

from tests.support.runs.run_builders import BOOKING_RUNS, CANCEL_BOOKING_TASK


def test_the_recall_command_prints_the_note_or_the_decline_reason(bank, ingest_runs):
    ingest_runs(*BOOKING_RUNS)
    stdout, stderr = io.StringIO(), io.StringIO()
    call_command("recall", CANCEL_BOOKING_TASK, bank=bank.name, stdout=stdout)
    call_command("recall", "Water the tomatoes.", bank=bank.name, stderr=stderr)
    assert 'cancel_booking(booking_id="BK-550123")' in stdout.getvalue()
    assert stderr.getvalue() == "No note. No memory is close enough to this task.\n"
    with pytest.raises(CommandError, match="Give --bank one of: main"):
        call_command("recall", CANCEL_BOOKING_TASK)

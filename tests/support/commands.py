from io import StringIO
from pathlib import Path

import pytest
from django.core.management import call_command

REPOSITORY_ROOT = Path(__file__).parents[2]
MANAGE_PY = REPOSITORY_ROOT / "manage.py"


def run_command(*arguments):
    """Run a management command and return its stdout."""
    stdout = StringIO()
    call_command(*map(str, arguments), stdout=stdout)
    return stdout.getvalue()


@pytest.fixture
def run_bank_command(bank):
    """`run_command` with the `--bank` option set to the `bank` fixture."""

    def run_for_bank(*arguments):
        return run_command(*arguments, "--bank", bank.name)

    return run_for_bank

import pytest
from django.db import connection

from banks.services import ensure_bank
from trodden import database

pytest.register_assert_rewrite("tests.support")
pytest_plugins = [
    "tests.support.api_client",
    "tests.support.commands",
    "tests.support.http_servers",
    "tests.support.ingestion",
    "tests.support.installation",
    "tests.support.library_harness",
    "tests.support.llm_server",
    "tests.support.pages",
    "tests.support.recalls",
    "tests.support.shop",
]


@pytest.fixture(scope="session")
def django_db_setup(django_db_blocker):
    """Start and migrate the embedded Postgres, as a management command does."""
    with django_db_blocker.unblock():
        database.start_server()
        database.migrate_schema()
    yield
    connection.close_pool()
    database.get_embedded_server().release()


@pytest.fixture
def bank(db):
    return ensure_bank(name="main")

"""Starts the embedded database, and migrates the schema of the embedded or external one."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import psycopg
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from pgmq.install import get_embedded_install_sql

from banks.backend.pooling import open_connection
from trodden.server.postgres import DatabaseUnavailableError, EmbeddedPostgres


@cache
def get_embedded_server() -> EmbeddedPostgres:
    return EmbeddedPostgres(settings.HOME)


def start_server() -> None:
    if not settings.DATABASE_URL:
        get_embedded_server().acquire()


def describe_crash() -> str:
    """Return the embedded server's crash report as a suffix for an error message, or "" if it has not crashed."""
    if settings.DATABASE_URL or not get_embedded_server().client_lock:
        return ""
    report = get_embedded_server().crash_log.wait_for_report()
    return f"\n{report}" if report else ""


def migrate_schema(*, apply_migrations: bool = True) -> None:
    """Install pgvector and the queue, and apply migrations. An advisory lock serializes concurrent processes."""
    try:
        direct_connection = open_connection()
    except psycopg.Error as error:
        raise DatabaseUnavailableError(f"Cannot connect to the database: {error}") from error
    with direct_connection:
        _install_extensions(direct_connection)
        if not apply_migrations:
            return
        with _lock_schema(direct_connection):
            executor = MigrationExecutor(connection)
            if executor.migration_plan(executor.loader.graph.leaf_nodes()):
                call_command("migrate", interactive=False, verbosity=0)


@contextmanager
def _lock_schema(direct_connection: psycopg.Connection) -> Iterator[None]:
    # A transaction-level lock, because a pooler may reassign the session between transactions.
    with direct_connection.transaction():
        direct_connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        direct_connection.execute("SELECT pg_advisory_xact_lock(hashtext('trodden.migrate'))")
        yield


def _install_extensions(direct_connection: psycopg.Connection) -> None:
    try:
        with _lock_schema(direct_connection):
            direct_connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
            has_queue = direct_connection.execute("SELECT FROM pg_namespace WHERE nspname = 'pgmq'").rowcount
            if not settings.BROKER_URL and not has_queue:
                direct_connection.execute(get_embedded_install_sql().encode())
    except psycopg.Error as error:
        raise DatabaseUnavailableError(f"Cannot set up pgvector and the queue in the database: {error}") from error

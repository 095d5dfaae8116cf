"""A backup is a directory with a database dump and the digest key, which is needed to match the stored digests."""

import os
import subprocess
import tempfile
from pathlib import Path

from django.conf import settings
from django.core.management import CommandError
from django.db import connection
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from banks.backend.pooling import uses_transaction_pooling
from trodden import database
from trodden import environment as env
from trodden.server import postgres

DUMP_FILENAME = "database.dump"
KEY_FILENAME = "digest-key"


def create_backup(*, directory: Path) -> None:
    """Write a consistent snapshot to `directory`, atomically. The service may be running."""
    if directory.exists():
        raise CommandError(f"{directory} exists already. Specify a new directory.")
    with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".trodden-backup-") as temporary_directory:
        staging_directory = Path(temporary_directory, "backup")
        staging_directory.mkdir(mode=0o700)
        (staging_directory / KEY_FILENAME).write_bytes(settings.DIGEST_KEY)
        # The queue's messages are only wake-up signals, and a restore reinstalls its schema.
        _run_postgres_program(
            "pg_dump", "--format=custom", "--exclude-schema=pgmq", f"--file={staging_directory / DUMP_FILENAME}"
        )
        staging_directory.rename(directory)


def restore_backup(*, directory: Path) -> None:
    """Restore the backup in `directory` into an empty database, in one transaction."""
    if not ((directory / DUMP_FILENAME).is_file() and (directory / KEY_FILENAME).is_file()):
        raise CommandError(f"{directory} is not a backup: it needs the files {DUMP_FILENAME} and {KEY_FILENAME}.")
    if "django_migrations" in connection.introspection.table_names():
        raise CommandError("This database is in use. Restore into a new TRODDEN_HOME or an empty DATABASE_URL.")
    key = (directory / KEY_FILENAME).read_text().strip()
    if env.get_str("TRODDEN_DIGEST_KEY", key) != key:
        raise CommandError(
            f"TRODDEN_DIGEST_KEY is not the backup's key. Set it to the content of {directory / KEY_FILENAME}."
        )
    if not env.get_str("TRODDEN_DIGEST_KEY"):
        (settings.HOME / KEY_FILENAME).write_text(key)
    _run_postgres_program(
        "pg_restore", "--single-transaction", "--no-owner", "--no-acl", "--no-comments", str(directory / DUMP_FILENAME)
    )
    database.migrate_schema()
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")


def _run_postgres_program(program: str, *arguments: str) -> None:
    if uses_transaction_pooling():
        # The program sets `search_path` for the session, which the pooler would then reuse for other clients.
        raise CommandError(
            f"{program} cannot run through a pooler in transaction mode. "
            "For this command, set DATABASE_URL to the Postgres server itself."
        )
    parameters = conninfo_to_dict(settings.DATABASE_CONNINFO)
    # Pass the password in the environment, because other users can read the command line.
    password_environment = {"PGPASSWORD": str(parameters.pop("password"))} if "password" in parameters else {}
    path = Path(
        settings.POSTGRES_PROGRAMS or str(postgres.PACKAGE.locate_file(postgres.INSTALL_DIRECTORY / "bin")), program
    )
    if not path.is_file():
        raise CommandError(f"{path} does not exist. Check TRODDEN_POSTGRES_PROGRAMS.")
    command = [str(path), "--no-password", f"--dbname={make_conninfo('', **parameters)}", *arguments]
    result = subprocess.run(
        command, env={**os.environ, **password_environment}, capture_output=True, text=True, check=False
    )
    if result.returncode:
        raise CommandError(result.stderr.strip())

"""The entry point of `manage.py` and of the installed `trodden` command."""

import io
import os
import sys

import django
from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line, get_commands
from django.db import InterfaceError, OperationalError

from trodden import database
from trodden.server.postgres import DatabaseUnavailableError

# `up` starts the database itself, after checking its port.
COMMANDS_WITHOUT_DATABASE = {
    "inspect",
    "up",
    "hook",
    "mcp",
    "setup",
    "check",
    "collectstatic",
    "diffsettings",
    "findstatic",
    "spectacular",
}
COMMANDS_WITHOUT_MIGRATION = {"dbshell", "makemigrations", "migrate", "restore", "showmigrations", "sqlmigrate"}


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "trodden.settings")
    # Notes and JSON may contain any character, regardless of the locale.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        django.setup()
        _open_database(sys.argv[1:])
        execute_from_command_line()
    except ImproperlyConfigured as error:
        sys.exit(f"Error: {error}")
    except DatabaseUnavailableError as error:
        sys.exit(f"Error: {error}{database.describe_crash()}")
    except (OperationalError, InterfaceError) as error:
        sys.exit(f"Error: the database did not answer: {error}{database.describe_crash()}")
    except KeyboardInterrupt:
        sys.exit(130)


def _open_database(arguments: list[str]) -> None:
    command = arguments[0] if arguments else ""
    if command not in get_commands() or command in COMMANDS_WITHOUT_DATABASE:
        return
    requests_help = "-h" in arguments or "--help" in arguments
    is_remote = any(argument.partition("=")[0] == "--server" for argument in arguments)
    if requests_help or is_remote:
        return
    database.start_server()
    database.migrate_schema(apply_migrations=command not in COMMANDS_WITHOUT_MIGRATION)

from pathlib import Path

from django.core.management import BaseCommand
from trodden_client import cli


class ClientCommand(BaseCommand):
    """Delegates to a command of the client package, which needs only a remote server."""

    def run_from_argv(self, argv: list[str]) -> None:
        cli.main(argv[1:], Path(argv[0]).name)

    def print_help(self, prog_name: str, subcommand: str) -> None:
        self.run_from_argv([prog_name, subcommand, "--help"])

import signal
from argparse import ArgumentParser
from contextlib import suppress
from typing import Any

from django.core.management import BaseCommand, CommandError

from trodden.server.launch.processes import COMPONENTS
from trodden.server.launch.service import serve_all, serve_components

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Command(BaseCommand):
    help = "Run the database, the worker, the scheduler and the web server until Ctrl-C or SIGTERM."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument("--host", default="127.0.0.1", help="the IPv4 address to listen on (default: %(default)s)")
        parser.add_argument(
            "--only", nargs="+", choices=COMPONENTS, help="run only these components, in a multi-host setup"
        )

    def handle(self, *, host: str, port: int, only: list[str] | None, **options: Any) -> None:
        if not 1 <= port <= 65535:
            raise CommandError(f"--port must be from 1 to 65535, not {port}.")
        for stop_signal in STOP_SIGNALS:
            ignored_by_nohup = stop_signal == signal.SIGHUP and signal.getsignal(stop_signal) == signal.SIG_IGN
            if not ignored_by_nohup:
                signal.signal(stop_signal, _raise_interrupt)
        with suppress(KeyboardInterrupt):
            if only:
                serve_components(components=only, host=host, port=port)
            else:
                serve_all(host=host, port=port)


def _raise_interrupt(*_: object) -> None:
    # A second signal would interrupt the graceful shutdown.
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, signal.SIG_IGN)
    raise KeyboardInterrupt

"""The implementation of `up`: prepares the installation, then starts and supervises the processes."""

import logging
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from ipaddress import IPv4Address

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import CommandError
from django.db import connection
from rich.console import Console
from rich.text import Text

from banks.services import ADMIN_USERNAME, create_administrator
from memory.embeddings import model_loader
from trodden import database
from trodden import environment as env
from trodden.demo import seed
from trodden.server.launch.counters import create_counters_directory
from trodden.server.launch.exclusive_resources import check_port, lock_home
from trodden.server.launch.processes import (
    COMPONENTS,
    RESTART_DELAY_SECONDS,
    SupervisedProcess,
    build_processes,
    run_processes,
)
from trodden.server.postgres import DatabaseUnavailableError

logger = logging.getLogger(__name__)
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

WEB_START_TIMEOUT_SECONDS = 120


def serve_all(*, host: str, port: int) -> None:
    connect_host = _get_connect_host(host)
    url = f"http://{connect_host}:{port}"
    with lock_home(purpose=f"at {url}"), create_counters_directory() as counters_directory:
        check_port(host=host, port=port)
        is_first_start = _prepare_installation()
        # The first start is slow enough for another program to bind the port in the meantime.
        check_port(host=host, port=port)
        children = build_processes(host=host, port=port, components=COMPONENTS, counters_directory=counters_directory)
        with run_processes(children):
            with _show_progress("Starting the web server, the worker and the scheduler"):
                _wait_until_healthy(children, connect_host, port)
            _print_banner(url, is_first_start)
            _supervise_processes(children)


def serve_components(*, components: Collection[str], host: str, port: int) -> None:
    """Run `components` on one host of several. Creates no demo bank or administrator, and writes only to the log."""
    shared_variables = ("DATABASE_URL", "TRODDEN_SECRET_KEY", "TRODDEN_DIGEST_KEY")
    if missing := [name for name in shared_variables if not env.get_str(name)]:
        raise CommandError(f"With --only, set {' and '.join(missing)}, with the same values on every host.")
    _get_connect_host(host)
    with lock_home(purpose=f"as {' and '.join(components)}"), create_counters_directory() as counters_directory:
        database.migrate_schema()
        connection.close()
        connection.close_pool()  # type: ignore[attr-defined]
        if set(components) != {"scheduler"}:
            model_loader.prepare_models()
        if "web" in components:
            check_port(host=host, port=port)
        children = build_processes(host=host, port=port, components=components, counters_directory=counters_directory)
        with run_processes(children):
            _supervise_processes(children)


def _get_connect_host(host: str) -> str:
    try:
        return "127.0.0.1" if IPv4Address(host).is_unspecified else host
    except ValueError:
        raise CommandError(f"--host must be an IPv4 address, such as 127.0.0.1 or 0.0.0.0, not {host!r}.") from None


def _prepare_installation() -> bool:
    """Prepare the database, the models and the demo bank. Return whether this is the first start."""
    with _show_progress("Preparing the database"):
        database.start_server()
        database.migrate_schema()
    with _show_progress("Preparing the embedding models (downloaded once)"):
        model_loader.prepare_models()
    is_first_start = not User.objects.exists()
    if is_first_start:
        with _show_progress("Filling the demo bank with sample runs"):
            seed.seed_demo_bank()
    return is_first_start


@contextmanager
def _show_progress(description: str) -> Iterator[None]:
    if console.is_terminal:
        with console.status(Text(description)):
            yield
        console.print(f"✓ {description}")
    else:
        console.print(f"{description}...")
        yield


def _wait_until_healthy(children: list[SupervisedProcess], host: str, port: int) -> None:
    deadline = time.monotonic() + WEB_START_TIMEOUT_SECONDS
    while not _is_healthy(host, port):
        for child in children:
            if child.has_exited():
                raise CommandError(f"The {child.name} stopped while starting. See its output above.")
        if time.monotonic() > deadline:
            raise CommandError(f"/healthz did not return 200 within {WEB_START_TIMEOUT_SECONDS} seconds.")
        time.sleep(0.05)


def _is_healthy(host: str, port: int) -> bool:
    try:
        with closing(HTTPConnection(host, port, timeout=10)) as http_connection:
            http_connection.request("GET", "/healthz")
            return http_connection.getresponse().status == 200
    except OSError, HTTPException:
        return False


def _print_banner(url: str, is_first_start: bool) -> None:
    # The administrator is created last, so that an interrupted start cannot set a password without printing it.
    if is_first_start:
        sign_in = f"as {ADMIN_USERNAME}, password {create_administrator()} (shown only this once)"
    else:
        sign_in = f"(the command `changepassword {ADMIN_USERNAME}` sets a new password)"
    lines = [
        f"\nTrodden is running at {url}. Ctrl-C stops it.\n",
        f"  Sign in   {url}/sign-in {sign_in}",
        f"  API       {url}/api/docs",
        f"  Data      {settings.HOME}\n",
    ]
    if curl_command := seed.build_curl_command(url=url):
        lines += ["Get a note from the demo bank, which holds sample runs:\n", f"{curl_command}\n"]
    console.print("\n".join(lines))
    connection.close()


def _supervise_processes(children: list[SupervisedProcess]) -> None:
    while True:
        time.sleep(0.5)
        if not settings.DATABASE_URL:
            _supervise_database()
        for child in children:
            child.restart_if_exited()


def _supervise_database() -> None:
    server = database.get_embedded_server()
    # Checked first: once the server has stopped its log is complete, and a restart truncates it.
    is_running = server.is_running()
    if report := server.crash_log.read_report():
        logger.error("%s", report)
    if is_running:
        return
    logger.warning("The database stopped. Restarting it.")
    try:
        database.start_server()
    except (DatabaseUnavailableError, OSError) as error:
        # On a full disk it cannot start until space is freed. The web server returns 503 until then.
        logger.error("%s", error)
        time.sleep(RESTART_DELAY_SECONDS)

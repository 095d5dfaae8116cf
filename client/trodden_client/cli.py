"""The `hook`, `setup` and `mcp` commands."""

import sys
from argparse import ArgumentParser, ArgumentTypeError
from contextlib import suppress
from importlib.util import find_spec
from typing import NoReturn
from urllib.parse import urlsplit

from trodden_client import agent_settings, hook
from trodden_client.api import DEFAULT_TIMEOUT, resolve_server_url

MAX_TIMEOUT_SECONDS = 600
COMMAND_HELP = {
    "hook": "Handle one Claude Code hook event, read from standard input.",
    "setup": "Print the settings that connect Claude Code or Codex.",
    "mcp": "Run the MCP server, on standard input and output or, with --port, over streamable HTTP.",
}


class _HookSafeParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # Claude Code blocks the user's prompt if a hook exits with argparse's default status, 2.
        self.exit(1, f"{self.format_usage()}{self.prog}: error: {message}\n")


def _parse_url(text: str) -> str:
    url = resolve_server_url(text)
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise ArgumentTypeError("the value, or TRODDEN_URL, must be a URL such as https://trodden.example.com")
    return url


def _parse_port(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 65535:
        raise ArgumentTypeError(f"the port must be from 1 to 65535, not {text!r}")
    return int(text)


def _parse_timeout(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= MAX_TIMEOUT_SECONDS:
            return float(text)
    raise ArgumentTypeError(f"the timeout must be above 0 and at most {MAX_TIMEOUT_SECONDS}, not {text!r}")


def _build_parser(program: str) -> ArgumentParser:
    parser = _HookSafeParser(prog=program)
    subparsers = parser.add_subparsers(dest="command", required=True)
    commands = {name: subparsers.add_parser(name, help=text, description=text) for name, text in COMMAND_HELP.items()}
    for command in commands.values():
        help_text = "Trodden's URL (default: TRODDEN_URL, or http://127.0.0.1:8000)"
        command.add_argument("--server", type=_parse_url, default="", metavar="URL", help=help_text)
        help_text = "how long to wait for the server (default: %(default)g)"
        command.add_argument(
            "--timeout", type=_parse_timeout, default=DEFAULT_TIMEOUT, metavar="SECONDS", help=help_text
        )
    commands["setup"].add_argument("agent", choices=agent_settings.SETTINGS_BUILDERS)
    commands["mcp"].add_argument(
        "--port", type=_parse_port, help="serve /mcp on this port, for callers with their own keys"
    )
    commands["mcp"].add_argument("--host", default="127.0.0.1", help="the address for --port (default: %(default)s)")
    scope_group = commands["mcp"].add_mutually_exclusive_group()
    scope_group.add_argument("--scope", default="", help="the scope of every recall and run, whatever the model says")
    scope_group.add_argument("--repository", action="store_true", help="take --scope from the current repository")
    return parser


def main(arguments: list[str] | None = None, program: str = "trodden-client") -> None:
    options = _build_parser(program).parse_args(arguments)
    if options.command == "hook":
        hook.run_hook(options.server, options.timeout)
    elif options.command == "setup":
        settings, instructions = agent_settings.SETTINGS_BUILDERS[options.agent](options.server, options.timeout)
        print(settings, flush=True)
        print(f"\n{instructions}", file=sys.stderr)
    elif not find_spec("mcp"):
        sys.exit('Error: the MCP server needs the `mcp` extra. In a Trodden checkout: pip install "./client[mcp]"')
    else:
        from trodden_client.mcp import server  # The SDK is optional, and slow to import.

        scope = server.get_repository_name() if options.repository else options.scope
        with suppress(KeyboardInterrupt):
            server.run_server(
                options.server, timeout=options.timeout, scope=scope, host=options.host, port=options.port
            )

"""Builds the settings that connect a coding agent. They refer to TRODDEN_KEY and never contain the key."""

import json
import math
import shlex
import sys

from trodden_client.hook import TIMEOUT_MULTIPLIERS

# Added to each hook's timeout for Python's startup, because Claude Code kills a hook that exceeds it.
_STARTUP_SECONDS = 3


def _build_command(name: str, server: str, timeout: float) -> list[str]:
    # The command runs in the user's repository, whose files could shadow our modules without -P.
    return [sys.executable, "-P", "-m", "trodden_client", name, "--server", server, "--timeout", f"{timeout:g}"]


def build_claude_code_settings(server: str, timeout: float) -> tuple[str, str]:
    """Returns the settings as JSON, and instructions for installing them."""
    command = shlex.join(_build_command("hook", server, timeout))
    timeouts = {
        event: math.ceil(multiplier * timeout) + _STARTUP_SECONDS for event, multiplier in TIMEOUT_MULTIPLIERS.items()
    }
    hooks = {
        event: [{"hooks": [{"type": "command", "command": command, "timeout": timeouts[event]}]}]
        for event in TIMEOUT_MULTIPLIERS
    }
    destination = "~/.claude/settings.json, or to .claude/settings.local.json for one project"
    return json.dumps({"hooks": hooks}, indent=2), _format_instructions(destination, "claude")


def build_codex_settings(server: str, timeout: float) -> tuple[str, str]:
    """Returns the settings as TOML, and instructions for installing them."""
    program, *arguments = _build_command("mcp", server, timeout)
    table = {"command": program, "args": [*arguments, "--repository"], "env_vars": ["TRODDEN_KEY"]}
    # JSON strings and arrays are also valid TOML.
    lines = (f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in table.items())
    return "\n".join(["[mcp_servers.trodden]", *lines]), _format_instructions("~/.codex/config.toml", "codex")


def _format_instructions(destination: str, program: str) -> str:
    return (
        f"Add this to {destination}.\n"
        f"Then set TRODDEN_KEY in the shell that starts `{program}`. `trodden key --bank NAME --role agent` makes one."
    )


SETTINGS_BUILDERS = {"claude-code": build_claude_code_settings, "codex": build_codex_settings}

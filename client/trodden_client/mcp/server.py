import re
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations
from pydantic import AnyHttpUrl

from trodden_client.api import Api
from trodden_client.mcp.tools import INSTRUCTIONS, McpTools
from trodden_client.transport import InvalidKeyError, TroddenError


class _KeyVerifier:
    """Rejects an invalid key before any tool call. The API also checks it on each call, so revocation is immediate."""

    def __init__(self, url: str, timeout: float) -> None:
        self.url = url
        self.timeout = timeout
        self.verified_keys: set[str] = set()

    async def verify_token(self, token: str) -> AccessToken | None:
        if token not in self.verified_keys:
            # If the API is unavailable, accept the key unverified. The tool call then reports the outage.
            with suppress(TroddenError):
                try:
                    await Api(self.url, token, timeout=self.timeout).bank()
                except InvalidKeyError:
                    return None
                self.verified_keys.add(token)
        return AccessToken(token=token, client_id="trodden", scopes=[])


def run_server(url: str, *, timeout: float, scope: str, host: str, port: int | None) -> None:
    """Serves on stdio if `port` is None. Over HTTP each caller supplies a key, and TRODDEN_KEY is never used."""
    if port is None:
        _build_server(lambda: Api(url, timeout=timeout), scope).run("stdio")
        return

    def create_caller_api() -> Api:
        access_token = get_access_token()
        return Api(url, access_token.token if access_token else "", timeout=timeout)

    server = _build_server(create_caller_api, scope, _KeyVerifier(url, timeout))
    server.run("streamable-http", host=host, port=port, stateless_http=True, json_response=True)


def _build_server(create_api: Callable[[], Api], scope: str, verifier: _KeyVerifier | None = None) -> MCPServer:
    # The SDK accepts a verifier only with AuthSettings. Keys are not OAuth tokens, so no metadata is served.
    auth = AuthSettings(issuer_url=AnyHttpUrl(verifier.url), resource_server_url=None) if verifier else None
    server = MCPServer("trodden", instructions=INSTRUCTIONS, auth=auth, token_verifier=verifier)
    tools = McpTools(create_api, scope)
    read_annotations = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    write_annotations = ToolAnnotations(
        read_only_hint=False, destructive_hint=False, idempotent_hint=True, open_world_hint=False
    )
    # Text output only: the trace parsers recognize a note by its first and last lines, and strip it from the run.
    server.add_tool(tools.recall, annotations=read_annotations, structured_output=False)
    server.add_tool(tools.check, annotations=read_annotations, structured_output=False)
    server.add_tool(tools.report, annotations=write_annotations, structured_output=False)
    return server


def get_repository_name() -> str:
    """The scope that the server assigns to a Codex log written in the current directory."""
    remote = ""
    with suppress(OSError):
        command = ["git", "remote", "get-url", "origin"]
        remote = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout.strip()
    return re.split("[/:]", remote.rstrip("/") or Path.cwd().name)[-1].removesuffix(".git")

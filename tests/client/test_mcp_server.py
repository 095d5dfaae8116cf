import asyncio
import json
import os
import subprocess
import tomllib
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from trodden_client import agent_settings
from trodden_client.mcp.server import get_repository_name

from banks.services import authenticate_key, revoke_key
from reuse.models import Recall
from testkit.installation import build_manage_command
from testkit.ports import reserve_port
from testkit.servers import TcpServer
from trajectories.formats import sessions
from trajectories.formats.marker import find_recall_id, strip_notes
from trajectories.models import Trajectory
from trodden.demo.agent import ScriptedAgent


def build_steps(scenario):
    messages = ScriptedAgent(scenario).run()[1:-1]
    calls = (message["tool_calls"][0]["function"] for message in messages[::2])
    return [
        {"tool": call["name"], "args": json.loads(call["arguments"]), "result": json.loads(result_message["content"])}
        for call, result_message in zip(calls, messages[1::2], strict=True)
    ]


async def call_tool(client, name, /, *, expect_error=False, **arguments):
    result = await client.call_tool(name, arguments)
    assert result.is_error == expect_error, result.content
    return result.content[0].text


def create_stdio_client(url, key, directory):
    table = tomllib.loads(agent_settings.build_codex_settings(url, 30)[0])["mcp_servers"]["trodden"]
    variables = dict.fromkeys(table["env_vars"], key)
    return Client(StdioServerParameters(command=table["command"], args=table["args"], env=variables, cwd=directory))


def test_stdio_recalls_checks_and_reports(seeded_server, sample_task, tmp_path):
    steps, key = build_steps(sample_task), seeded_server.create_key()

    async def run_session():
        async with create_stdio_client(seeded_server.url, key, tmp_path) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["recall", "check", "report"]
            note = await call_tool(client, "recall", task=sample_task.task, scope="the model's guess")
            assert sample_task.email in note and strip_notes(note) == ""
            call = {"recall_id": note.splitlines()[-1], "tool": "return_loan", "steps": steps[:-1]}
            assert await call_tool(client, "check", **call, args=steps[-1]["args"]) == "Ok."
            assert (await call_tool(client, "check", **call, args={"loan_id": "L-424242"})).startswith("Not ok.\n- ")
            assert "404" in await call_tool(client, "check", recall_id="a" * 26, expect_error=True)
            assert "success" in await call_tool(client, "report", recall_id=find_recall_id(note), expect_error=True)
            assert "stored" in await call_tool(
                client, "report", recall_id=find_recall_id(note), success=True, task=sample_task.task, steps=steps
            )
            declined = await call_tool(client, "recall", task="Compose a sonnet about rain.")
            assert declined.startswith("No note")
            assert "recorded" in await call_tool(client, "report", recall_id=find_recall_id(declined), success=False)
            return find_recall_id(note)

    run = Trajectory.objects.with_payload().get(recall=asyncio.run(run_session()))
    assert [call.tool for _, call in run.run.iter_calls()] == [step["tool"] for step in steps]
    assert [(outcome.success, outcome.attested) for outcome in run.outcomes.all()] == [(True, False)]
    assert set(Recall.objects.values_list("scope", flat=True)) == {run.scope} == {tmp_path.name}


def test_unreachable_server_gives_tool_error(unreachable_url, tmp_path):
    async def run_session():
        async with create_stdio_client(unreachable_url, "key", tmp_path) as client:
            return await call_tool(client, "recall", task="Do it.", expect_error=True)

    assert "could not be reached" in asyncio.run(run_session())


@pytest.fixture
def mcp_url(seeded_server, tmp_path):
    """`manage.py mcp --port`, started with a TRODDEN_KEY that must never be used for a caller's request."""
    port = reserve_port()
    command = build_manage_command("mcp", "--server", seeded_server.url, "--port", port, "--timeout", 30)
    with TcpServer(
        "mcp", tmp_path, command, port, env={**os.environ, "TRODDEN_KEY": seeded_server.create_key("curator")}
    ):
        yield f"http://127.0.0.1:{port}/mcp"


@asynccontextmanager
async def connect_http_client(url, key, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=30) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


def test_http_uses_each_callers_own_key(seeded_server, mcp_url, sample_task):
    own_key, other_key = seeded_server.create_key(), seeded_server.create_key(bank="other")
    key = authenticate_key(secret=own_key)

    async def run_session():
        async with (
            connect_http_client(mcp_url, own_key) as client,
            connect_http_client(mcp_url, other_key, mode="legacy") as other_client,
        ):
            note, declined = await asyncio.gather(
                *(call_tool(caller, "recall", task=sample_task.task) for caller in (client, other_client))
            )
            assert sample_task.email in note and declined.startswith("No note")
            assert "404" in await call_tool(
                other_client, "report", recall_id=find_recall_id(note), success=True, expect_error=True
            )
            await asyncio.to_thread(revoke_key, key=key)
            assert "revoked" in await call_tool(client, "recall", task=sample_task.task, expect_error=True)

    asyncio.run(run_session())
    for headers in ({}, {"Authorization": "Bearer trd_wrong"}):
        assert httpx2.post(mcp_url, json={}, headers=headers).status_code == 401


@pytest.mark.parametrize("remote", ["", "git@example.com:shop.git", "https://example.com/team/shop.git/"])
def test_repository_name_matches_session_parser(tmp_path, monkeypatch, remote):
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "--quiet"], check=True)
    if remote:
        subprocess.run(["git", "remote", "add", "origin", remote], check=True)
    assert get_repository_name() == sessions.get_repository_name(remote or str(tmp_path))

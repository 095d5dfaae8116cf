"""Loopback servers for the tests of the client and the examples."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from banks.services import create_key, ensure_bank
from tests.support.ingestion import store_and_process_runs
from trajectories.factories import get_format_limits
from trajectories.formats import read_objects
from trodden.demo.agent import ScriptedAgent
from trodden.demo.scenarios import create_scenario


class SeededServer:
    """A live server whose bank holds the memory of the sample library's "return" scenario."""

    def __init__(self, url):
        self.url = url
        self.bank = ensure_bank(name="main")
        self.source_tasks = [create_scenario("return", seed) for seed in range(1, 5)]
        self.ingest_envelopes(*({"messages": ScriptedAgent(scenario).run()} for scenario in self.source_tasks))

    def ingest_envelopes(self, *envelopes):
        bodies = [{"outcome": {"success": True}, **envelope} for envelope in envelopes]
        store_and_process_runs(self.bank, read_objects(bodies, get_format_limits()))

    def create_key(self, role="agent", bank="main"):
        return create_key(bank=ensure_bank(name=bank), role=role)[1]

    @property
    def source_loan_ids(self):
        return [
            loan["loan_id"]
            for scenario in self.source_tasks
            for loan in scenario.library.loans.values()
            if loan["status"] == "returned"
        ]


@pytest.fixture
def seeded_server(live_server, transactional_db):
    return SeededServer(live_server.url)


@pytest.fixture
def sample_task():
    return create_scenario("return", 101)


class _MockHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        self.server.handler(self)

    do_GET = do_POST

    def send_reply(self, status, content, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def start_mock_server():
    """Factory for a loopback server. `handler` receives each request, and may wait on `request.server.stopped`."""
    servers = []

    def start_server(handler):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), _MockHandler))
        server.handler, server.requests, server.stopped = handler, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    yield start_server
    for server in servers:
        server.stopped.set()
        server.shutdown()
        server.server_close()


@pytest.fixture
def unreachable_url():
    """The URL of a port that is bound but not listening."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"

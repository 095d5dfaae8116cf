"""A mock of an OpenAI-compatible endpoint."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

# A response body that never ends: one byte is sent every 20 ms.
ENDLESS_REPLY = object()


class MockLLMServer(ThreadingHTTPServer):
    """Sends `replies` in order, then status 500.

    A dict is the model's JSON, a str its raw text, bytes the whole HTTP body, and an int an HTTP status.
    A function is called with the request's body and returns one of these.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies = []
        self.requests = []
        self.headers = []
        self.stopped = threading.Event()

    @property
    def prompts(self):
        """The user message of each request."""
        return [request["messages"][-1]["content"] for request in self.requests]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            self.send_error(404)
            return
        self.server.requests.append(request)
        self.server.headers.append(self.headers)
        reply = self.server.replies.pop(0) if self.server.replies else 500
        with suppress(ConnectionError):
            self.send_reply(reply(request) if callable(reply) else reply)

    def send_reply(self, reply):
        if isinstance(reply, int):
            self.send_error(reply)
            return
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        if reply is ENDLESS_REPLY:
            while not self.server.stopped.wait(0.02):
                self.wfile.write(b" ")
        elif isinstance(reply, bytes):
            self.wfile.write(reply)
        else:
            message = {"role": "assistant", "content": reply if isinstance(reply, str) else json.dumps(reply)}
            self.wfile.write(json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode())

    def log_message(self, *args):
        pass


@contextmanager
def run_mock_llm(settings):
    """Starts the server and points pytest-django's `settings` at it."""
    with MockLLMServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        settings.LLM_URL = f"http://127.0.0.1:{server.server_port}/v1"
        settings.LLM_MODEL = "mock"
        try:
            yield server
        finally:
            server.stopped.set()
            server.shutdown()


@pytest.fixture
def llm_server(settings):
    with run_mock_llm(settings) as server:
        yield server

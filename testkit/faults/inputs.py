"""Drills that send malformed, oversized or stalled requests. Each returns a summary, or raises AssertionError."""

import gzip
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import cycle

import psutil

from testkit.assertions import assert_true
from testkit.faults.cluster import Cluster
from testkit.faults.load import BankClient

MB = 2**20
EXTRA_MEMORY_MB = 600
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def _generate_oversized_bodies() -> Iterator[tuple[str, str, bytes | Iterator[bytes], dict[str, str]]]:
    gzip_headers = {"Content-Encoding": "gzip"}
    for path in ("trajectories", "recall", "/v1/traces"):
        yield "65 MB", path, bytes(65 * MB), {}
        yield "200 MB in chunks", path, (bytes(MB) for _ in range(200)), {}
        yield "2 GB under gzip", path, gzip.compress(b" " * 16 * MB) * 128, gzip_headers
        yield "30 million levels", path, b'{"messages": ' + b"[" * 30_000_000 + b"]" * 30_000_000 + b"}", {}
        yield "20 million objects", path, b'{"messages": [' + b"{}," * 20_000_000 + b"{}]}", {}
    for path in ("trajectories", "recall"):
        yield "101 levels", path, b'{"messages": [{"role": "user", "content": ' + b"[" * 101 + b"]" * 101 + b"}]}", {}
        turn = b'{"role": "user", "content": "a"}'
        yield "a million steps", path, b'{"messages": [' + b",".join([turn] * 1_000_000) + b"]}", {}
    yield "a gzip file of objects", "trajectories", gzip.compress(b"[" + b"{}," * 20_000_000 + b"{}]"), {}
    yield "a 60 MB task", "recall", b'{"task": "' + b"a " * 30 * MB + b'"}', {}


def check_oversized_bodies(cluster: Cluster) -> str:
    """Limits a single-process server to its idle memory plus EXTRA_MEMORY_MB."""
    key = cluster.admin.create_key("capped")
    with cluster.create_web_server("capped", TRODDEN_WEB_WORKERS="1") as web:
        process = max(web.get_descendants(), key=lambda child: child.memory_info().rss)
        memory_limit = process.memory_info().data + EXTRA_MEMORY_MB * MB
        process.rlimit(psutil.RLIMIT_DATA, (memory_limit, memory_limit))
        durations = {}
        for name, path, body, headers in _generate_oversized_bodies():
            start_time = time.monotonic()
            response = web.request(path, key, content=body, headers={"Content-Type": "application/json", **headers})
            durations[f"{name} to {path}"] = time.monotonic() - start_time
            assert_true(
                response.status_code in (400, 413), f"{name} to {path} gave {response.status_code}: {response.text}"
            )
        assert_true(process.is_running(), "The process died.")
    slowest = max(durations, key=durations.__getitem__)
    return (
        f"{len(durations)} bodies refused within {EXTRA_MEMORY_MB} MB. Slowest: {slowest}, {durations[slowest]:.1f} s."
    )


def check_stalled_uploads(cluster: Cluster) -> str:
    """Opens more stalled uploads than the server has threads."""
    web, key = cluster.web_servers[0], cluster.admin.create_key("stalled")
    request_prefixes = [
        f"/api/v1/trajectories HTTP/1.1\r\nAuthorization: Bearer {key}\r\nContent-Length: 99\r\n\r\n{{",
        f"/api/v1/recall HTTP/1.1\r\nAuthorization: Bearer {key}\r\nTransfer-Encoding: chunked\r\n\r\n",
        "/api/v1/trajectories HTTP/1.1\r\nContent-Length: 999999\r\n\r\n{",
        f"/sign-in HTTP/1.1\r\nHost: localhost\r\nCookie: trodden_csrf={'a' * 32}\r\nContent-Length: 99\r\n"
        "Content-Type: application/x-www-form-urlencoded\r\n\r\na",
    ]
    address, start_time = ("127.0.0.1", web.port), time.monotonic()
    with ExitStack() as stack:
        uploads = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(16)]
        for upload, request_prefix in zip(uploads, cycle(request_prefixes)):
            upload.sendall(f"POST {request_prefix}".encode())
        try:
            for upload in uploads:
                with suppress(ConnectionResetError), upload.makefile("rb") as response:
                    response.read()
        except TimeoutError:
            raise AssertionError("The server still waits for a stalled upload.") from None
        seconds = time.monotonic() - start_time
        assert_true(all(web.is_ready() for _ in range(10)), "The server no longer responds.")
    return f"The server closed {len(uploads)} stalled uploads within {seconds:.1f} s, and kept serving."


def check_schema_conformance(cluster: Cluster, examples: int) -> str:
    """Schemathesis, on every operation, with a curator's key to a bank that holds memories."""
    bank, web = BankClient(cluster, "fuzzed"), cluster.web_servers[0]
    memory = web.request("recall", bank.key, {"task": "Pay all the unpaid fees of ann@example.com."}).json()
    # With existing ids, requests get past the 404 check to the code that reads their bodies.
    ids = {"memories": memory["sources"][0]["memory"], "recalls": memory["id"], "trajectories": "run-1"}
    config = "".join(
        f'[[operations]]\ninclude-path-regex = "/{name}/.id."\nparameters = {{ "path.id" = "{value}" }}\n'
        for name, value in ids.items()
    )
    (cluster.directory / "schemathesis.toml").write_text(config)
    options = [f"--checks={CHECKS}", f"--max-examples={examples}", "--seed=1", "--no-color", "--continue-on-failure"]
    options += [f"--header=Authorization: Bearer {bank.key}", "--suppress-health-check=all"]
    options += [] if examples >= 50 else ["--phases=fuzzing"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{web.url}/api/schema", *options]
    result = subprocess.run(command, cwd=cluster.directory, capture_output=True, text=True, check=False)
    counts = re.search(r"Tested: (\d+).*?(\d+) generated", result.stdout, re.DOTALL)
    assert_true(result.returncode == 0 and counts, result.stdout[-20_000:] + result.stderr)
    assert counts
    return f"{int(counts[2]):,} cases on {counts[1]} operations: no 5xx, and no response outside the schema."

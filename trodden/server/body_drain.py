"""Drains the request body after an error response.

Most clients read the response only after sending the whole body. If the server closes the connection first, they
report a broken pipe instead of the 401 or 413 response.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import IO
from wsgiref.types import StartResponse, WSGIEnvironment

from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler

from trodden.api.body import CHUNK_BYTES
from trodden.server.upload_timeout import TimedBody

# A smaller body fits in the socket's buffers.
LARGE_BODY_BYTES = 32 * 1024


def handle_request(handler: WSGIHandler, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    environ["wsgi.input"] = TimedBody(environ)
    response = handler(environ, start_response)
    if response.status_code < 400 or not _is_uploading(environ):
        return response
    with closing(response):
        return _respond_then_drain(response.getvalue(), environ["wsgi.input"])


def _is_uploading(environ: WSGIEnvironment) -> bool:
    is_large = "HTTP_TRANSFER_ENCODING" in environ or int(environ.get("CONTENT_LENGTH") or 0) > LARGE_BODY_BYTES
    # A client that sent Expect reads the response before and during the upload.
    return is_large and "HTTP_EXPECT" not in environ


def _respond_then_drain(content: bytes, body: IO[bytes]) -> Iterator[bytes]:
    # Two chunks, because the server buffers the first chunk until it knows whether another follows.
    yield content[:1]
    yield content[1:]
    deadline = time.monotonic() + settings.UPLOAD_TIMEOUT
    with suppress(OSError):
        for _ in range(0, 4 * settings.MAX_RUN_BYTES, CHUNK_BYTES):
            if not body.read(CHUNK_BYTES) or time.monotonic() > deadline:
                break

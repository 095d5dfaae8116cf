"""Reads and decodes request bodies, enforcing the size limits."""

import codecs
import gzip
import io
import zlib

import msgspec
from django.conf import settings
from django.http import HttpRequest
from rest_framework.request import Request

from trajectories.factories import get_format_limits
from trajectories.formats.value_count import check_embedded_value_count, check_value_count, create_embedded_budget
from trodden.api.errors import ApiError

CHUNK_BYTES = 256 * 1024


def read_body(request: Request) -> bytes:
    """Return the decompressed body. Reading stops at MAX_RUN_BYTES, regardless of Content-Length."""
    encoding = request.META.get("HTTP_CONTENT_ENCODING", "").strip().lower() or "identity"
    if encoding not in ("identity", "gzip"):
        raise ApiError(400, f"Content-Encoding must be gzip or absent, not {encoding[:50]!r}.")
    content_length = int(request.META.get("CONTENT_LENGTH") or 0)
    if content_length > settings.MAX_RUN_BYTES:
        raise _build_size_error()
    # Django treats a chunked body, which has no Content-Length, as empty.
    stream = request.META["wsgi.input"] if "HTTP_TRANSFER_ENCODING" in request.META else request._request
    try:
        body = _read_bounded(stream)
        if len(body) < content_length:
            raise ApiError(400, "The body is shorter than its Content-Length.")
        return _read_bounded(gzip.GzipFile(fileobj=io.BytesIO(body))) if encoding == "gzip" else body
    except (OSError, EOFError, zlib.error) as error:
        if isinstance(error.__cause__ or error, TimeoutError):
            raise ApiError(408, "The upload stalled or timed out. Retry the request.") from error
        raise ApiError(400, f"The body is truncated or does not match its Content-Encoding: {error}") from error


def decode_body[T](request: Request, body_type: type[T]) -> T:
    """Decode the JSON body as `body_type`, or raise a 400 error that names the invalid field."""
    body = read_body(request).removeprefix(codecs.BOM_UTF8)
    if not body:
        raise ApiError(400, "The body is empty. Send a JSON object.")
    check_value_count(body, limits := get_format_limits())
    try:
        decoded = msgspec.json.decode(body, type=body_type)
        if budget := create_embedded_budget(body.decode(errors="replace"), limits):
            check_embedded_value_count(msgspec.to_builtins(decoded), budget)
    except msgspec.DecodeError as error:
        raise ApiError(400, str(error)) from error
    except UnicodeDecodeError as error:
        raise ApiError(400, "The body is not UTF-8.") from error
    except RecursionError as error:
        raise ApiError(400, f"The body is nested more than {settings.MAX_NESTING} levels deep.") from error
    return decoded


def _read_bounded(stream: HttpRequest | gzip.GzipFile) -> bytes:
    body = io.BytesIO()
    while chunk := stream.read(CHUNK_BYTES):
        body.write(chunk)
        if body.tell() > settings.MAX_RUN_BYTES:
            raise _build_size_error()
    return body.getvalue()


def _build_size_error() -> ApiError:
    return ApiError(413, f"The body is larger than {settings.MAX_RUN_BYTES:,} bytes, counted after decompression.")

"""The liveness and readiness probes, and the 500 handler of the pages."""

import sys

from django.db import connection
from django.http import HttpRequest, HttpResponse
from django.views.defaults import server_error

from memory.embeddings.model_loader import get_encoder
from trodden.api import admission
from trodden.api.base import build_json_response
from trodden.api.errors import RETRY_AFTER_SECONDS, UNAVAILABLE_MESSAGE, ApiError, is_outage, to_api_error


def check_liveness(request: HttpRequest) -> HttpResponse:
    """Always return 200. The database is not checked, because restarting this process would not restore it."""
    return build_json_response({"status": "ok"})


def check_readiness(request: HttpRequest) -> HttpResponse:
    """Return 200 if a recall can be served: the database is writable and the embedding model is loaded."""
    try:
        admission.ensure_connection()
        with connection.cursor() as cursor:
            cursor.execute("SHOW transaction_read_only")
            if cursor.fetchall() == [("on",)]:
                raise ApiError(503, "The database is read-only.")
        get_encoder()
    except Exception as error:
        return to_api_error(error).to_response()
    return build_json_response({"status": "ok"})


def handle_server_error(request: HttpRequest) -> HttpResponse:
    if is_outage(sys.exception()):
        return HttpResponse(
            UNAVAILABLE_MESSAGE, "text/plain; charset=utf-8", 503, headers={"Retry-After": RETRY_AFTER_SECONDS}
        )
    return server_error(request)

from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.urls import Resolver404, resolve

from trodden.api.errors import ApiError

type Handler = Callable[[HttpRequest], HttpResponse]

API_PREFIXES = ("/api/v1/", "/v1/traces", "/healthz", "/readyz", "/livez", "/metrics")
# The allowance for a form's fields other than the uploaded file.
FORM_OVERHEAD_BYTES = 1024 * 1024


def dispatch_api_requests(get_response: Handler) -> Handler:
    """Dispatch API requests directly to their view, bypassing the session, CSRF and message middleware."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if not request.path_info.startswith(API_PREFIXES):
            return _reject_oversized_form(request) or get_response(request)
        try:
            match = request.resolver_match = resolve(request.path_info)
        except Resolver404:
            return ApiError(404, "No such endpoint. Paths have no trailing slash; /api/docs lists them.").to_response()
        response: HttpResponse = match.func(request, *match.args, **match.kwargs)
        response["Content-Length"] = len(response.content)
        return response

    return middleware


def _reject_oversized_form(request: HttpRequest) -> HttpResponse | None:
    """Check the size early: Django spools an upload of any size to disk before authenticating the request."""
    if int(request.META.get("CONTENT_LENGTH") or 0) <= settings.MAX_RUN_BYTES + FORM_OVERHEAD_BYTES:
        return None
    message = f"A file may have {settings.MAX_RUN_BYTES:,} bytes here. The `ingest` command takes any size."
    return HttpResponse(message, "text/plain; charset=utf-8", 413)

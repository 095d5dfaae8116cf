"""Maps exceptions to RFC 9457 problem details responses."""

import logging
from http import HTTPStatus

import kombu.exceptions
import msgspec
import psycopg
from django.core.exceptions import ObjectDoesNotExist
from django.db import InterfaceError, OperationalError
from django.http import Http404, HttpResponse
from rest_framework.exceptions import APIException

from banks.errors import RequestRefusedError, VersionConflictError
from trajectories.factories import create_redactor
from trajectories.formats import FormatError, TooLargeError
from trajectories.work_queue import is_disk_full
from trodden.logs import describe_error

logger = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
RETRY_AFTER_SECONDS = 5
UNAVAILABLE_MESSAGE = "The database is unavailable, or the server is out of disk space or memory. Retry shortly."


class ProblemDetails(msgspec.Struct):
    """An RFC 9457 error. `detail` names the invalid field or line."""

    type: str
    title: str
    status: int
    detail: str


class ApiError(Exception):
    """Raised by a view to return an error response with `status` and `detail`."""

    def __init__(self, status: int, detail: str, retry_after: int = RETRY_AFTER_SECONDS) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail
        self.retry_after = retry_after

    def to_response(self) -> HttpResponse:
        # `detail` may quote input that contains a lone surrogate.
        detail = self.detail.encode(errors="backslashreplace").decode()
        details = ProblemDetails("about:blank", HTTPStatus(self.status).phrase, self.status, detail)
        response = HttpResponse(msgspec.json.encode(details), MEDIA_TYPE, self.status)
        if self.status == HTTPStatus.UNAUTHORIZED:
            response["WWW-Authenticate"] = "Bearer"
        if self.status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
            response["Retry-After"] = self.retry_after
        return response


def is_outage(error: BaseException | None) -> bool:
    """Return whether `error` is transient, so that a retry may succeed."""
    if isinstance(error, OperationalError | InterfaceError | kombu.exceptions.OperationalError | MemoryError):
        return True
    if error is None:
        return False
    return is_disk_full(error) or isinstance(error.__cause__, psycopg.errors.ReadOnlySqlTransaction)


def to_api_error(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case VersionConflictError():
            return ApiError(409, str(error))
        case RequestRefusedError():
            return ApiError(400, str(error))
        case FormatError():
            return ApiError(413 if isinstance(error, TooLargeError) else 400, create_redactor().redact_text(str(error)))
        case Http404() | ObjectDoesNotExist():
            return ApiError(404, "No object with that id exists in this key's bank.")
        case APIException():
            return ApiError(error.status_code, str(error.detail))
    if is_outage(error):
        logger.warning("Responding with 503: %s", describe_error(error))
        return ApiError(503, UNAVAILABLE_MESSAGE)
    logger.error("Unexpected error in the API", exc_info=error)
    return ApiError(500, "Internal server error. See the server log for the cause.")

"""The base class of the API views. For example:

class CheckView(ApiView):
    @document_endpoint(request=CheckQuery, response=CheckAnswer)
    def post(self, request: Request, id: str) -> HttpResponse:
        return build_json_response(run_check(key=self.key, recall_id=id, query=decode_body(request, CheckQuery)))
"""

import traceback
from collections.abc import Callable
from typing import Any

import msgspec
from django.http import HttpRequest, HttpResponse
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.views import APIView

from banks.models import Key, Role
from reuse.bank_state import BankState, authenticate_with_state
from trodden.api import admission
from trodden.api.errors import ApiError, to_api_error


def build_json_response(content: object, status: int = 200) -> HttpResponse:
    """Encode `content`, a Struct, dict or list, as a JSON response."""
    return HttpResponse(msgspec.json.encode(content), "application/json", status)


class ApiView(APIView):
    """`self.key` is the authenticated key. Handlers must scope every query to `self.key.bank`."""

    # The minimum role for this view.
    required_role: Role = Role.AGENT
    key: Key
    bank_state: BankState
    renderer_classes = (JSONRenderer,)
    parser_classes = ()

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # The API supports only JSON and API keys, so DRF's content negotiation and policy classes are skipped.
        method = (request.method or "").lower()
        allowed_methods = [name for name in ("get", "head", "post", "put", "patch", "delete") if hasattr(self, name)]
        if method not in allowed_methods:
            allow_header = ", ".join(allowed_methods).upper()
            response = ApiError(405, f"Allowed methods: {allow_header}.").to_response()
            response["Allow"] = allow_header
            return response
        try:
            self.key, self.bank_state = _authenticate_request(request)
            request.META["trodden.caller"] = {"bank": self.key.bank_id, "key": self.key.pk}
            admission.enforce_rate_limit(self.key)
            self.require_role(self.required_role)
            self.request = Request(request)
            handler: Callable[..., HttpResponse] = getattr(self, method)
            return handler(self.request, *args, **kwargs)
        except Exception as error:
            response = to_api_error(error).to_response()
            _release_frames(error)
            return response

    def require_role(self, role: Role) -> None:
        if not self.key.has_role(role):
            raise ApiError(403, f"The endpoint requires the {role} role; this key's role is {self.key.role}.")


def _release_frames(error: BaseException | None) -> None:
    """Free the request's body now. A traceback is often part of a cycle, which only a full collection would free."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _authenticate_request(request: HttpRequest) -> tuple[Key, BankState]:
    scheme, _, secret = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
    if scheme.lower() != "bearer":
        raise ApiError(401, "Send the header `Authorization: Bearer KEY`. The `key` command creates a key.")
    admission.ensure_connection()
    key_and_state = authenticate_with_state(secret=secret.strip())
    if key_and_state is None:
        raise ApiError(401, "The key in the Authorization header is unknown or revoked.")
    return key_and_state

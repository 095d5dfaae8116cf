import gzip
import io
import json
from typing import Any

import msgspec
import pytest
from django.db import OperationalError
from django.urls import path
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.validation import validate_schema

from banks.models import Role
from banks.services import revoke_key
from trodden.api.base import ApiView, build_json_response
from trodden.api.body import decode_body
from trodden.api.schema import document_endpoint


class Echo(msgspec.Struct):
    words: list[str]
    extra: Any = None


class EchoView(ApiView):
    required_role = Role.HARNESS

    @document_endpoint(request=Echo, response=Echo)
    def post(self, request):
        return build_json_response({"bank": self.key.bank.name, "words": decode_body(request, Echo).words})


urlpatterns = [path("api/v1/echo", EchoView.as_view())]
pytestmark = pytest.mark.urls(__name__)

BODY = b'{"words": ["a"]}'
GZIP_OPTIONS = {"headers": {"Content-Encoding": "gzip"}}


def get_problem_detail(response, status):
    assert (response.status_code, response["Content-Type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    return response.json()["detail"]


@pytest.mark.parametrize("role", ["harness", "curator"])
def test_a_sufficient_role_reaches_the_view_with_its_own_bank(create_api_client, role):
    assert create_api_client(role, bank="shop").post("echo", BODY).json() == {"bank": "shop", "words": ["a"]}


def test_an_insufficient_role_is_403(create_api_client):
    assert "harness" in get_problem_detail(create_api_client("agent").post("echo", BODY), 403)


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer trd_wrong", "Basic abc", "Bearer é\x00"])
def test_no_valid_key_is_401(db, client, header):
    response = client.post("/api/v1/echo", headers={"Authorization": header})
    assert "Authorization" in get_problem_detail(response, 401)
    assert response["WWW-Authenticate"] == "Bearer"


def test_a_revoked_key_is_401(create_api_client):
    client = create_api_client()
    revoke_key(key=client.key)
    assert "revoked" in get_problem_detail(client.post("echo", BODY), 401)


def test_an_unknown_path_is_404(create_api_client):
    assert "trailing slash" in get_problem_detail(create_api_client().post("echo/", BODY), 404)


@pytest.mark.parametrize("method", ["GET", "OPTIONS", "REQUIRE"])
def test_an_unsupported_method_is_405(create_api_client, method):
    response = create_api_client().request(method, "echo")
    assert "POST" in get_problem_detail(response, 405)
    assert response["Allow"] == "POST"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "empty"),
        (b"{}", "`words`"),
        (b'{"words": ["a", 1]}', "$.words[1]"),
        (b'{"words": [], "extra": NaN}', "malformed"),
        (b'{"words": ["\\ud800 and more"]}', "surrogate"),
        (b'{"words": ["\xff"]}', "UTF-8"),
        pytest.param(b'{"extra": ' + b"[" * 100_000, "nested", id="deep"),
    ],
)
def test_an_invalid_body_is_400_with_its_cause(create_api_client, body, cause):
    assert cause in get_problem_detail(create_api_client().post("echo", body), 400)


def test_a_byte_order_mark_and_gzip_are_accepted(create_api_client):
    assert create_api_client().post("echo", gzip.compress(b"\xef\xbb\xbf" + BODY), **GZIP_OPTIONS).json()["words"] == [
        "a"
    ]


@pytest.mark.parametrize("body", [BODY, gzip.compress(BODY, mtime=0)[:-6]], ids=["plain", "truncated"])
def test_invalid_gzip_is_400(create_api_client, body):
    assert "Content-Encoding" in get_problem_detail(create_api_client().post("echo", body, **GZIP_OPTIONS), 400)


def test_a_truncated_upload_is_400(create_api_client):
    truncated = {"CONTENT_LENGTH": "500", "wsgi.input": io.BytesIO(BODY)}
    assert "Content-Length" in get_problem_detail(create_api_client().post("echo", BODY, **truncated), 400)


def test_the_size_limit_applies_before_and_after_decompression(create_api_client, settings):
    settings.MAX_RUN_BYTES = 1000
    assert create_api_client().post("echo", BODY.ljust(1000)).status_code == 200
    assert "1,000 bytes" in get_problem_detail(create_api_client().post("echo", BODY.ljust(1001)), 413)
    assert "1,000 bytes" in get_problem_detail(
        create_api_client().post("echo", gzip.compress(BODY.ljust(100_000)), **GZIP_OPTIONS), 413
    )


def test_an_unavailable_database_is_503(create_api_client, monkeypatch):
    def raise_operational_error(**_):
        raise OperationalError("connection refused")

    client = create_api_client()
    monkeypatch.setattr("trodden.api.base.authenticate_with_state", raise_operational_error)
    response = client.post("echo", BODY)
    assert "database" in get_problem_detail(response, 503)
    assert response["Retry-After"] == "5"


def test_the_openapi_schema_is_valid_and_follows_the_structs():
    schema = json.loads(json.dumps(SchemaGenerator(patterns=urlpatterns).get_schema(public=True)))
    validate_schema(schema)
    operation = schema["paths"]["/api/v1/echo"]["post"]
    assert operation["requestBody"]["content"]["application/json"]["schema"] == {"$ref": "#/components/schemas/Echo"}
    assert operation["security"] == [{"key": []}]
    assert schema["components"]["schemas"]["Echo"]["required"] == ["words"]

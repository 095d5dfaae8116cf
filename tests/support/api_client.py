"""A client of the HTTP API."""

import json

import pytest
from django.test import Client

from banks.services import create_key, ensure_bank


class ApiClient:
    """Requests paths under /api/v1/ with an API key. A `bytes` body is sent unchanged, and any other as JSON."""

    def __init__(self, key, secret):
        self.key = key
        self.secret = secret
        self.client = Client(headers={"Authorization": f"Bearer {secret}"})

    def request(self, method, path, body=b"", content_type="application/json", **extra):
        data = body if isinstance(body, bytes) else json.dumps(body)
        return self.client.generic(method, f"/api/v1/{path.removeprefix('/api/v1/')}", data, content_type, **extra)

    def get(self, path, **extra):
        return self.request("GET", path, **extra)

    def post(self, path, body=b"", **extra):
        return self.request("POST", path, body, **extra)


@pytest.fixture
def create_api_client(bank):
    """Factory for an `ApiClient` with a new key of `role`. `bank` is a bank or its name."""

    def create_client(role="harness", bank=bank):
        return ApiClient(*create_key(bank=ensure_bank(name=str(bank)), role=role))

    return create_client

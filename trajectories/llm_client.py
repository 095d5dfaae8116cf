"""The client for the optional OpenAI-compatible endpoint."""

import asyncio
from contextlib import closing
from typing import Annotated, Any

import httpx
import msgspec
from django.conf import settings
from msgspec import Meta, Struct

_MAX_RESPONSE_BYTES = 1_000_000


class LLMError(Exception):
    """No usable response. The message contains neither prompt nor response, so it is safe to log or store."""


class _CompletionMessage(Struct):
    content: str


class _CompletionChoice(Struct):
    message: _CompletionMessage


class _Completion(Struct):
    choices: Annotated[list[_CompletionChoice], Meta(min_length=1)]


def is_configured() -> bool:
    return bool(settings.LLM_URL)


def request_completion[T: Struct](system_prompt: str, user_prompt: str, response_type: type[T]) -> T:
    """Requests a chat completion in the schema of `response_type`. LLM_TIMEOUT limits the total time."""
    if not is_configured():
        raise LLMError("No LLM endpoint is configured.")
    request = {
        "model": settings.LLM_MODEL,
        "messages": [{"role": "system", "content": system_prompt}, {"role": "user", "content": user_prompt}],
        "response_format": {
            "type": "json_schema",
            "json_schema": {
                "name": response_type.__name__,
                "strict": True,
                "schema": _build_strict_schema(response_type),
            },
        },
    }
    try:
        # Unlike asyncio.run, closing a loop does not wait for a blocked DNS lookup.
        with closing(asyncio.new_event_loop()) as loop:
            try:
                body = loop.run_until_complete(_post_request(request))
            finally:
                loop.run_until_complete(loop.shutdown_asyncgens())
    except TimeoutError:
        raise LLMError(f"The LLM request timed out: no answer within {settings.LLM_TIMEOUT} s.") from None
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise LLMError(f"The request to the LLM failed: {type(error).__name__}.") from None
    try:
        completion = msgspec.json.decode(body, type=_Completion)
        return msgspec.json.decode(completion.choices[0].message.content, type=response_type)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        raise LLMError(f"The LLM response does not match the JSON schema {response_type.__name__}.") from None


async def _post_request(request: dict[str, Any]) -> bytearray:
    url = f"{settings.LLM_URL.rstrip('/')}/chat/completions"
    headers = {"Authorization": f"Bearer {settings.LLM_KEY}"} if settings.LLM_KEY else {}
    body = bytearray()
    # The httpx timeout applies per read, so a slowly streamed response would never time out.
    async with (
        asyncio.timeout(settings.LLM_TIMEOUT),
        httpx.AsyncClient(timeout=None) as client,
        client.stream("POST", url, json=request, headers=headers) as response,
    ):
        if not response.is_success:
            raise LLMError(f"The LLM endpoint answered {response.status_code}.")
        # The variable keeps the generator, and those nested in it, alive until `shutdown_asyncgens` closes them all.
        chunks = response.aiter_bytes()
        async for chunk in chunks:
            body += chunk
            if len(body) > _MAX_RESPONSE_BYTES:
                raise LLMError(f"The LLM response exceeds {_MAX_RESPONSE_BYTES:,} bytes.")
    return body


def _build_strict_schema(response_type: type[Struct]) -> dict[str, Any]:
    """Strict mode requires an object at the root, all fields required, and no additional properties."""
    (root,), structs = msgspec.json.schema_components([response_type], ref_template="#/$defs/{name}")
    for struct in structs.values():
        if "properties" in struct:
            struct.update(required=list(struct["properties"]), additionalProperties=False)
            for field in struct["properties"].values():
                field.pop("default", None)
    return {**structs[root["$ref"].rpartition("/")[2]], "$defs": structs}

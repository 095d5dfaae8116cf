"""OpenAPI descriptions, derived from the Structs that the views decode and encode."""

from collections.abc import Callable
from typing import Any

import msgspec
from drf_spectacular.utils import OpenApiResponse, extend_schema

from trodden.api.errors import MEDIA_TYPE, ProblemDetails

_components: dict[str, Any] = {}


def document_endpoint[Handler: Callable[..., Any]](
    *, response: Any, request: Any = None, status: int = 200, **schema_options: Any
) -> Callable[[Handler], Handler]:
    """Document a handler by its body types. `schema_options` are passed to drf-spectacular's `extend_schema`."""
    security: list[Any] = [{"key": []}]
    return extend_schema(
        request={"application/json": _build_schema(request)} if request else None,
        responses={
            status: OpenApiResponse(_build_schema(response) if response else None, "Success"),
            ("default", MEDIA_TYPE): OpenApiResponse(_build_schema(ProblemDetails), "An error"),
        },
        auth=security,
        **schema_options,
    )


def add_components(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    result["components"] = {"schemas": _components, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}}
    return result


def _build_schema(annotation: Any) -> dict[str, Any]:
    (schema,), components = msgspec.json.schema_components([annotation], ref_template="#/components/schemas/{name}")
    for name, component in components.items():
        if _components.setdefault(name, component) != component:
            raise TypeError(f"Two different Structs in the API are named {name}.")
    return schema

"""Formats values and calls for the text of a note."""

import json
import re
from typing import Any

from memory.procedure import PLACEHOLDER, format_placeholder
from trajectories.analysis.operations import decode_arguments

# A JSON object without the characters that a single-quoted string would have to escape.
_PLAIN_JSON_OBJECT = re.compile(r"""\[?\{\s*"[^'\\]*""")


def quote_value(value: Any) -> str:
    """Return `value` as single-line JSON, so that it cannot alter the layout.

    A lone placeholder is not quoted. A string that contains JSON is single-quoted if that avoids all escapes.
    """
    if isinstance(value, str) and PLACEHOLDER.fullmatch(value):
        return value
    if isinstance(value, str) and value.isprintable() and _PLAIN_JSON_OBJECT.fullmatch(value):
        return f"'{value}'"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{quote_value(key)}: {quote_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(quote_value, value))}]"
    return json.dumps(value, ensure_ascii=False)


def format_call(tool: str, args: dict[str, Any]) -> str:
    return f"{tool}({', '.join(f'{name}={quote_value(value)}' for name, value in args.items())})"


def format_unwrapped_call(operation: str, args: dict[str, Any]) -> str:
    """Return the call of `operation` that `args` dispatch, or "" unless `args` are just its name and its arguments."""
    wrappers = [value for value in args.values() if value != operation]
    arguments = decode_arguments(wrappers[0]) if len(args) == 2 and len(wrappers) == 1 else None
    if arguments is None:
        return ""
    items = (
        value if value == format_placeholder(name) else f"{name}={quote_value(value)}"
        for name, value in arguments.items()
    )
    return f"{operation}({', '.join(items)})"

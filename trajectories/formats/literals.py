"""Parses Python literals, which some agents and tracers write instead of JSON."""

import ast
import warnings
from typing import Any

from trajectories.formats.base import TooLargeError
from trajectories.formats.values import make_encodable

_MAX_SOURCE_LENGTH = 100_000  # Python's parser allocates many times the size of its input.
PARSE_ERRORS = (SyntaxError, ValueError, TypeError, MemoryError, RecursionError, OverflowError)


def parse_statements(source: str) -> list[ast.stmt]:
    """Raises one of `PARSE_ERRORS` if `source` is invalid, and TooLargeError if it is too long."""
    if len(source) > _MAX_SOURCE_LENGTH:
        raise TooLargeError(
            f"a Python-style tool call has {len(source):,} characters; the limit is {_MAX_SOURCE_LENGTH:,}"
        )
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source).body


def evaluate_literal(node: ast.expr) -> Any:
    return _to_json_value(ast.literal_eval(node))


def parse_python_dict(value: Any) -> Any:
    """Evaluate `value` if it is the source of a Python dict. Return any other value unchanged."""
    if isinstance(value, str) and value.startswith("{'"):
        try:
            [statement] = parse_statements(value)
            return evaluate_literal(statement.value) if isinstance(statement, ast.Expr) else value
        except TooLargeError:
            raise
        except PARSE_ERRORS:
            pass
    return value


def _to_json_value(value: Any) -> Any:
    """Convert `value` to JSON types. A value with no JSON equivalent becomes its repr."""
    if isinstance(value, dict):
        return {make_encodable(str(key)): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, set):
        return [_to_json_value(item) for item in sorted(value, key=repr)]
    if isinstance(value, str | float | None) or (isinstance(value, int) and value.bit_length() < 64):
        return make_encodable(value)
    return repr(value)

"""Walks JSON values and pairs each scalar with the names that describe it: its key, parent, label or column."""

import shlex
from collections.abc import Iterator
from typing import Any

from trajectories.redaction.matches import TEXT_SEPARATOR, compile_pattern
from trajectories.redaction.names import NAME_PATTERN, is_credential_name
from trajectories.redaction.replace import encode_text, parse_json
from trajectories.redaction.values import is_complex_password, is_opaque

type NamedValue = tuple[str, Any]

# Form fields and environment lists have the name under one key and the value under another.
_VALUE_KEYS = frozenset({"value", "text", "parametervalue"})
_LABEL_KEYS = frozenset(
    {"name", "key", "field", "label", "selector", "element", "type", "id", "placeholder", "parameterkey", "header"}
)
_COLUMN_KEYS = ("columns", "headers", "header", "fields", "cols")
_ROW_KEYS = ("rows", "data", "values", "records", "results")
_PROGRAM_KEYS = ("command", "cmd", "program", "executable")
_ARGUMENT_KEYS = ("args", "argv", "arguments")
_INDIRECT_KEYS = frozenset({*_VALUE_KEYS, "Value", "Text", "ParameterValue", "kind", *_COLUMN_KEYS, *_ARGUMENT_KEYS})
# A command option, or a credential's name that is not the key of a scalar. The text rules handle such keys.
_STRUCTURE_TRIGGER = compile_pattern(
    rf'(?:{NAME_PATTERN}|(?i:authorization)|SecureString)(?: field| input)?"'
    r'\s*(?::\s*[\[{]|[,\]}])|"sensitive"|"-[A-Za-z-]'
)


def iter_scalars(root: Any) -> Iterator[tuple[str, str]]:
    """Yield (name, text) for every string and integer in `root`. A scalar with several names is yielded for each."""
    stack: list[NamedValue] = [("", root)]
    while stack:
        name, value = stack.pop()
        if isinstance(value, str):
            yield name, value
            if _may_hide_secrets(value) and (decoded := parse_json(value)) is not None:
                stack.append((name, decoded))
        elif isinstance(value, dict):
            yield "", TEXT_SEPARATOR.join(value)
            stack += value.items()
            if is_credential_name(name):
                yield from _iter_named_scalars(_iter_child_fields(name, value))
            if not _INDIRECT_KEYS.isdisjoint(value):
                yield from _iter_named_scalars(_iter_indirect_fields(value))
        elif isinstance(value, list | tuple):
            if len(value) == 2 and _is_user_and_password(name, value):
                yield from (("", value[0]), ("password", value[1]))
                continue
            stack += [(name, item) for item in value]
            if len(value) > 1:
                yield from _iter_named_scalars(_iter_indirect_items(value))
        elif type(value) is int:
            yield name, str(value)


def _may_hide_secrets(text: str) -> bool:
    """Escapes hide the boundaries of values, and nesting separates a value from its name."""
    return "\\" in text or (text.lstrip()[:1] in ("{", "[") and bool(_STRUCTURE_TRIGGER.search(encode_text(text))))


def _iter_named_scalars(named_values: Iterator[NamedValue]) -> Iterator[tuple[str, str]]:
    return ((name, str(value)) for name, value in named_values if type(value) in (str, int))


def _is_user_and_password(name: str, items: list[Any] | tuple[Any, ...]) -> bool:
    is_login = name.lower().endswith(("auth", "login"))
    return is_login and all(isinstance(item, str) for item in items) and is_opaque(items[1])


def _iter_child_fields(parent_name: str, fields: dict[str, Any]) -> Iterator[NamedValue]:
    is_cookie = parent_name.lower().endswith(("cookie", "cookies"))
    for key, value in fields.items():
        if key == "value" or (isinstance(value, str) and is_opaque(value)):
            yield "cookie" if is_cookie and key != "name" else f"{parent_name}_{key}", value


def _iter_indirect_fields(fields: dict[str, Any]) -> Iterator[NamedValue]:
    lowercase_fields = {key.lower(): value for key, value in fields.items()}
    for value_key in sorted(_VALUE_KEYS.intersection(lowercase_fields)):
        for label_key in sorted(_LABEL_KEYS.intersection(lowercase_fields)):
            if isinstance(label := lowercase_fields[label_key], str):
                yield label.removesuffix(" field").removesuffix(" input"), lowercase_fields[value_key]
    # The flags of AWS Parameter Store and Terraform.
    if fields.get("Type") == "SecureString" or fields.get("sensitive") is True:
        yield "password", lowercase_fields.get("value")
    if fields.get("kind") == "Secret":
        for key in ("data", "stringData"):
            if isinstance(entries := fields.get(key), dict):
                yield from (("secret", value) for value in entries.values())
    if (columns := _get_list(fields, _COLUMN_KEYS)) and (rows := _get_list(fields, _ROW_KEYS)):
        yield from _iter_cells(columns, rows)
    if arguments := _get_list(fields, _ARGUMENT_KEYS):
        programs = [fields[key] for key in _PROGRAM_KEYS if isinstance(fields.get(key), str)]
        yield from (("", f"{program} {shlex.join(map(str, arguments))}") for program in programs)


def _get_list(fields: dict[str, Any], keys: tuple[str, ...]) -> list[Any]:
    return next((fields[key] for key in keys if isinstance(fields.get(key), list)), [])


def _iter_indirect_items(items: list[Any] | tuple[Any, ...]) -> Iterator[NamedValue]:
    if isinstance(items[0], list):
        # In a list of name-value pairs, the first pair is not a header.
        if not any(isinstance(cell, str) and is_complex_password(cell) for cell in items[0]):
            yield from _iter_cells(items[0], items[1:])
    elif isinstance(items[0], str) and all(type(item) in (str, int) for item in items):
        words = list(map(str, items))
        if any(word.startswith("-") for word in words):
            yield "", shlex.join(words)
        elif len(words) == 2 and is_complex_password(words[1].rpartition(" ")[2]):
            yield words[0], words[1]


def _iter_cells(columns: list[Any], rows: list[Any] | tuple[Any, ...]) -> Iterator[NamedValue]:
    names = [column.get("name") if isinstance(column, dict) else column for column in columns]
    for row in rows:
        if isinstance(row, list) and len(row) == len(names):
            cells = zip(names, row, strict=True)
            yield from ((name, cell) for name, cell in cells if isinstance(name, str) and is_credential_name(name))

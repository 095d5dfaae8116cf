"""Fills a code template with escaped values, also where a string literal contains SQL, JSON or a URL."""

import json
import re
import shlex
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from memory.procedure import PLACEHOLDER

# The lookahead rejects an English sentence that starts with a capitalized keyword, such as "Select the ...".
SQL = re.compile(
    r"\s*(?-i:(?![A-Z][a-z]))(?:select\s.{0,4000}?\bfrom\s|with\s+\S+\s+as\s*\(|insert\s+(?:or\s+\w+\s+)?into\s|update\s+\S+\s+set\s"
    r"|delete\s+from\s|(?:create|alter|drop)\s+(?:unique\s+)?(?:table|index|view)\s|begin\s*;|pragma\s)",
    re.IGNORECASE | re.DOTALL,
)
URL = re.compile(r"https?://\S+$", re.IGNORECASE)
_JSON = re.compile(r'\[?\s*\{\s*\\?"')
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_PYTHON_STRING = re.compile(r"""#[^\n]*|(?<!\w)([a-zA-Z]{0,2})('''|\"\"\"|'|")((?:\\.|(?!\2)[^\\])*)\2""", re.DOTALL)
_SHELL_TOKEN = re.compile(r"""\{\{\w+\}\}|\\.|\$\(\(|\)\)|\$\(|.""", re.DOTALL)

# Returns the escaped text of a value, or None if it cannot be escaped safely and the placeholder must stay.
type EscapeFunction = Callable[[Any], str | None]


def fill_template(template: str, values: dict[str, Any], language: str) -> str:
    """Replace the placeholders in `template` with escaped `values`.

    `language` is "python" or "shell". Any other value selects plain text, which may be SQL, JSON or a URL.
    """
    escapes = {"python": _find_python_escapes, "shell": _find_shell_escapes}.get(language, _find_text_escapes)(template)

    def replace_placeholder(match: re.Match[str]) -> str:
        text = escapes[match.start()](values[match[1]]) if match[1] in values and match.start() in escapes else None
        return match[0] if text is None else text

    return PLACEHOLDER.sub(replace_placeholder, template)


def _format_value(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _find_text_escapes(
    text: str, outer_escape: Callable[[str], str | None] = str, offset: int = 0
) -> dict[int, EscapeFunction]:
    inner_escape = _escape_sql if SQL.match(text) else _escape_json if _JSON.match(text) else _escape_url

    def build_escape(prefix: str) -> EscapeFunction:
        return lambda value: None if (escaped := inner_escape(value, prefix)) is None else outer_escape(escaped)

    return {offset + match.start(): build_escape(text[: match.start()]) for match in PLACEHOLDER.finditer(text)}


def _escape_sql(value: Any, prefix: str) -> str | None:
    if "\\" in _format_value(value):  # a backslash is an escape character in some dialects only
        return None
    quote_character = re.sub(r"""'[^']*'|"[^"]*"|`[^`]*`|[^'"`]+""", "", prefix)[:1]
    if quote_character:
        return _format_value(value).replace(quote_character, quote_character * 2)
    items = map(str, value if isinstance(value, list) else [value])
    literals = (item if _NUMBER.fullmatch(item) else "'" + item.replace("'", "''") + "'" for item in items)
    separator = " " if prefix.endswith("-") else ""  # "--" would start a comment
    return separator + ", ".join(literals)


def _escape_json(value: Any, prefix: str) -> str:
    if prefix.count('"') % 2:
        return json.dumps(_format_value(value), ensure_ascii=False)[1:-1]
    return value if isinstance(value, str) and _NUMBER.fullmatch(value) else json.dumps(value, ensure_ascii=False)


def _escape_url(value: Any, prefix: str) -> str:
    if prefix.endswith("://"):
        return quote(_format_value(value), safe=":")
    if URL.match(prefix) or re.search(r"[?&]\w+=$", prefix):
        return quote(_format_value(value), safe="")
    return _format_value(value)


def _find_python_escapes(code: str) -> dict[int, EscapeFunction]:
    escapes: dict[int, EscapeFunction] = {match.start(): repr for match in PLACEHOLDER.finditer(code)}
    for string in _PYTHON_STRING.finditer(code):
        if string[2]:
            is_f_string = "f" in string[1].lower()
            escapes |= _find_text_escapes(string[3], _build_python_escape(string[2][0], is_f_string), string.start(3))
            if is_f_string:  # a replacement field is code, so only a number is safe in it
                for match in PLACEHOLDER.finditer(string[3]):
                    prefix = re.sub(r"\{\{|\}\}", "", PLACEHOLDER.sub("", string[3][: match.start()]))
                    if prefix.count("{") > prefix.count("}"):
                        escapes[string.start(3) + match.start()] = _format_number
    return escapes


def _build_python_escape(quote_character: str, is_f_string: bool) -> Callable[[str], str]:
    def escape(text: str) -> str:
        text = "".join(
            f"\\{quote_character}" if character == quote_character else repr(character)[1:-1] for character in text
        )
        return text.replace("{", "{{").replace("}", "}}") if is_f_string else text

    return escape


def _format_number(value: Any) -> str | None:
    return str(value) if _NUMBER.fullmatch(str(value)) else None


def _find_shell_escapes(command: str) -> dict[int, EscapeFunction]:
    escapes: dict[int, EscapeFunction] = {}
    delimiter_stack: list[tuple[str, int]] = []
    for token in _SHELL_TOKEN.finditer(command):
        delimiter, start = delimiter_stack[-1] if delimiter_stack else ("", 0)
        text = token[0]
        if delimiter in ("'", '"') and (text == delimiter or (delimiter, text) == ("'", "\\'")):
            delimiter_stack.pop()
            # Placeholders inside a command substitution keep the escape function that they already have.
            escapes = (
                _find_text_escapes(command[start : token.end() - 1], _build_shell_escape(delimiter), start) | escapes
            )
        elif delimiter == "'":
            continue
        elif text in ("$(", "$((") or (delimiter != '"' and text in ("'", '"', "(")):
            delimiter_stack.append((text, token.end()))
        elif delimiter != '"' and text in (")", "))"):
            del delimiter_stack[-1 if delimiter == "$((" else -len(text) :]
        elif delimiter != '"' and PLACEHOLDER.fullmatch(text):
            escapes[token.start()] = _format_number if delimiter == "$((" else _quote_shell_words
    return {offset: _guard_shell_escape(escape, command[:offset]) for offset, escape in escapes.items()}


def _build_shell_escape(quote_character: str) -> Callable[[str], str | None]:
    def escape(text: str) -> str | None:
        if not text.isprintable():
            return None
        if quote_character == "'":
            return text.replace("'", "'\\''")
        return re.sub(r'([\\$`"])', r"\\\1", text).replace("!", "\"'!'\"")

    return escape


def _quote_shell_words(value: Any) -> str | None:
    items = [str(item) for item in (value if isinstance(value, list) else [value])]
    quoted = ("~/" + shlex.quote(item[2:]) if item.startswith("~/") else shlex.quote(item) for item in items)
    return " ".join(quoted) if all(map(str.isprintable, items)) else None


def _guard_shell_escape(escape: EscapeFunction, prefix: str) -> EscapeFunction:
    """Wrap `escape` to reject what quoting cannot make safe: a leading dash, or `%` and backslashes for printf."""
    starts_word = bool(re.search(r"""(?:^|\s)['"]?$""", prefix))
    in_printf_format = bool(re.search(r"""\bprintf (?:'[^']*|"[^"]*|[^\s'"]*)$""", prefix))

    def escape_if_safe(value: Any) -> str | None:
        items = [str(item) for item in (value if isinstance(value, list) else [value])]
        is_option = starts_word and any(item.startswith("-") and not _NUMBER.fullmatch(item) for item in items)
        return None if is_option or (in_printf_format and re.search(r"[%\\]", "".join(items))) else escape(value)

    return escape_if_safe

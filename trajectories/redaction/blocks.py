"""Finds secrets on the lines below their name: in YAML block scalars, sequences and mappings."""

import re
from collections.abc import Iterator

from trajectories.redaction.matches import Matches, SecretMatch, TextRule, find_line_start, iter_lines, strip_quotes
from trajectories.redaction.names import MASKED_NAME, is_credential_name, is_secret
from trajectories.redaction.values import is_opaque, is_placeholder

# File viewers prefix each line with its number.
_INDENT = re.compile(r"(?: *\d+(?:\t|→|: ?))?( *)")
_HEADER = re.compile(r"""(?:- )?["'*]*([^:"'*]{1,80})["'*]*:\**(?: *([|>])[+\d-]*)? *""")
_MAPPING_ENTRY = re.compile(r"([\w.-]+): +(.+)")


def _split_indent(line: str) -> tuple[int, str]:
    match = _INDENT.match(line)
    return (len(match[1]), line[match.end() :].rstrip()) if match else (0, line)


def _extract_block_secrets(text: bytes, matches: Matches) -> Iterator[SecretMatch]:
    position = 0
    for match in matches:
        if match.start() < position:
            continue
        lines = iter_lines(text, find_line_start(text, match.start(), position))
        line, position = next(lines)
        header_indent, content = _split_indent(line)
        if not (header := _HEADER.fullmatch(content)) or not is_credential_name(header[1]):
            continue
        for index, (line, end) in enumerate(lines):
            indent, content = _split_indent(line)
            is_nested = indent > header_indent or (indent == header_indent and content.startswith("- "))
            if (is_nested or index == 0) and (
                value := _get_line_secret(header[1], content, is_nested and bool(header[2]))
            ):
                yield value, value
            # A nested header has its own match.
            if not is_nested or (not header[2] and _HEADER.fullmatch(content)):
                break
            position = end


def _get_line_secret(name: str, content: str, is_block_scalar: bool) -> str:
    if is_block_scalar:
        # `rules.py` replaces a private key as a whole.
        return content if is_secret(name, content) and not content.startswith("-----") else ""
    content = content.removeprefix("- ")
    if entry := _MAPPING_ENTRY.fullmatch(content):
        name, content = f"{name}_{entry[1]}", entry[2]
    value = strip_quotes(content)
    is_literal = is_opaque(value) or (entry and entry[1] == "value")
    return value if is_literal and is_secret(name, value) and (entry or "=" not in value.rstrip("=")) else ""


def _extract_kubernetes_secrets(text: bytes, matches: Matches) -> Iterator[SecretMatch]:
    """Every value under `data` or `stringData` of a Secret manifest is a secret, whatever its key."""
    for match in matches:
        for line, _ in iter_lines(match.group(1) or match.group(2), 0):
            if entry := _MAPPING_ENTRY.fullmatch(line.strip()):
                value = strip_quotes(entry[2])
                if is_opaque(value) or (value.endswith("=") and not is_placeholder(value)):
                    yield value, value


_DATA_BLOCK = r"\b(?:data|stringData):\r?\n((?: +[^\n]*\n?)+)"
BLOCK_RULES: list[TextRule] = [
    (rf"""{MASKED_NAME}["'*]*:\**(?: *[|>][+\d-]*)? *\r?\n""", _extract_block_secrets),
    (
        rf"kind: Secret\r?\n(?:(?:[a-z]+:| )[^\n]*\n)*?{_DATA_BLOCK}|{_DATA_BLOCK}kind: Secret\b",
        _extract_kubernetes_secrets,
    ),
]

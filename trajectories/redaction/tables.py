"""Finds secrets in a column with a credential's name: in CSV, Markdown, HTML, console tables and SQL inserts."""

import re
from collections.abc import Iterator, Sequence

from trajectories.redaction.matches import (
    Matches,
    SecretMatch,
    TextRule,
    decode_text,
    find_line_start,
    iter_lines,
    strip_quotes,
)
from trajectories.redaction.names import MASKED_NAME, is_credential_name, is_secret
from trajectories.redaction.values import is_complex_password, is_opaque

_DELIMITERS = [re.compile(pattern) for pattern in (r"[|│┃]", r"\t", r";", r",", r"(?<=\S) {2,}", r"(?<=\S) +")]
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
_COLUMN_NAME = re.compile(r"[\w .#/-]{0,40}")
_RULE_LINE = re.compile(r"[\s|+:=─━┼├┤╋┡┩╇-]+")
_SQL_TOKEN = re.compile(r"'(?:[^'\\]|''|\\.)*+'|\"[^\"]*+\"|[(),]|[^\s(),'\"]++")
_HTML_CELL = re.compile(r"(?i)<t[dh]\b[^<>]*>(?:<\w+>)*([^<]*)")


def _split_cells(line: str, delimiter: re.Pattern[str]) -> list[str]:
    masked = _QUOTED_CELL.sub(lambda match: "_" * len(match[0]), line.rstrip(" "))
    cells, start = [], 0
    for match in delimiter.finditer(masked):
        cells.append(line[start : match.start()])
        start = match.end()
    return [strip_quotes(cell.strip()) for cell in (*cells, line[start:])]


def _find_row_secrets(columns: Sequence[str], cells: Sequence[str]) -> Iterator[str]:
    return (cell for column, cell in zip(columns, cells, strict=False) if is_secret(column, cell))


def _parse_header(line: str) -> tuple[re.Pattern[str], list[str]] | None:
    for delimiter in _DELIMITERS:
        columns = [cell.strip("*") for cell in _split_cells(line, delimiter)]
        # A line of a list or a call in code has one item and a comma.
        if sum(map(bool, columns)) > 1 and all(map(_COLUMN_NAME.fullmatch, columns)):
            return (delimiter, columns) if any(map(is_credential_name, columns)) else None
    column = line.strip(" |")
    is_single_column = re.fullmatch(r"\w+", column) and is_credential_name(column)
    return (_DELIMITERS[0], _split_cells(line, _DELIMITERS[0])) if is_single_column else None


def _extract_table_secrets(text: bytes, matches: Matches) -> Iterator[SecretMatch]:
    position = 0
    for match in matches:
        if match.start(1) < position:
            continue
        lines = iter_lines(text, find_line_start(text, match.start(1), position))
        header_line, position = next(lines)
        if not (header := _parse_header(header_line)):
            continue
        delimiter, columns = header
        # Arguments in code and words in prose also align by chance, so there a value must be complex.
        is_ambiguous = not re.search(r"[|│┃]|\w\t\w|[\w\"][,;][\w\"]", header_line)
        # A word alone on a line is a header only if it is underlined.
        if sum(map(bool, columns)) == 1 and not re.match(rb"[|+ ]*---", text[position : position + 20]):
            continue
        for line, end in lines:
            if _RULE_LINE.fullmatch(line):
                position = end
                continue
            cells = _split_cells(line, delimiter)
            if (
                not line
                or len(cells) != len(columns)
                or (is_ambiguous and _parse_header(line) and not any(map(is_opaque, cells)))
            ):
                break
            position = end
            for secret in _find_row_secrets(columns, cells):
                if is_complex_password(secret) or not is_ambiguous:
                    yield secret, secret.replace('""', '"')


def _extract_insert_secrets(text: bytes, matches: Matches) -> Iterator[SecretMatch]:
    for match in matches:
        columns = [strip_quotes(column.strip()).strip("[]") for column in decode_text(match.group(1)).split(",")]
        depth = index = 0
        for token in _SQL_TOKEN.findall(decode_text(match.group(2))) if any(map(is_credential_name, columns)) else ():
            depth += (token == "(") - (token == ")")
            if depth == 0:
                index = 0
            elif token == "," and depth == 1:
                index += 1
            elif token[0] in "'\"" and index < len(columns):
                value = token[1:-1]
                if is_secret(columns[index], value) and (depth == 1 or is_opaque(value)):
                    yield value, value.replace("''", "'")


def _extract_html_secrets(text: bytes, matches: Matches) -> Iterator[SecretMatch]:
    for match in matches:
        rows = [list(map(str.strip, _HTML_CELL.findall(row))) for row in decode_text(match.group()).split("</tr>")]
        for cells in rows:
            if len(cells) == 2 and is_opaque(cells[1]) and is_secret(*cells):
                yield cells[1], cells[1]
        for cells in rows[1:]:
            yield from ((secret, secret) for secret in _find_row_secrets(rows[0], cells))


_DELIMITER = r"(?:[,;|\t]|│|┃|  )"
TABLE_RULES: list[TextRule] = [
    (
        rf"""(?m:{_DELIMITER}(?:[ "*]|\w+ )*{MASKED_NAME}[ "*]*(?:{_DELIMITER}|\r?$))""",
        _extract_table_secrets,
    ),
    (rf"""(?m:^ ?(?:\w+ )?"?{MASKED_NAME}"? *(?:{_DELIMITER}|\r?$))""", _extract_table_secrets),
    (
        r"(?i:insert into) [^\s(]+\s*\(([^()\x00]+)\)\s*(?i:values)"
        r"((?:\s*,?\s*\((?:'[^'\n]*'|[^'()\n]|\([^()\n]*\))*\))+)",
        _extract_insert_secrets,
    ),
    (r"<table\b(?s:.*?)(?:</table>|\n\x00\n|$)", _extract_html_secrets),
]

"""Templates SQL statements and extracts their tables and joins."""

import logging
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.parser import Parser
from sqlglot.tokenizer_core import Token, TokenType

from memory.procedure import PLACEHOLDER
from trajectories.analysis.language.words import make_word_set, normalize_text, split_identifier

if TYPE_CHECKING:
    from memory.distil.code.literal_templates import LiteralTemplater

# sqlglot logs the text of each statement that it cannot parse, which may contain a run's values.
logging.getLogger("sqlglot").setLevel(logging.ERROR)

# The dialect that accepts the most styles of identifier quoting.
_DIALECT = "sqlite"
_NAME_TOKEN_TYPES = (TokenType.VAR, TokenType.IDENTIFIER)
_TABLE_KEYWORDS = make_word_set("from join into update table")
_WRITE_VERBS = make_word_set("insert update delete create alter drop")
_FUNCTIONS = {*Parser.FUNCTIONS, "STRFTIME", "JULIANDAY", "PRINTF"}


def _tokenize_sql(text: str) -> list[Token]:
    try:
        return sqlglot.tokenize(text, _DIALECT)
    except SqlglotError:
        return []


def _parse_statements(text: str) -> list[exp.Expr]:
    for dialect in (_DIALECT, "postgres"):
        try:
            return [statement for statement in sqlglot.parse(text, dialect) if statement]
        except SqlglotError, RecursionError:
            continue
    return []


def find_write_verb(text: str) -> str:
    """Return the first write verb in the SQL `text`, such as "update", or ""."""
    verbs = (normalize_text(token.text) for token in _tokenize_sql(text) if token.token_type != TokenType.STRING)
    return next((verb for verb in verbs if verb in _WRITE_VERBS), "")


def extract_literals(text: str) -> list[str]:
    return [
        token.text.strip("%")
        for token in _tokenize_sql(text)
        if token.token_type in (TokenType.STRING, TokenType.NUMBER) and token.text != "100.0"  # no record's id
    ]


def template_sql(text: str, literals: LiteralTemplater) -> str | None:
    """Return the template of `text` without comments, or None if invalid. Editing tokens preserves the dialect."""
    tokens = _tokenize_sql(text) if _parse_statements(text) else []
    aliases = _rename_aliases(tokens, literals)
    pieces, column, end = [], "value", 0
    for index, token in enumerate(tokens):
        previous_token = normalize_text(tokens[index - 1].text) if index else ""
        source_text = text[token.start : token.end + 1]
        is_double_quoted_value = source_text.startswith('"') and previous_token in ("=", "like")
        if token.token_type == TokenType.NUMBER:
            piece = _template_number(
                token.text, "limit" if previous_token == "limit" else column, previous_token, literals
            )
        elif token.token_type in _NAME_TOKEN_TYPES and not is_double_quoted_value:
            piece = aliases.get(normalize_text(token.text)) or _template_identifier(
                token.text, source_text, previous_token, literals
            )
            if piece == source_text and len(piece) > 1 and piece.upper() not in _FUNCTIONS:
                column = token.text
        elif source_text[-1:] in "'\"" or token.token_type == TokenType.STRING or any(map(str.isdigit, source_text)):
            piece = f"'{literals.template_string(token.text, column).replace(chr(39), chr(39) * 2)}'"
        else:
            piece = " ".join(source_text.split())
        has_gap = 0 < end < token.start
        pieces.append(f" {piece}" if has_gap else piece)
        end = token.end + 1
    return "".join(pieces) or None


def _rename_aliases(tokens: list[Token], literals: LiteralTemplater) -> dict[str, str]:
    """Return new names for the aliases that may contain a value, since the agent chooses them freely."""
    aliases = [next_token.text for token, next_token in pairwise(tokens) if token.token_type == TokenType.ALIAS]
    string_words = {
        word for token in tokens if token.token_type == TokenType.STRING for word in split_identifier(token.text)
    }
    unsafe_aliases = [
        name
        for name in dict.fromkeys(aliases)
        if name.isidentifier()
        and not (literals.is_field(name) and (string_words | literals.task_values).isdisjoint(split_identifier(name)))
    ]
    return {normalize_text(name): f"c{number}" for number, name in enumerate(unsafe_aliases, 1)}


def _template_number(text: str, column: str, previous_token: str, literals: LiteralTemplater) -> str:
    is_structural = (
        text in ("0", "1")
        or (len(text) == 1 and previous_token == "by")
        or (text in ("100", "100.0") and previous_token in ("*", "/"))
    )
    if is_structural and not literals.is_in_task(text):
        return literals.allow_text(text)
    return literals.template_as_slot(int(text) if text.isdecimal() and len(text) < 16 else text, column)


def _template_identifier(name: str, source_text: str, previous_token: str, literals: LiteralTemplater) -> str:
    is_named_in_task = previous_token == "table" and literals.is_in_task(name)
    if name.upper() in _FUNCTIONS or (literals.is_field(name) and not is_named_in_task):
        return literals.allow_text(source_text)
    quote_character = "`" if source_text.startswith("`") else '"'
    slot_name = "table" if previous_token in _TABLE_KEYWORDS else "column"
    return quote_character + literals.template_as_slot(name, slot_name, is_scope_specific=True) + quote_character


def iter_tables_and_joins(text: str) -> Iterator[tuple[str, ...]]:
    """Yield each table in `text` as (name,), and each join as (table, column, table, column)."""
    for statement in _parse_statements(text):
        cte_names = {cte.alias for cte in statement.find_all(exp.CTE)}
        tables = {
            table.alias_or_name: table.name
            for table in statement.find_all(exp.Table)
            if table.name and table.name not in cte_names
        }
        yield from ((name,) for name in tables.values())
        for equality in statement.find_all(exp.EQ):
            sides = [
                side
                for side in (equality.left, equality.right)
                if isinstance(side, exp.Column) and side.table in tables
            ]
            if len(sides) == 2:
                left, right = sorted((tables[side.table], side.name) for side in sides)
                yield (*left, *right)


def iter_standing_filters(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield (table, column, test) for each conjunct of a WHERE clause that tests a flag or a NULL, and so no value."""
    for statement in _parse_statements(text):
        tables = {table.alias_or_name: table.name for table in statement.find_all(exp.Table)}
        where = statement.args.get("where")
        conjuncts = (where.this.flatten() if isinstance(where.this, exp.And) else [where.this]) if where else []
        for conjunct in conjuncts:
            if not isinstance(conjunct, exp.Is | exp.EQ) or not isinstance(column := conjunct.this, exp.Column):
                continue
            table = tables.get(column.table) or (next(iter(tables.values())) if len(tables) == 1 else "")
            value = conjunct.expression.sql()
            is_flag = value in ("0", "1") and "id" not in split_identifier(column.name)
            if table and (is_flag or value in ("NULL", "TRUE", "FALSE")):
                yield table, column.name, f"{'IS' if isinstance(conjunct, exp.Is) else '='} {value}"


def describe_query(template: str) -> list[str]:
    """Return the verb, tables, aggregates and assigned columns of `template`, which ignore its spelling and filters."""
    text = PLACEHOLDER.sub("1", template)
    statements = _parse_statements(text)
    if not statements:
        return [text]
    terms = {find_write_verb(text) or "select"}
    for statement in statements:
        terms.update(table.name for table in statement.find_all(exp.Table))
        expressions = [item.this if isinstance(statement, exp.Update) else item for item in statement.expressions]
        for expression in [*expressions, *filter(None, [statement.args.get("group")])]:
            terms.update(column.name for column in expression.find_all(exp.Column))
            terms.update(function.key for function in expression.find_all(exp.AggFunc))
    return sorted(set(map(normalize_text, terms)))

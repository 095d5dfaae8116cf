"""Finds the values in a request: the spans that vary between requests of the same kind."""

import re
from functools import lru_cache
from typing import Literal, cast

from msgspec import Struct

from trajectories.analysis.language.months import MONTH_PATTERN
from trajectories.analysis.language.words import (
    FUNCTION_WORDS,
    LETTER,
    UNSPACED_SCRIPTS,
    WORD,
    is_dictionary_word,
    normalize_text,
)

ValueKind = Literal[
    "secret", "quote", "record", "list", "url", "email", "path", "date", "number", "code", "name", "phrase"
]

_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
# As in "a 30-minute call".
_UNIT = r"(?:second|minute|min|hour|day|night|week|month|year|star|point|person|seat|page|word|mile)s?"
_WORD_CHARACTER = rf"(?:{LETTER}|_)"
_START, _END = rf"(?<!{_WORD_CHARACTER})", rf"(?!{_WORD_CHARACTER})"
# The first alternative that matches at a position wins. Repeats are bounded, so a scan stays linear.
_PATTERNS: dict[str, str] = {
    "secret": r"\[secret:[0-9a-f]+\]",
    "record": r"\{(?:[^{}]|\{[^{}]{0,400}\}){0,2000}\}",
    "list": r"\[\s*['\"\d][^\[\]]{0,2000}\]",
    "quote": (
        rf"\"[^\"\n]{{1,600}}\"|“[^”\n]{{1,600}}”|«[^»\n]{{1,600}}»|「[^」\n]{{1,600}}」|`[^`\n]{{1,600}}`"
        rf"|{_START}['‘](?:[^'’\n]|(?<={LETTER})['’](?={LETTER})){{1,600}}['’]{_END}"
    ),
    "url": rf"{_START}(?:https?://|www\.)[^\s<>\"'{UNSPACED_SCRIPTS}，。]*[^\s<>\"'.,;:!?)\]{UNSPACED_SCRIPTS}，。]",
    "email": (
        rf"{_START}(?:{_WORD_CHARACTER}|[.+-]){{1,64}}"
        rf"@(?:{_WORD_CHARACTER}|-){{1,63}}(?:\.(?:{_WORD_CHARACTER}|-){{1,63}}){{1,8}}"
    ),
    "date": (
        rf"{_START}(?:\d{{4}}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{{1,9}})?(?:[+-]\d\d:\d\d)?)?Z?)?"
        rf"|\d{{1,2}}/\d{{1,2}}/\d{{2,4}}"
        rf"|{MONTH_PATTERN}\.? (?:\d{{4}}|{_DAY}(?:,? \d{{4}})?)|{_DAY} (?:of )?{MONTH_PATTERN}(?:,? \d{{4}})?"
        rf"|\d{{1,2}}:\d\d(?: ?[apAP][mM])?|\d{{1,2}} ?[apAP][mM]){_END}"
    ),
    "number": (
        rf"(?<![@#.,/-]){_START}[$€£¥+]?\d+(?:,\d{{3}})*(?:\.\d+)?(?:-\d{{1,3}})?%?"
        rf"(?=(?:-{_UNIT})?(?![./@!-]?{_WORD_CHARACTER}))"
    ),
    "token": rf"(?:[#@]|~?/|\.\.?/)?{_START}{_WORD_CHARACTER}+(?:[./!*$%&+=-]{_WORD_CHARACTER}+){{0,24}}/?",
}
_SCANNER = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items()))
_PATH = re.compile(r"[/\\].*[/\\]|^[~./]|\w{2}\.[A-Za-z]\w{1,7}(?:/|$)")
_CODE = re.compile(r"[\d_#@]|[a-z][A-Z]")
_NAME_GAP = re.compile(r" (?:(?:of|de|van|von|der|la|&) )?")
_SENTENCE_START = re.compile(r"(?:^|[.!?\n]|\s-)[\s(\"'“]*$")


class ValueSpan(Struct, frozen=True, array_like=True):
    """A value's span in a text. For a quotation, the span excludes the quotation marks."""

    start: int
    end: int
    kind: ValueKind
    text: str


def find_values(text: str) -> list[ValueSpan]:
    values: list[ValueSpan] = []
    for match in _SCANNER.finditer(text):
        start, end = match.span()
        kind = _classify_token(text, match) if match.lastgroup == "token" else cast(ValueKind, match.lastgroup)
        if kind == "quote":
            start, end = start + 1, end - 1
        if kind == "name" and values and values[-1].kind == "name" and _NAME_GAP.fullmatch(text, values[-1].end, start):
            start = values.pop().start
        if kind:
            values.append(ValueSpan(start, end, kind, text[start:end]))
    return values


def _classify_token(text: str, match: re.Match[str]) -> ValueKind | None:
    token = match[0]
    if not token.isalpha() or not (token.islower() or token.istitle() or token.isupper()):
        if _PATH.search(token) or ("/" in token and not all(map(is_dictionary_word, token.split("/")))):
            return "path"
        if _CODE.search(token):
            return "code" if re.search(r"[\d_#@]", token) else "name"
        if token.count("-") > 1 and token.islower():
            return "code"
    if (
        not token[0].isupper()
        or len(token) == 1
        or (normalize_text(token) in FUNCTION_WORDS and not _is_region_code(text, match))
    ):
        return None
    if _SENTENCE_START.search(text[max(0, match.start() - 6) : match.start()]):
        # Any word is capitalised at a sentence start, so the dictionary decides. It covers only English.
        unknown = token.isascii() and not all(map(is_dictionary_word, WORD.findall(token)))
        return "name" if unknown and not text.startswith(("'t", "’t"), match.end()) else None
    return "name"


def _is_region_code(text: str, match: re.Match[str]) -> bool:
    """Two capitals after a comma are a region, as in "Portland, OR"."""
    return len(match[0]) == 2 and match[0].isupper() and text.endswith(", ", 0, match.start())


def classify_value(text: str) -> ValueKind:
    """Returns the kind of a standalone value, such as an argument."""
    return _classify_short_value(text) if len(text) < 700 else "phrase"


@lru_cache(maxsize=5_000)
def _classify_short_value(text: str) -> ValueKind:
    values = find_values(f"a {text}")
    return values[0].kind if len(values) == 1 and values[0].text == text else "phrase"


@lru_cache(maxsize=5_000)
def get_value_pattern(text: str) -> str:
    """Returns a pattern that values of one format share: `#W555` and `#W918`, or `visa_12` and `gift_card_77`."""
    if prefixed := re.fullmatch(r"([#A-Z]+[_-]|#[A-Z]+)\d+", text):
        return prefixed[1]
    text = re.sub(r"[a-z]+(?:[_ -][a-z]+)*", "a", text[:80])
    if re.fullmatch(r"(?=.*[A-Z])[A-Z\d]{5,8}", text):
        return f"X{len(text)}"
    text = re.sub(r"\d+", lambda digits: f"<{len(digits[0])}>", text)
    return re.sub(r"[A-Z]{2,}", "AA", text)

"""Defines an identifier: a value that refers to one record or person.

It is a secret's placeholder, an email address, or a token of word characters and hyphens with `MIN_DIGITS` digits,
optionally prefixed with "#". A value that is known to stand alone may have its digits anywhere. In free text they must
be consecutive, or version numbers and hashes of markup would match.
"""

import re
from functools import cache

from trajectories.analysis.language.values import find_values

MIN_DIGITS = 4

_MIN_TOKEN_LENGTH = 5
_MAX_VALUE_LENGTH = 2_000
_SECRET = r"\[secret:\w+\]"
_EMAIL = r"[\w.+-]{1,64}@[\w-]{1,63}\.[\w.-]{0,200}\w"
_TOKEN = re.compile(rf"#?[A-Za-z\d][\w-]{{{_MIN_TOKEN_LENGTH - 1},63}}")
_TASK_KEY = re.compile(r"(?<![\w.@-])(?=[\w.-]{0,64}(?:@|\d{3}))[\w.@-]{3,100}\w")


def find_identifiers(text: str, *, min_digits: int = MIN_DIGITS, include_fractions: bool = False) -> list[str]:
    """Returns the identifiers in free text, in order, each with its "#" prefix if it has one.

    A `min_digits` of 5 excludes years. `include_fractions` also matches after a decimal point, as in "40.44327".
    """
    return _compile_scanner(min_digits, include_fractions).findall(text)


@cache
def _compile_scanner(min_digits: int, include_fractions: bool) -> re.Pattern[str]:
    # Repeats are bounded, so a scan is linear in the text.
    start = r"(?<![\w-])" if include_fractions else r"(?<![\w-])(?<!\d\.)"
    token = rf"(?=[\w-]{{0,60}}?\d{{{min_digits}}})[\w-]{{{_MIN_TOKEN_LENGTH},120}}"
    return re.compile(rf"{_SECRET}|{_EMAIL}|(?:#(?!{_EMAIL}))?{start}{token}")


def is_identifier_token(text: str) -> bool:
    """Whether all of `text` is one identifier token, such as "#W5550" or "a1b2c3d4"."""
    return bool(_TOKEN.fullmatch(text)) and _has_min_digits(text)


def is_identifier(text: str) -> bool:
    """Whether `text` holds an identifier, a date, a "#tag" or an "@handle". No such value may become a constant."""
    return any(
        value.kind in ("secret", "email", "date") or _has_min_digits(value.text) or value.text[0] in "#@"
        for value in find_values(text[:_MAX_VALUE_LENGTH])
    )


def find_task_keys(text: str) -> list[str]:
    """Returns the tokens that distinguish conversations: identifiers, and also amounts, handles and 3-digit ids.

    They are hashed into stored task digests, so a change of this pattern needs a data migration.
    """
    return _TASK_KEY.findall(text)


def _has_min_digits(text: str) -> bool:
    return sum(map(str.isdigit, text)) >= MIN_DIGITS

"""Finds an unquoted password that extends to the end of its line, as in YAML, INI and dotenv files."""

import re
from collections.abc import Iterator

from trajectories.analysis.language.words import make_word_set
from trajectories.redaction.matches import Matches, SecretMatch, TextRule, decode_text
from trajectories.redaction.names import MASKED_NAME, is_password_name, is_secret
from trajectories.redaction.values import is_complex_password

_COMMENT = re.compile(r" (?:#|//|;)")
_STRAY_QUOTE = re.compile(r"""[^"'\\(\[]++(?:["']|\\(?![nr"]))\w[^"'\\]*+""")
_PASSPHRASE_WORD = re.compile(r"\w[\w!@#$%^&*?+~-]*|\0")
# A line with one of these words is a description, an expression or a command with a variable in front.
_NON_PASSPHRASE_WORDS = make_word_set(
    """a an and are as at await be by cannot else failed for from if in invalid is must new none not of on or required
    should str string that the this to too used was when will with your
    bash bun bundle cargo composer docker dotnet env flask git go gradle java just kubectl make mvn mysql node npm npx
    php pnpm poetry psql pytest python python3 rails rake ruby sh sudo terraform tox uv yarn"""
)


def _is_passphrase(words: list[str], is_shell_syntax: bool) -> bool:
    if not all(map(_PASSPHRASE_WORD.fullmatch, words)) or not _NON_PASSPHRASE_WORDS.isdisjoint(map(str.lower, words)):
        return False
    if is_complex_password(words[-1]):
        return True
    # After a shell variable, a few plain words are more likely a command.
    return len(words) >= (4 if is_shell_syntax else 3) and not is_complex_password(words[0]) and "\0" not in words


def _extract_line_values(text: bytes, matches: Matches) -> Iterator[SecretMatch]:
    for match in matches:
        name, separator, rest = (decode_text(text[slice(*match.span(group))]) for group in (1, 2, 3))
        words = (value := _COMMENT.split(rest, maxsplit=1)[0].rstrip()).split(" ")
        if len(words) > 1 and is_password_name(name) and _is_passphrase(words, separator == "="):
            secret = value
        elif name.isupper() and separator == "=" or separator == ": ":
            # `&` and `,` separate pairs in a query string or a call, but not in these files.
            secret = words[0].removesuffix(",").removesuffix(";")
            has_stray_quote = len(words) == 1 and _STRAY_QUOTE.fullmatch(secret)
            has_separator = re.search(r"[&,;]", secret) and not re.search(r"""&&|;\w+=|["'()\[\]{}\\]""", secret)
            if not (has_stray_quote or has_separator):
                continue
        else:
            continue
        if is_secret(name, secret):
            yield secret, secret


LINE_VALUE_RULE: TextRule = (
    rf"(?m:^)(?: *\d+(?:\t|→|:))?[ \t]*(?:export |- )?{MASKED_NAME}(=| = |: )([^\s\"'][^\r\n]*)",
    _extract_line_values,
)

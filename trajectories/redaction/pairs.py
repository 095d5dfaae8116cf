"""Finds secrets in name-value pairs: in JSON, YAML, environment variables, command options, code and prose."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct

from trajectories.redaction.matches import decode_text
from trajectories.redaction.names import MASKED_NAME, PASSWORD_PATTERN, is_password_name, is_secret
from trajectories.redaction.values import (
    has_random_word,
    has_secret_keyword,
    is_complex_password,
    is_opaque,
    is_random_token,
)

_PROSE_NAME = r"(?:^|[^\w-])((?i:(?:my )?(?:pass(?:word|phrase|code)|pin|cvv|(?:api|secret|access) (?:key|token))))"
_ASSIGN = r"[ \t]*(?:(?::[ \t]*&?| )(?:str|[Ss]tring)[ \t]*=|[:?]=|=>|<-|->|===?|[:=]|：)[ \t]*"
_COPULA = r"(?:is|was|to|ist|lautet|auf|es|est|é|è|e|jest|je|är|er|on|adalah|là|это|на|—|-)(?: now| jetzt)?"
# Matches the start of a word with a digit, a symbol or an inner capital, which excludes most prose before Python runs.
_OPAQUE_START = r"""(["'`]?(?:[!-~]*[\x01\d!@#$%^&*]|[A-Za-z]+[A-Z]))"""
_VALUE = re.compile(
    rb"""
      "{3}\s*([^"\0\n]++)\s*"{3} | '{3}\s*([^'\0\n]++)\s*'{3} | <!\[CDATA\[([^\]<\0\n]*+)\]\]>
    | "((?:[^"\\\n\0]|\\[^\n\0])*+)" | '((?:[^'\\\n\0]|\\[^\n\0])*+)' | `([^`\s\0]*+)` | \\"([^"\\\n\0]*+)\\"
    | (?P<bare> (?: (?!\xe3\x80|\xef\xbc) [^\s\0"'`\\&;,<] | <(?!/) | [&;,](?![\w.-]{1,60}[=:]) )++ )
    """,
    re.VERBOSE,
)
_EXPRESSION = re.compile(
    r"[A-Za-z_][\w.]*[(\[].*|[A-Za-z_]+(?:\.[A-Za-z_]\w*)+|[(\[{].*|[fbr]|[=:>|][=:>|+\d-]*|!!?[a-z]+"
)

# `_IN_BRACKETS` matches the text before an argument or member. `_WHOLE_NAME` matches an identifier that is the whole
# value or starts an expression.
_IN_BRACKETS = re.compile(rb"""(?:(?P<call>[\w\])]\()|[(\[{])(?:(?:[^()]|\([^()]*\))*,)?\s*["']?\Z""")
_WHOLE_NAME = re.compile(r"[A-Za-z_][\w.]*(?=[)\]},]|\s+[)\]}]| (?:if|or|and|for) )")
_BARE_CALL = re.compile(r"[a-z_.]+\(\)(?:\s|\Z|\.[a-z_]+\()")
_ASCII_BEFORE_UNSPACED_TEXT = re.compile(rb"[!-~]++(?=[\xe3-\xed])")
_CONTEXT_BYTES = 120


class NameValuePair(Struct):
    name: str
    # The text between the name and the value.
    separator: str
    raw_value: str
    value: str
    quoted: bool
    after: bytes
    before: bytes = b""


def read_pairs(text: bytes, prefixes: Iterable[tuple[int, int, int]]) -> Iterator[NameValuePair]:
    """Each of `prefixes` is (name start, name end, value start), as offsets in `text`."""
    position = 0
    for start, end, value_start in prefixes:
        if value_start < position or not (match := _VALUE.match(text, value_start)):
            continue
        name, separator = decode_text(text[start:end]), decode_text(text[end:value_start])
        if match["bare"]:
            position = match.end()
            value_bytes = match["bare"].rstrip(b".,;:)]}")
            if not separator.isascii() and (ascii_prefix := _ASCII_BEFORE_UNSPACED_TEXT.match(value_bytes)):
                value_bytes = ascii_prefix[0]
            value, value_end = decode_text(value_bytes), value_start + len(value_bytes)
            before = text[max(start - _CONTEXT_BYTES, 0) : start]
            after = text[value_end : value_end + 12]
            yield NameValuePair(name, separator, value, value, quoted=False, after=after, before=before)
        else:
            raw_value = decode_text(match[match.lastindex or 0])
            after = text[match.end() : match.end() + 5]
            yield NameValuePair(name, separator, raw_value, _unescape_json(raw_value), quoted=True, after=after)


def _unescape_json(raw_value: str) -> str:
    with suppress(msgspec.DecodeError, UnicodeError):
        return msgspec.json.decode(f'"{raw_value}"', type=str)
    return raw_value


def _has_secret_name(pair: NameValuePair) -> bool:
    return is_secret(pair.name, pair.value)


def _is_closing_quote(pair: NameValuePair) -> bool:
    """True if the quote before the value ends a string instead of starting one, as in `input("Password: ")`."""
    return bool(re.match(r"\s|,\s|\)(?:[\s.,;)]|$)", pair.value))


def _is_identifier(value: str, separator: str) -> bool:
    has_digit_suffix = "=" in separator and re.fullmatch(r"[A-Za-z_]+\d", value)
    is_secret_variable = re.fullmatch(r"[a-z_][a-z\d]*(?:[_.][a-z\d]+)+", value) and has_secret_keyword(value)
    return bool(value.replace("_", "").isalpha() or has_digit_suffix or is_secret_variable)


def _is_variable_argument(pair: NameValuePair) -> bool:
    """True for `login(password=pw)["token"]`, whatever follows. False for a repr like `User(password=hunter22)`."""
    name = _WHOLE_NAME.match(pair.value + pair.after.decode("latin-1"))
    if not name or not _is_identifier(name[0], pair.separator):
        return False
    if not (bracket := _IN_BRACKETS.search(pair.before)):
        return False
    # An uppercase name is as likely to be in a list of environment variables.
    return not pair.name.isupper() or bool(bracket["call"] and has_secret_keyword(name[0]))


def _is_assigned_secret(pair: NameValuePair) -> bool:
    """False if the assigned value is a variable, an expression or the start of a sentence."""
    if not _has_secret_name(pair) or (pair.name == "PASS" and ":" in pair.separator):
        return False
    if pair.quoted:
        return pair.separator[0] in "\\\"'" or not _is_closing_quote(pair)
    if _is_variable_argument(pair) or _BARE_CALL.match(pair.value + pair.after.decode("latin-1")):
        return False
    if pair.name.isupper() and pair.separator == "=" and not re.match(r"os\.|process\.|config\b|env\b", pair.value):
        return True
    is_word = pair.value.replace("_", "").isalpha()
    is_argument = _is_identifier(pair.value, pair.separator) and pair.after[:1] in (b",", b")", b"}", b":")
    is_variable = "=" in pair.separator and _is_identifier(pair.value, "") and has_secret_keyword(pair.value)
    is_prose = is_word and pair.separator != "=" and re.match(rb" +[A-Za-z=+|]", pair.after)
    return not (is_argument or is_variable or is_prose or _is_expression(pair))


def _is_expression(pair: NameValuePair) -> bool:
    """False for a password that only parses as one, such as `Blue.Horse7` in YAML."""
    if not _EXPRESSION.fullmatch(pair.value):
        return False
    ends_line = pair.after[:1] in b"\r\n"
    is_yaml_scalar = "=" not in pair.separator and re.fullmatch(r"[A-Z].*\d.*", pair.value)
    return not (ends_line and pair.value[0].isalpha() and (is_yaml_scalar or has_random_word(pair.value)))


def _is_prose_secret(pair: NameValuePair) -> bool:
    """In prose, an alphabetic value is treated as part of the sentence, except in "my password is ..."."""
    value = pair.value
    if pair.quoted:
        is_candidate = not _is_closing_quote(pair)
    elif value.isalpha():
        is_first_person = pair.name.lower().startswith("my ") and pair.separator.rstrip(": ").endswith(" is")
        ends_clause = bool(re.match(rb"[.,\r\n]| and |$", pair.after))
        is_candidate = is_first_person and ends_clause and not value.endswith(("ed", "ing"))
    else:
        has_digit_or_symbol = bool(re.search(r"\d|\w[!@#$%^&*]", value))
        is_candidate = len(value) >= 4 and has_digit_or_symbol and not _EXPRESSION.fullmatch(value)
    return is_candidate and _has_secret_name(pair)


def _is_password(pair: NameValuePair) -> bool:
    return is_secret("password", pair.value)


def _is_opaque_secret(pair: NameValuePair) -> bool:
    return is_opaque(pair.value) and _has_secret_name(pair)


def _is_adjacent_secret(pair: NameValuePair) -> bool:
    """Only a space separates the value from the name, as in `ENV API_KEY x`. A plain word as a name may be prose."""
    is_plain_word = pair.name.isalpha() and pair.name[1:].islower()
    is_literal = is_random_token if is_plain_word and not is_password_name(pair.name) else is_opaque
    return is_literal(pair.value) and "=" not in pair.value.rstrip("=") and _has_secret_name(pair)


def _is_stated_secret(pair: NameValuePair) -> bool:
    return pair.name != "PASS" and is_complex_password(pair.value) and _has_secret_name(pair)


def _is_quoted_secret(pair: NameValuePair) -> bool:
    return pair.quoted and _has_secret_name(pair)


def _is_option_secret(pair: NameValuePair) -> bool:
    return not re.match(r"-|<|(?:pass|env|file|fd):", pair.raw_value) and _has_secret_name(pair)


# Group 1 of each pattern is the name. The value starts at group 2 if there is one, or else where the match ends.
PREFIX_RULES: list[tuple[str, Callable[[NameValuePair], bool]]] = [
    (rf"""{MASKED_NAME}(?:\\?["']\]?)?{_ASSIGN}""", _is_assigned_secret),
    (rf"""{MASKED_NAME}(?:[*_`]+{_ASSIGN}|:[*_]+ *|:?</\w+>:? *(?:<\w+>)?| \(\w+\): *)""", _is_opaque_secret),
    (
        rf"""{MASKED_NAME}["']?{_ASSIGN}"""
        rf"""(?:!!str |[bruN@]|\\\r?\n\s*|\w+\(|\[\s*|\{{\s*["']?value["']?{_ASSIGN})(["'])""",
        _is_stated_secret,
    ),
    (rf"""{MASKED_NAME}(?:{_ASSIGN}(?:\\\r?\n\s*|[\w@.-]+ / )| [057] ){_OPAQUE_START}""", _is_stated_secret),
    (r"\b(snmp-server community|vault login) +", lambda pair: is_complex_password(pair.value)),
    (rf"--{MASKED_NAME} +", _is_option_secret),
    (
        rf"""[ "']-{MASKED_NAME} +""",
        lambda pair: _is_option_secret(pair) and (is_password_name(pair.name) or is_opaque(pair.value)),
    ),
    (
        rf"""-{MASKED_NAME}["'], *(["'])""",
        lambda pair: pair.quoted and _is_option_secret(pair) and is_opaque(pair.value),
    ),
    (rf"""{MASKED_NAME}["']?[ \t]+{_OPAQUE_START}""", _is_adjacent_secret),
    (rf"""(?m:^|\|) *\**{MASKED_NAME}\** *[|,;] *{_OPAQUE_START}""", _is_stated_secret),
    (
        rf"""<(?:\w+:)?{MASKED_NAME}(?: [^<>\n]*)?>\s*""",
        lambda pair: pair.after.lstrip().startswith(b"</") and _has_secret_name(pair),
    ),
    (rf"""(?:name|key)=["']{MASKED_NAME}["']>""", lambda pair: pair.after.startswith(b"</") and _has_secret_name(pair)),
    (rf""">{MASKED_NAME}</\w+>\s*<(?:value|string)>""", _has_secret_name),
    (rf"""{MASKED_NAME}["']?,?\s+["']?(?i:value)["']?{_ASSIGN}""", _has_secret_name),
    (rf"""{MASKED_NAME}["'](?: [^<>\n]*? value=| \{{[^{{}}\x00]*?\bdefault *= *)""", _is_quoted_secret),
    (rf"""(?:fill|type)\(["'][^"'\n\x00]*?{MASKED_NAME}["'], *""", _is_quoted_secret),
    (rf"""{MASKED_NAME}["']\)\.(?:fill|type|send_keys|sendKeys)\(""", _is_quoted_secret),
    (rf"""(?i:define|setenv|putenv|setproperty|\.put|\.set)\( *["']{MASKED_NAME}["'], *""", _is_quoted_secret),
    (rf"""(?:[(\[{{] *["']{MASKED_NAME}["'], *)(["'])""", lambda pair: pair.quoted and _is_stated_secret(pair)),
    (
        rf"""{MASKED_NAME}\((["'])""",
        lambda pair: (
            _is_quoted_secret(pair) and (is_complex_password(pair.value) or pair.name.startswith(("set", "with")))
        ),
    ),
    # A user name and a password as consecutive arguments.
    (
        r"""((?i:auth|login|credentials?|authenticat(?:e|ion))) *[=:]? *[(\[] *["'][^"'\n]*["'], *""",
        lambda pair: pair.quoted and _is_password(pair),
    ),
    (
        r"""((?i:connect(?:ion)?|pdo|mysqli))\([^,()\n]*, *["'][^"'\n]*["'], *""",
        lambda pair: pair.quoted and is_opaque(pair.value),
    ),
    (rf"{_PROSE_NAME}(?: for [\w@.-]+(?: is| was| to| as|:)| is| was| to| as)?:? +", _is_prose_secret),
    (rf"""{MASKED_NAME}(?: [\w@.'\x01\x80-\xff-]+){{0,5}}?(?: {_COPULA}:?|:) +{_OPAQUE_START}""", _is_stated_secret),
    # In Chinese, Japanese and Korean, the particle is attached to the name.
    (rf"""({PASSWORD_PATTERN})[\x80-\xff]+ ?{_OPAQUE_START}""", _is_opaque_secret),
    (
        r"""\b((?i:identified(?: with \w+)? by|password for \S+ =)) """,
        lambda pair: (pair.quoted or is_opaque(pair.value)) and _is_password(pair),
    ),
    (r"""-pass(?:in|out|word)? ["']?(pass):""", _is_password),
    (r"""(?i:(ConvertTo-SecureString)(?: -String)?) """, lambda pair: pair.quoted and _is_password(pair)),
]

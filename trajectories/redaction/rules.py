"""Finds secrets by their context. RE2 matches in linear time, and one pass selects the patterns to run."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from urllib.parse import unquote

import re2

from trajectories.redaction.blocks import BLOCK_RULES
from trajectories.redaction.cards import is_card_number
from trajectories.redaction.commands import COMMAND_RULE
from trajectories.redaction.encodings import decode_base64
from trajectories.redaction.line_values import LINE_VALUE_RULE
from trajectories.redaction.matches import (
    Matches,
    SecretMatch,
    TextRule,
    compile_pattern,
    create_re2_options,
    decode_text,
)
from trajectories.redaction.names import MASKED_NAME, mask_credential_names
from trajectories.redaction.pairs import PREFIX_RULES, NameValuePair, read_pairs
from trajectories.redaction.tables import TABLE_RULES
from trajectories.redaction.values import is_complex_password, is_opaque, is_placeholder, is_random_token

# In a quoted string, a token may follow an escaped newline or tab.
_START = r"(?:\b|\\[nrt])"
_COOKIE = re.compile(r"""(?<![\w.-])([\w.-]++)="?([^\s;,"'\\]++)""")


def _extract_pair_secrets(
    predicate: Callable[[NameValuePair], bool], text: bytes, matches: Matches
) -> Iterator[SecretMatch]:
    pairs = read_pairs(
        text, ((*match.span(1), match.start(2) if match.re.groups > 1 else match.end()) for match in matches)
    )
    return ((pair.raw_value, pair.value) for pair in pairs if predicate(pair))


def _extract_secrets(text: bytes, matches: Matches) -> Iterator[SecretMatch]:
    values = (decode_text(match.group(1)) for match in matches)
    return ((value, value) for value in values if not is_placeholder(value))


def _extract_tokens(text: bytes, matches: Matches) -> Iterator[SecretMatch]:
    """Require a digit or inner capitals, which distinguish a random token from a hyphenated name."""
    return _extract_secrets(
        text, (match for match in matches if re.search(rb"[\d!@#]|.[A-Z][a-z]*[A-Z]", match.group(1)))
    )


def _extract_url_passwords(text: bytes, matches: Matches) -> Iterator[SecretMatch]:
    return ((raw_text, unquote(raw_text)) for raw_text, _ in _extract_secrets(text, matches))


def _extract_unescaped_url_passwords(text: bytes, matches: Matches) -> Iterator[SecretMatch]:
    """Skips `host:8000/path@name`, where a port precedes the slash."""
    return (
        secret
        for secret in _extract_secrets(text, matches)
        if not re.match(r"(?:\d*|\$?\{.*\}|\$\w+|port)/", secret[0])
    )


def _extract_complex_passwords(text: bytes, matches: Matches) -> Iterator[SecretMatch]:
    return (secret for secret in _extract_secrets(text, matches) if is_complex_password(secret[0]))


def _extract_random_tokens(text: bytes, matches: Matches) -> Iterator[SecretMatch]:
    return (secret for secret in _extract_secrets(text, matches) if is_random_token(secret[0]))


def _extract_basic_credentials(text: bytes, matches: Matches) -> Iterator[SecretMatch]:
    for match in matches:
        encoded = decode_text(match.group(1))
        if password := decode_base64(encoded).partition(":")[2]:
            yield encoded, encoded
            if is_opaque(password):
                yield password, password


def _extract_cookies(text: bytes, matches: Matches) -> Iterator[SecretMatch]:
    for match in matches:
        for name, value in _COOKIE.findall(decode_text(match.group(1))):
            is_session = re.search(r"(?i)sess|sid|auth|token|jwt|remember|login", name) and is_opaque(value)
            if is_session or (len(value) >= 16 and is_random_token(value)):
                yield value, unquote(value)


def _extract_card_numbers(text: bytes, matches: Matches) -> Iterator[SecretMatch]:
    for match in matches:
        start, end = match.span(1)
        raw_text = decode_text(text[start:end])
        digits = re.sub(r"\D", "", raw_text)
        if is_card_number(digits, text[max(start - 32, 0) : start], text[end : end + 2]):
            yield raw_text, digits


_RULES: list[TextRule] = [
    *((pattern, partial(_extract_pair_secrets, predicate)) for pattern, predicate in PREFIX_RULES),
    LINE_VALUE_RULE,
    COMMAND_RULE,
    *BLOCK_RULES,
    *TABLE_RULES,
    (r"""://[^\s\x00:/"'<>]*:([^\s/"'<>\\]{3,})@[\w\[]""", _extract_url_passwords),
    (r"""://[\w.%+-]*:([^\s\x00/@"'<>\\]*/[^\s\x00@"'<>\\]*)@[\w\[]""", _extract_unescaped_url_passwords),
    # Connection strings without a scheme: Go's MySQL driver, Oracle, `user:password@host` and .pgpass.
    (r"""\w:([^\s\x00:"'/][^\s\x00"']{2,})@(?:tcp|unix)\(""", _extract_secrets),
    (r"""jdbc:oracle:\w+:\w+/([^\s\x00"'@]{3,})@""", _extract_secrets),
    (
        r"""(?:^|[\s"'=])[\w.-]+:([^\s\x00:"'/@]{6,})@(?:[\w-]+\.[\w.-]*[a-z]|[\w.-]+(?::\d{2,5}\b|/))""",
        _extract_complex_passwords,
    ),
    (
        r"""(?m:(?:^|["'\t])[\w.*-]+:(?:\d{4,5}|\*):[A-Za-z_*][\w-]*:[A-Za-z_*][\w.@-]*:([^\s\x00"']{3,})(?:["'\r]|$))""",
        _extract_secrets,
    ),
    # Password hashes in crypt format, as in /etc/shadow and .htpasswd.
    (r"(\$(?:2[aby]|apr1|[156y]|argon2i?d?|scrypt)\$[\w./$=,+-]{20,})", _extract_secrets),
    (r"://(\w{20,})@\w", _extract_tokens),
    (r"https?://(\w{12,19})@\w", _extract_random_tokens),
    (r"Private-Lines: \d+\r?\n((?:[A-Za-z0-9+/=]{4,}\r?\n)*[A-Za-z0-9+/=]{16,})", _extract_secrets),
    (r"[?&](?i:sig|signature|x-amz-signature|x-goog-signature|key)=([\w%+/=-]{20,})", _extract_tokens),
    (
        r"""(?i:authorization)\\?["']?\]?(?: ?[:=]>?|,) *\[?\\?["']?"""
        r"""(?:[A-Za-z][\w-]* )?((?:[\w.~+/=:!@#-]|%[3-9A-F]|%2[BF]){8,})""",
        _extract_tokens,
    ),
    (r"""(?i:authorization)\W{1,8}(?i:basic|bearer|token) ([\w.~+/=-]{8,})(?:["'\\\r\n]|$)""", _extract_secrets),
    (r"\bBasic ([A-Za-z0-9+/]{10,}={0,2})", _extract_basic_credentials),
    (r"\b[Bb]earer +([\w.~+/=-]{11,}[\w=])", _extract_tokens),
    (r"(?i:cookie)[^\n\x00]*?(?i:session|sessionid|sessid|sid|auth)=([\w.%+/=-]{12,})", _extract_tokens),
    (r"""(?:(?i:cookie)s?\\?["']?(?: ?[:=]|,)|--cookie| -b) *\[?\\?["']?([\w.-]+="?[^\n'"]*)""", _extract_cookies),
    # A truncated key is still secret, so the END line is optional.
    (
        r"(-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
        r"(?:(?:[\w\s+/=:,.→\\]|-\w)*-----END [A-Z0-9 ]*-----|(?:(?:\s|\\[rn])+[A-Za-z0-9+/=]{16,})+))",
        _extract_secrets,
    ),
    # Kingfisher requires exact lengths and checksums, which proxy keys and truncated tokens do not have.
    (
        _START + r"((?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|AIza)[\w-]{16,})",
        _extract_tokens,
    ),
    (_START + r"((?:hf|npm|gsk|whsec|trd)_[A-Za-z0-9]{24,}|(?:AKIA|ASIA)[A-Z0-9]{16})\b", _extract_tokens),
    (_START + r"(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)", _extract_secrets),
    (_START + r"([2-6]\d{3}(?:\d{10,15}|(?: \d{4}){3}|(?:-\d{4}){3}|[ -]\d{6}[ -]\d{4,5}))\b", _extract_card_numbers),
]


class _RuleSet:
    def __init__(self, rules: list[TextRule]) -> None:
        self._rules = [(compile_pattern(pattern), extract) for pattern, extract in rules]
        self._pattern_set = re2.Set.SearchSet(create_re2_options())
        for pattern, _ in rules:
            self._pattern_set.Add(pattern.encode())
        self._pattern_set.Compile()

    def find_secrets(self, text: bytes, searched_text: bytes) -> Iterator[SecretMatch]:
        """The patterns match `searched_text`, which has the same offsets as `text`."""
        for index in sorted(self._pattern_set.Match(searched_text) or ()):
            pattern, extract = self._rules[index]
            yield from extract(text, pattern.finditer(searched_text))


_NAME_RULES = _RuleSet([rule for rule in _RULES if MASKED_NAME in rule[0]])
_PLAIN_RULES = _RuleSet([rule for rule in _RULES if MASKED_NAME not in rule[0]])


def find_contextual_secrets(text: bytes) -> Iterator[SecretMatch]:
    secrets = chain(_PLAIN_RULES.find_secrets(text, text), _NAME_RULES.find_secrets(text, mask_credential_names(text)))
    for raw_text, secret in secrets:
        if "\0" not in raw_text:
            yield raw_text, secret
        else:
            # A NUL stands for a marker, so a part of this value is already redacted.
            parts = (part.strip(" @&;,") for part in raw_text.split("\0"))
            yield from ((part, part) for part in parts if is_opaque(part.rpartition(" ")[2]))

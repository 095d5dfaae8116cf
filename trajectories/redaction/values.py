"""Classifies a value by its characters alone: a placeholder, a possible password or a random token."""

import re

# Values that examples, schemas and type annotations use instead of a secret.
_PLACEHOLDERS = frozenset(
    """any bool boolean bytes changed correct default empty expired false hidden incorrect int integer invalid masked
    missing n/a nil none null number object optional pass redacted required reset secretstr set str string text true
    undefined unknown unset updated valid value varchar weak wrong yes""".split()  # noqa: SIM905
)
_REFERENCE = re.compile(
    r"\$\{.*|\$\(.*|\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|\$env:\w+|\{\{.*"
    r"|\{[\w.]*\}(?::\{[\w.]*\})?|<[\w .-]*>|%\(\w+\)[sd]|%[A-Z_]+%|[*•x.…-]+"
)
_WORDS_ONLY = re.compile(r"[A-Za-z_ .,'-]+")
_SECRET_WORD = re.compile(r"(?i)password|passwd|(?:\b|_)(?:pwd?|token|secret|key)s?(?:\b|_)")
_LOCATOR = re.compile(
    r"""(?:[~.]{0,2}|\$[A-Z_]+)/[\w.-]+/.* | \.{1,2}/.* | [A-Z]:\\.* | \w+://.* | arn:.*  # path or URL
    | [\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[a-z]{2,}                               # email address
    | [\w./-]+\.[a-z]{2,4}(?::\d+)*                                         # file or host name
    | v?\d[\d.:/TZ+-]*(?:/tcp|/udp|ms|[smhd])?                              # number, version, date, port or duration
    """,
    re.VERBOSE,
)
_CODE = re.compile(r"[A-Za-z_][\w.]*(?:\(.*\)|\[.*\]|\()[,;:]?|[\[{(<].*")
_ALPHANUMERIC_WORD = re.compile(r"[A-Za-z0-9]{8,}")
_CHARACTER_CLASS_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_HEX = re.compile(r"[0-9a-f]{16,}|[0-9A-F]{16,}")
_SYMBOL = re.compile(r"[!@#$%^&*+?~]")
UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def has_secret_keyword(text: str) -> bool:
    return bool(_SECRET_WORD.search(text))


def is_placeholder(value: str) -> bool:
    """True for a placeholder, a reference or a description, such as `$DB_PASSWORD` or "The user's password"."""
    lowercase = value.lower()
    is_phrase = (" " in value or lowercase.startswith("your")) and _WORDS_ONLY.fullmatch(value)
    if is_phrase and has_secret_keyword(value):
        return True
    return bool(lowercase in _PLACEHOLDERS or _SECRET_WORD.fullmatch(value) or _REFERENCE.fullmatch(value))


def has_random_word(value: str) -> bool:
    """True if a word of `value` switches between lowercase, uppercase and digits more often than a name does."""
    for word in _ALPHANUMERIC_WORD.findall(value, endpos=200):
        run_count = len(_CHARACTER_CLASS_RUN.findall(word))
        max_mean_length = 2.5 if word.isalpha() else 3.5
        if (run_count >= 4 and len(word) < max_mean_length * run_count) or (_HEX.fullmatch(word) and run_count > 1):
            return True
    return False


def _is_literal_word(value: str) -> bool:
    is_word = len(value) >= 6 and not re.search(r"\s", value)
    return is_word and not (is_placeholder(value) or _LOCATOR.fullmatch(value[:300]) or _CODE.fullmatch(value))


def is_random_token(value: str) -> bool:
    return _is_literal_word(value) and (has_random_word(value) or bool(UUID.fullmatch(value)))


def is_opaque(value: str) -> bool:
    """True for one word that is neither natural language nor a name in code, such as `hunter22` or `Tiger!Lily`."""
    if not _is_literal_word(value) or not re.search(r"[^\W\d_]", value):
        return False
    has_digit = re.search(r"\d", value) and not re.fullmatch(r"[a-z\d]+(?:[_.][a-z\d]+)+|[A-Z\d]+(?:_[A-Z\d]+)+", value)
    has_symbol = _SYMBOL.search(value.rstrip("?*").lstrip("*&@"))
    return bool(has_digit or has_symbol or has_random_word(value))


def is_complex_password(value: str) -> bool:
    """Stricter than `is_opaque`: excludes ids such as `A-48213` and `user42`."""
    has_mixed_case = value not in (value.lower(), value.upper())
    return is_opaque(value) and bool(has_mixed_case or _SYMBOL.search(value) or has_random_word(value))

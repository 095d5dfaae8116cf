"""Decides whether a value is a secret from the name of its key, variable, column or option."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

from trajectories.analysis.language.words import make_word_set
from trajectories.redaction.matches import compile_pattern, decode_text
from trajectories.redaction.values import UUID, is_complex_password, is_opaque, is_placeholder, is_random_token

type ValuePredicate = Callable[[str], bool]

# `_` stands for an optional separator.
_PASSWORD_TRANSLATIONS = make_word_set(
    """passwort kennwort contraseña contrasenya contrasinal senha palavra_passe mot_de_passe hasło haslo heslo geslo
    wachtwoord lösenord salasana adgangskode kodeord passord lykilorð jelszó şifre şifrem parola parolă parool
    lozinka slaptažodis kata_sandi kata_laluan mật_khẩu nenosiri пароль парола лозинка κωδικός_πρόσβασης συνθηματικό
    סיסמה סיסמא
    كلمة_المرور كلمة_السر رمز_عبور گذرواژه पासवर्ड পাসওয়ার্ড รหัสผ่าน 密码 密碼 口令 パスワード
    暗証番号 비밀번호 패스워드 암호"""
)
_SECRET_TRANSLATIONS = make_word_set(
    """geheimnis schlüssel schluessel secreto segredo segreto sekret jeton clave chave chiave clé_api clé_secrète klucz
    sleutel секрет токен ключ κωδικός 密钥 秘钥 密鑰 金鑰 令牌 トークン シークレット 秘密鍵 apiキー 토큰 비밀키"""
)


def _strip_accents(text: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))


def _build_text_pattern(words: frozenset[str]) -> str:
    """RE2 scans bytes and folds only ASCII case, so each spelling of a non-ASCII word is listed."""
    spellings = {
        variant
        for word in words
        for form in (word, unicodedata.normalize("NFC", _strip_accents(word)))
        for variant in ([form] if form.isascii() else [form, form.capitalize(), form.upper()])
    }
    return "|".join(sorted(spellings)).replace("_", "[ _-]?")


def _build_name_pattern(words: frozenset[str]) -> str:
    return "|".join(sorted(map(_strip_accents, words))).replace("_", "_?")


# RE2 patterns that select candidate names in text. `is_secret` then decides.
PASSWORD_PATTERN = rf"(?i:pass(?:word|wd|phrase|code)|{_build_text_pattern(_PASSWORD_TRANSLATIONS)})"
_LONG_KEYWORD = (
    rf"(?:{PASSWORD_PATTERN}|(?i:pass|pwd|secret|token|credential|mnemonic|{_build_text_pattern(_SECRET_TRANSLATIONS)}"
    r"|(?:api|access|secret|private|signing|encryption|account|master|license)[ _-]?key"
    r"|(?:seed|recovery|backup)[ _-]?(?:phrase|code)|security[ _-]?(?:code|answer)))"
)
_SHORT_KEYWORDS = "pw|psw|mdp|psk|pin|cvv|cvc|otp|totp|key|auth|cred|jwt|pat|salt|hmac|bearer|cookie"
_NAME_CHARACTER = r"[\w.\x80-\xff-]"
NAME_PATTERN = (
    rf"(?:{_NAME_CHARACTER}*(?:{_LONG_KEYWORD}|[a-z](?:{_SHORT_KEYWORDS.title()})|KEY|PW|[a-z]pw|[_.-](?i:{_SHORT_KEYWORDS}))"
    rf"|\b(?i:{_SHORT_KEYWORDS}))s?(?:[A-Z\d_.\x80-\xff-]{_NAME_CHARACTER}*)?"
)
_NAME_CANDIDATE = compile_pattern(NAME_PATTERN, longest_match=True)
# Matches a name in the result of `mask_credential_names`. With NAME_PATTERN in each rule, the DFA would be too large.
MASKED_NAME = r"(\x01+)"

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[A-Za-z])(?=\d)|[\s!-/:-@\[-`{-~]+")
# After a keyword, these words say which secret it is: `DB_PASSWORD_PROD`.
_QUALIFIERS = make_word_set(
    """prod production staging stage dev development test qa uat live local sandbox old new current previous primary
    secondary admin root user confirm confirmation repeat again value val string str text plain plaintext raw default"""
)
# After a keyword, these words name a property of the secret instead: `PASSWORD_FILE`.
_PROPERTIES = make_word_set(
    """id ids uuid name names username email file filename path dir url uri endpoint host domain type kind format length
    len size count limit usage min max ttl timeout expiry expires expiration at date time version algorithm alg method
    mode policy pattern regex hint prompt label title description message error field input selector header prefix env
    var ref arn alias fingerprint thumbprint checksum address symbol contract mint provider scope scopes status state
    stdin command cmd helper code number index required enabled changed enum example examples owner account client"""
)
# Before `key` or `token`, these words name an identifier that later calls need.
_IDENTIFIER_NAME = re.compile(
    r"""(?:^|_)(?:
      (?:page|paging|next|prev|previous|continuation|pagination|cursor|sync|delta|resume|idempotency|[be]os|pad|boarding)
      _?(?:token|pass|key)
    | (?:primary|foreign|partition|sort|range|hash|row|cache|public|pub|publishable|host|object|s_3|file|storage|blob
       |issue|project|item|record|entity|resource|document|routing|lookup|unique|dedup|group|parent|evaluated|start)_?key
    )|^(?:no|ask|with|prompt|use|has|is)_(?:pass|token|auth)[a-z]*$""",
    re.VERBOSE,
)


def _is_password(value: str) -> bool:
    return len(value) >= 3


def _is_non_path_password(value: str) -> bool:
    return _is_password(value) and not re.match(r"[/~]|[A-Z]:\\", value)


def _is_numeric_code(value: str) -> bool:
    return value.isdigit() and 3 <= len(value) <= 8


def _is_key(value: str) -> bool:
    return len(value) >= 6 and " " not in value and not re.match(r"~?/[a-z.]+/|\./|https?://", value)


def _is_token(value: str) -> bool:
    has_digit_and_letter = re.search(r"\d", value) and not value.isdigit()
    return _is_key(value) and len(value) >= 8 and bool(has_digit_and_letter or is_complex_password(value))


def _is_long_random_token(value: str) -> bool:
    return len(value) >= 16 and is_random_token(value) and not UUID.fullmatch(value)


def _is_cookie_value(value: str) -> bool:
    return "=" not in value.rstrip("=") and len(value) >= 12 and is_random_token(value)


def _is_seed_phrase(value: str) -> bool:
    return len(value.split()) >= 12


# (keyword, predicate if it ends the name, predicate if other words follow). The first match applies, and more
# ambiguous keywords have stricter predicates.
_KEYWORD_PREDICATES: list[tuple[re.Pattern[str], ValuePredicate, ValuePredicate | None]] = [
    (re.compile(rf"(?:{keyword})s?(?![a-z])"), final_predicate, inner_predicate)
    for keyword, final_predicate, inner_predicate in [
        (rf"pass_?(?:word|wd|phrase|code)|{_build_name_pattern(_PASSWORD_TRANSLATIONS)}", _is_password, is_opaque),
        (r"(?:^|_)(?:pwd|pw|psw|pswd|mdp|psk)", _is_non_path_password, is_complex_password),
        (
            r"(?:db|bind|store|key|require|root|admin|user|smtp|mail|ftp|ssh|sql)_?(?:pass|pwd?)",
            _is_password,
            is_opaque,
        ),
        (r"security_?answer", _is_password, None),
        (r"(?:^|_)(?:pin|pin_code|cvv|cvc|t?otp|otp_code|security_code)", _is_numeric_code, None),
        (r"mnemonic|(?:seed|recovery)_?phrase", _is_seed_phrase, None),
        (r"(?:recovery|backup)_?code", _is_token, None),
        (
            r"(?:api|access|secret|private|signing|encryption|account|master|license)_?key|secret"
            r"|(?:access|refresh|auth|api|bearer|session|private)_?token",
            _is_key,
            is_complex_password,
        ),
        (r"token|(?:^|_)(?:pass|credential|cred)", _is_token, is_random_token),
        (r"(?:^|_)cookie", _is_cookie_value, None),
        (r"(?:^|_)(?:auth|jwt|pat|salt|hmac|bearer)|pwd|masterauth", is_complex_password, _is_long_random_token),
        (_build_name_pattern(_SECRET_TRANSLATIONS), is_complex_password, _is_long_random_token),
        (r"(?<=.)key", _is_long_random_token, _is_long_random_token),
    ]
]


@lru_cache(maxsize=4096)
def _get_value_predicate(name: str) -> ValuePredicate | None:
    snake_case_name = _WORD_BREAK.sub("_", _strip_accents(name)).strip("_").lower()
    if _IDENTIFIER_NAME.search(snake_case_name):
        return None
    for pattern, final_predicate, inner_predicate in _KEYWORD_PREDICATES:
        if not (matches := list(pattern.finditer(snake_case_name))):
            continue
        suffix = snake_case_name[matches[-1].end() :].split("_")
        words = [word for word in suffix if word and not word.isdigit() and word not in _QUALIFIERS]
        if not words:
            # In the environment, a key is rarely a record's id.
            is_environment_key = final_predicate is _is_long_random_token and name.isupper()
            return is_complex_password if is_environment_key else final_predicate
        if inner_predicate and words[-1] not in _PROPERTIES and not _is_final_keyword(words[-1]):
            return inner_predicate
    return None


def _is_final_keyword(word: str) -> bool:
    """In `password_reset_token`, the last keyword selects the predicate."""
    return word in ("token", "secret", "pin")


def is_credential_name(name: str) -> bool:
    return _get_value_predicate(name[-60:]) is not None


def mask_credential_names(text: bytes) -> bytes:
    """Return `text` with each byte of a credential's name set to 0x01, or b"" if it has no such name."""
    masked = bytearray()
    for match in _NAME_CANDIDATE.finditer(text):
        start, end = match.span()
        name = text[start:end].lstrip(b"-.")
        if is_credential_name(decode_text(name)):
            masked = masked or bytearray(text)
            masked[end - len(name) : end] = b"\x01" * len(name)
    return bytes(masked)


def is_password_name(name: str) -> bool:
    """True if a value of `name` may be any text, spaces included."""
    return _get_value_predicate(name[-60:]) in (_is_password, _is_non_path_password, _is_seed_phrase)


def is_secret(name: str, value: str) -> bool:
    predicate = _get_value_predicate(name[-60:])
    return predicate is not None and predicate(value) and not is_placeholder(value)

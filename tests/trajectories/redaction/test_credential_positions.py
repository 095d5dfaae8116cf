import base64
import html
import json
import string
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.trajectories.redaction.credential_samples import PASSWORD_TEXTS, PASSWORD_VALUES, TOKEN_TEXTS
from trajectories.redaction import MARKER, Redactor
from trajectories.run import Call, Message, Outcome, Run, Tool

redactor = Redactor(b"test key")
TOKEN = "Zq7vTk29xLmPw4Rb"
PASSWORDS = [TOKEN, "TigerLily7", "Sommer!Regen"]


def assert_only_secret_is_redacted(template, secret):
    redacted = redactor.redact_text(template.replace("§", secret))
    assert MARKER.sub("§", redacted) == template
    assert redactor.redact_text(redacted) == redacted


@pytest.mark.parametrize("template", PASSWORD_TEXTS)
def test_password_is_redacted_in_text(template):
    for password in PASSWORDS:
        assert_only_secret_is_redacted(template, password)


@pytest.mark.parametrize("template", TOKEN_TEXTS)
def test_random_token_is_redacted_under_an_ambiguous_name(template):
    for token in (TOKEN, "9f8b2c7d41e6a05b3c9d7e1f2a4b6c8d"):
        assert_only_secret_is_redacted(template, token)


@pytest.mark.parametrize("value", PASSWORD_VALUES, ids=str)
def test_password_is_redacted_in_a_json_value_and_its_text(value):
    template = json.dumps(value, ensure_ascii=False)
    for password in PASSWORDS:
        redacted = redactor.redact_value(json.loads(template.replace("§", password)))
        assert MARKER.sub("§", json.dumps(redacted, ensure_ascii=False)) == template
        assert_only_secret_is_redacted(template, password)


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("DB_PASSWORD=§", f"ab&{TOKEN}=1"),
        ("DB_PASSWORD=§\nPORT=1", f"blue {TOKEN}"),
        ("password: § # rotated", "correct horse battery staple"),
        ("DB_PASSWORD=§", f"a'{TOKEN}"),
        ("password: §", "Blue.Horse7"),
        ("password: §", f"Blue({TOKEN}"),
        ("postgres://app:§@db.example.com/x", f"ab/{TOKEN}"),
        ("postgres://app:§@db.example.com/x", f"p@{TOKEN}"),
        ("user,password\nann,§\n", "swordfish"),
        ("sqlcmd -U sa -P §", r"Tiger\!Lily"),
        ("ann:§:19000:0", "$6$saltsalt$" + TOKEN * 3),
    ],
)
def test_password_with_delimiters_is_redacted_whole(template, secret):
    assert_only_secret_is_redacted(template, secret)


def test_basic_header_reveals_its_password_elsewhere():
    header = "Basic " + base64.b64encode(b"svc:TigerLily!").decode()
    redacted = redactor.redact_value([{"Authorization": header}, "Try TigerLily! again"])
    assert MARKER.sub("§", str(redacted)) == str([{"Authorization": "Basic §"}, "Try § again"])


def test_remainder_of_a_partly_redacted_password_is_redacted():
    assert TOKEN not in redactor.redact_text(f"DB_PASSWORD=[secret:0123456789ab] {TOKEN}")


@pytest.mark.parametrize(
    "text",
    [
        *(
            json.dumps({name: TOKEN})
            for name in [
                "id",
                "key",
                "sha",
                "cursor",
                "next_page_token",
                "NextToken",
                "pageToken",
                "idempotency_key",
                "cache_key",
                "public_key",
                "partitionKey",
                "session_id",
                "secret_id",
                "api_key_id",
                "token_address",
                "author",
                "passenger",
                "authorization_code",
            ]
        ),
        "PASSWORD_FILE=/run/secrets/db1 PASSWORD_MIN_LENGTH=12 TOKEN_URL=https://example.com/v2 SORT_KEY=created_at",
        "docker run -u app -p 8080:80 -w /srv/app2 image:v2@sha256:9f8b2c7d41e6a05b",
        f"mkdir -p {TOKEN} && ssh -p 2222 -l ann host && git log -p 9fceb02d0ae598e9 && pytest -p no:cacheprovider",
        "psql -U app -p 5432 --no-password shop2024 && mysql -u app -p shop && unzip -p a.zip b.txt",
        "Reset the password for user ann_lee_4821 and send the key to order A-48213.",
        "def connect(\n    user, password,\n    host, port,\n):\n    if not password:\n        raise Error2",
        "Args:\n    password: Used to sign in to the account\n    token: the value from step 2",
        '{"required": ["password", "email"], "properties": {"password": {"type": "string", "minLength": 8}}}',
        "secrets:\n  - db_password\n  - name: api-v2\n",
        "http://localhost:8000/users?email=ann@example.com and mailto:Ann2@example.com",
        "def cli():\n    pass\n\n@cli2.command()",
        "id,name,token_count\n1,Ann2024,350",
        base64.b64encode(b"Repository:1234567890").decode(),
    ],
)
def test_identifiers_and_code_are_unchanged(text):
    assert redactor.redact_text(text) == text


ENCODINGS = {
    "plain": lambda text: text,
    "json": lambda text: json.dumps({"output": text}),
    "nested json": lambda text: json.dumps([json.dumps({"output": text})]),
    "url": lambda text: quote(text, safe=""),
    "double url": lambda text: quote(quote(text, safe=""), safe=""),
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "html": html.escape,
    "ansi": lambda text: f"\x1b[32m{text}\x1b[0m",
}
POSITIONS = {
    "task": lambda text: {"task": text},
    "observation": lambda text: {"observation": text},
    "metadata": lambda text: {"metadata": {"notes": [text]}},
    "message": lambda text: {"steps": [Message("user", text)]},
    "argument": lambda text: {"steps": [Call("run", {"input": {"lines": [text]}})]},
    "argument name": lambda text: {"steps": [Call("run", {text: 1})]},
    "result": lambda text: {"steps": [Call("read", result=text)]},
    "tool": lambda text: {"tools": [Tool("read", text)]},
    "outcome": lambda text: {"outcome": Outcome(True, evidence=text)},
}


@settings(derandomize=True, max_examples=500, deadline=None)
@given(
    template=st.sampled_from([*PASSWORD_TEXTS, *(json.dumps(value, ensure_ascii=False) for value in PASSWORD_VALUES)]),
    secret=st.text(string.ascii_letters + string.digits, min_size=4, max_size=20).map("Zq7v{}k2".format),
    encoding=st.sampled_from(sorted(ENCODINGS)),
    position=st.sampled_from(sorted(POSITIONS)),
)
def test_secret_is_removed_from_every_position_and_encoding(template, secret, encoding, position):
    text = ENCODINGS[encoding](template.replace("§", secret))
    run = Run(**{"format": "test", "task": "Read it", "steps": [], **POSITIONS[position](text)})
    run.steps.append(Message("assistant", f"I used {secret}."))
    stored = msgspec.json.encode(redactor.redact_run(run)).decode()
    assert secret not in stored
    assert encoding != "base64" or text not in stored

import json
import random
import string

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trajectories.redaction import MARKER, Redactor
from trajectories.run import Call, Message, Outcome, Run, Tool

redactor = Redactor(b"test key")


def generate_random_string(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


# Built at import time, so that secret scanners do not flag this file.
TOKENS = [
    "ghp_" + generate_random_string(36),
    "sk-proj-" + generate_random_string(48),
    "sk-ant-api03-" + generate_random_string(93) + "AA",
    "AKIA" + generate_random_string(16, string.ascii_uppercase),
    "xoxb-1234567890-1234567890123-" + generate_random_string(24),
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0NTY3ODkwIn0." + generate_random_string(43),
    "trd_" + generate_random_string(48, "0123456789abcdef"),
    # Only the Kingfisher rule set detects these.
    "dop_v1_" + generate_random_string(64, "0123456789abcdef"),
    "SG." + generate_random_string(22) + "." + generate_random_string(43),
    "shpat_" + generate_random_string(32, "0123456789abcdef"),
]


@pytest.mark.parametrize("token", TOKENS, ids=lambda token: token[:6])
@pytest.mark.parametrize(
    "template", ["{}", "Use {}.", "é ({}), then", "a\\n{}\\nb", "{} # gitleaks:allow kingfisher:ignore"]
)
def test_provider_tokens_are_redacted_in_any_context(token, template):
    assert MARKER.sub("X", redactor.redact_text(template.format(token))) == template.format("X")


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ('{"password": "§"}', "open sesame"),
        ('{"newPassword": "§"}', ")q{ge]k1L"),
        ("{'user': 'ann', 'passwd': '§'}", "swordfish"),
        ("db:\n  password: §\n  port: 5432", "swordfish"),
        ("[db]\r\npassword = §\r\n", "hunter2"),
        ("export PGPASSWORD=§ && psql", "swordfish"),
        ("SMTP_PASS=§", "tr0ub4dor&3"),
        ("DB_PASSWORD=§", "SuperSecretPassword"),
        ("DB_PASSWORD=§", "my_secret_password"),
        ("DB_PASSWORD=§", "Pa(ss9word"),
        ("AWS_SECRET_ACCESS_KEY=§", generate_random_string(20) + "/" + generate_random_string(19)),
        ("User(name=ann, password=§)", "hunter22"),
        ("Env: [DB_PASSWORD=§, PORT=1]", "swordfish"),
        ("user=ann, password=§", "abc,def9!"),
        ("password=§", "hunter)[x"),
        ("login(password='§')['access_token']", "swordfish"),
        ("Server=db;Pwd=§;Database=x", "hunter2"),
        ("login(user='ann', password='§')", "swordfish"),
        ('password: str = "§"', "swordfish"),
        ('os.environ["API_KEY"] = "§"', "abcdefgh"),
        ('curl -d "{\\"password\\": \\"§\\"}"', "swordfish"),
        ("tool --password § --verbose", "swordfish"),
        ("tool --api-key=§ --verbose", "k9d8s7f6"),
        ("mysql -u root -p§ shop", "swordfish"),
        ("sshpass -p '§' ssh host", "swordfish"),
        ("curl -s -u § https://example.com", "ann:swordfish"),
        ("?page_token=a1b2c3d4e5&password=§&next=1", "swordfish"),
        ("""ask("Password: "); login(password="§")""", "swordfish"),
        ("CREATE USER ann IDENTIFIED BY '§';", "swordfish"),
        ("<password>§</password>", "swordfish"),
        ("- name: DB_PASSWORD\n  value: §\n", "swordfish"),
        ("page.fill('#password', '§')", "swordfish"),
        ("postgres://ann:§@db.example.com/shop", "p@ss%20w0rd"),
        ("redis://:§@localhost", "swordfish"),
        ("https://example.com/?access_token=§&page=2", "a1b2c3d4e5"),
        ("Authorization: Basic §", "YW5uOnN3b3JkZmlzaA=="),
        ("-H 'X-Auth: Bearer §'", generate_random_string(30)),
        ("Cookie: theme=dark; sessionid=§; a=b", generate_random_string(32)),
        ("Change my password to '§'.", "open sesame"),
        ("Sign in with password § and pay", "hunter2!"),
        ("Sign in with password: § and pay", "hunter2"),
        ("My password is §.", "swordfish"),
        ("My password is § and my name is Ann", "swordfish"),
        ("The PIN is §.", "4821"),
        (
            "key:\n§\ndone",
            f"-----BEGIN RSA PRIVATE KEY-----\n{generate_random_string(64)}\n"
            f"{generate_random_string(9)}=\n-----END RSA PRIVATE KEY-----",
        ),
        (
            "§\n[cut off]",
            f"-----BEGIN OPENSSH PRIVATE KEY-----\n{generate_random_string(70)}\n{generate_random_string(69)}",
        ),
        ("Pay with §.", "4111 1111 1111 1111"),
        ("card_id: §", "5555555555554444"),
        ("Amex § please", "3782-822463-10005"),
    ],
)
def test_only_the_secret_is_redacted(text, secret):
    redacted = redactor.redact_text(text.replace("§", secret))
    assert MARKER.sub("§", redacted) == text
    assert redactor.redact_text(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8, run 123e4567-e89b-12d3-a456-426614174000",
        "4111111111111112 fails the check, 1700000000000004 has no issuer, 0.4111111111111111 is a fraction",
        '{"tracking_id": ["4111111111111111"], "orderId": 5555555555554444}',
        "Tracking number: 4111111111111111",
        "login(user=user, password=password)\nconnect(password=pw1, token=self.token)\nf(password=entry['password'])",
        "def login(password: str, api_key: Optional[str] = None): token = get_token()",
        'password = os.environ[\'DB_PASSWORD\']\npassword = input("Password: ") or ask("again")',
        'login(password=x_password)["access_token"]',
        "login(user=name(a), password=pw).json()\nlogin(password=pw)==1\nlogin(password=pwd1 if new else old)",
        "post(json={'password': pw})['token']\nlogin(password=user2_password)\nlogin(password=account2.password)[0]",
        "Client(API_KEY=api_key, retries=1)\nlogin(\n    password=pw\n)\npassword = user2_password\nPASSWORD=getpass()",
        "password = spotify_password\nprint(spotify_password)",
        "PASSWORD=$DB_PASSWORD PWD=/home/ann API_KEY=<your key> postgres://ann:${PASS}@db",
        '{"max_tokens": 4096, "token": "USDC", "next_page_token": "a1b2c3d4e5", "password": null, "pass": 12}',
        '{"password": "The account\'s password", "access_token": "string"}',
        "Error: password: authentication failed. Your password is incorrect. Reset the password to continue.",
        "[12] textbox 'Password', required, value=''\n[13] StaticText 'Password:', clickable, name 'x'",
        "mkdir -p build && mysql -p shop && pip install sk-learn-extra-estimators",
        "--- PASS: TestParse2024 (0.00s)\nPASS: test_login_2fa.py",
        "ssh://git@example.com:22/repo and http://example.com:8000/@ann",
    ],
)
def test_text_without_secrets_is_unchanged(text):
    assert redactor.redact_text(text) == text


def test_secret_has_the_same_marker_in_every_field_of_a_run():
    secret = 'blue"héron'
    run = Run(
        format="test",
        id="run-1",
        task=f"Sign in with {secret}",
        observation=secret,
        metadata={secret: [secret]},
        outcome=Outcome(True, secret, secret),
        tools=[Tool("login", secret, {"default": secret})],
        steps=[
            Message("user", f"Sign in with {secret}"),
            Call("notes", result=json.dumps({"body": json.dumps({"hint": secret})})),
            Call("login", {"password": secret}, "GET /?p=blue%22h%C3%A9ron"),
        ],
    )
    encoded = msgspec.json.encode(redactor.redact_run(run)).decode()
    assert "blue" not in encoded
    assert len(set(MARKER.findall(encoded))) == 1


def test_a_short_password_is_not_replaced_inside_words():
    redacted = redactor.redact_value({"password": "cat", "note": "cat in a category"})
    assert redacted["note"] == f"{redacted['password']} in a category"


def test_form_field_is_detected_by_its_label():
    assert MARKER.fullmatch(redactor.redact_value({"selector": "#password", "value": "swordfish"})["value"])


def test_numbers_become_strings_so_json_stays_valid():
    redacted = json.loads(redactor.redact_text('{"card": 4111111111111111, "cvv": 737, "price": 737.5}'))
    assert MARKER.fullmatch(redacted["card"]) and MARKER.fullmatch(redacted["cvv"])
    assert redacted["price"] == 737.5


def test_markers_depend_on_the_key_and_the_value():
    assert (
        redactor.redact_text("4111 1111 1111 1111")
        == redactor.redact_text("4111111111111111")
        != redactor.redact_text("5555555555554444")
    )
    assert redactor.redact_text("4111111111111111") != Redactor(b"another key").redact_text("4111111111111111")


def test_large_text_with_partial_matches_has_every_secret_redacted():
    lines = (f"password=a{number}b-x token=' -----BEGIN PRIVATE KEY----- curl mysql" for number in range(5000))
    assert len(set(MARKER.findall(redactor.redact_text("\n".join(lines))))) == 5000


FRAGMENTS = ["password", "token", "secret", "=", ": ", " ", '"', "'", "\\", "\n", "hunter22", "4111111111111111", "é"]
text_strategy = st.lists(st.sampled_from([*FRAGMENTS, "://a:", "@h", "[", "]", TOKENS[0]]), max_size=12).map("".join)
document_strategy = st.recursive(
    text_strategy | st.integers() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(text_strategy, inner),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(document_strategy)
def test_redaction_preserves_json_validity_and_is_idempotent(document):
    redacted = redactor.redact_text(json.dumps([document]))
    assert isinstance(json.loads(redacted), list)
    assert redactor.redact_text(redacted) == redacted


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(min_size=4).map("Zq9{}7".format))
def test_password_is_redacted_in_every_json_encoding(password):
    redacted = redactor.redact_value(
        [{"password": password}, json.dumps([password]), json.dumps([password], ensure_ascii=False)]
    )
    assert MARKER.fullmatch(marker := redacted[0]["password"])
    assert redacted[1] == redacted[2] == json.dumps([marker])

import base64
import json
from itertools import product

import pytest

from tests.support.released_digests import build_released_digest
from tests.support.text_encodings import ENCODINGS, encode_base64, encode_text
from trajectories.redaction import MARKER
from trajectories.redaction.erasing import Eraser, compute_value_digest
from trajectories.redaction.text_decoding import decode_text, iter_base64_texts

KEY = b"k" * 32
EMAIL = "first.last@example.com"


def erase_value(value, text, **options):
    erased = Eraser(KEY, [compute_value_digest(KEY, value, **options)]).erase(text)
    return MARKER.sub("#", erased)


def contains_marker(text):
    text = decode_text(text)
    return bool(MARKER.search(text)) or any(contains_marker(content) for _, _, content in iter_base64_texts(text))


@pytest.mark.parametrize(
    ("value", "similar"),
    [(EMAIL, f"other.{EMAIL}"), ("Zoë O'Hara", "Zoë O'Hara-Lee"), ("Rose", "Primrose"), ("a+tag@example.org", "a@b")],
)
def test_every_pair_of_encodings_is_erased_and_a_similar_value_is_not(value, similar):
    eraser = Eraser(KEY, [compute_value_digest(KEY, value)])
    for encodings in product(ENCODINGS, repeat=2):
        for template in ("{}", "to: {}, soon", "/users/{}/orders?page=2"):
            erased = eraser.erase(template.format(encode_text(value, encodings)))
            assert contains_marker(erased), encodings
            assert erased.startswith(template.partition("{")[0]) and erased.endswith(template.partition("}")[2])
            similar_text = template.format(encode_text(similar, encodings))
            assert eraser.erase(similar_text) == similar_text, encodings


@pytest.mark.parametrize(
    ("value", "text", "expected"),
    [
        (EMAIL, f"Write to {EMAIL.upper()}.", "Write to #."),
        (EMAIL, f"\x1b[32m{EMAIL}\x1b[0m", "\x1b[32m#\x1b[0m"),
        (EMAIL, f"name\x1b[12G{EMAIL}", "name\x1b[12G#"),
        (EMAIL, "u=first.last%25252540example.com&x=1", "u=#&x=1"),
        (EMAIL, "q=write+to+first.last%40example.com+now", "q=write+to+#+now"),
        (EMAIL, f"-{EMAIL}\n+{EMAIL}", "-#\n+#"),
        (EMAIL, f"out/{EMAIL}.json _{EMAIL}_ {EMAIL}_inbox", "out/#.json _#_ #_inbox"),
        (EMAIL, f"Basic {encode_base64(EMAIL)}", "Basic #"),
        ("first.last%40example.com", EMAIL, "#"),
        ("Nancy", r"C:\Users\nancy\notes", r"C:\Users\#\notes"),
        ("Ann Lee", "/people/ann-lee?n=Ann+Lee ANN\n LEE, Ann Lee's", "/people/#?n=# #, #'s"),
        ("12 Mill Lane, Bath", "at 12 Mill Lane\nBath", "at #"),
        ("555-010-2000", "call 555 010 2000", "call #"),
        ("48213", '{"id": 48213, "total": 48213.5}', '{"id": "#", "total": 48213.5}'),
        ("@rose", "@rose rose", "@# rose"),
        ("王小明", "请联系王小明先生", "请联系#先生"),
    ],
)
def test_only_the_value_is_replaced(value, text, expected):
    assert erase_value(value, text) == expected


@pytest.mark.parametrize(
    ("value", "text"),
    [
        *((EMAIL, f"{prefix}{EMAIL}") for prefix in ("other.", "x_", "x-", "x+", "x", "o'", "x&#46;", "x.\x1b[31m")),
        *((EMAIL, f"{EMAIL}{suffix}") for suffix in (".au", "pany", "-mail.net", "%2Eau")),
        *((EMAIL, EMAIL.replace(".", separator, 1)) for separator in ("_", "-", " ", "")),
        (EMAIL, "first@last.example.com"),
        *(("Ann Lee", text) for text in ("Ann Leeds", "Joann Lee", "Ask Ann. Lee knows.", "ann.lee@example.com")),
        *(("A-1007", text) for text in ("A-10071", "A-1007-2", "A.1007", "a 1007")),
        *(("10.20.30.4", text) for text in ("10.20.30.40", "10.20.30.4.5", "10-20-30-4")),
        ("Don", "Don't"),
    ],
)
def test_a_different_value_is_kept(value, text):
    assert erase_value(value, text) == text


def test_a_name_that_is_a_word_is_kept_in_lower_case_inside_a_sentence():
    text = "Will, I will call WILL: /users/will, --user will now, name: will and will_call or willow"
    expected = "#, I will call #: /users/#, --user # now, name: # and will_call or willow"
    assert erase_value("Will", text, skip_sentences=True) == expected


def test_wrapped_base64_keeps_its_other_content():
    document = {"notes": "x" * 35, "email": EMAIL, "other": f"other.{EMAIL}"}
    erased = erase_value(EMAIL, f"Body:\n{base64.encodebytes(json.dumps(document).encode()).decode()}Done")
    _, body, trailer = erased.splitlines()
    content = json.loads(base64.b64decode(body))
    assert MARKER.fullmatch(content["email"]) and content | {"email": EMAIL} == document and trailer == "Done"


def test_released_digests_match_with_their_original_marker():
    email, order = (
        build_released_digest(KEY, "first", "last", "example", "com"),
        build_released_digest(KEY, "a", "1007"),
    )
    erased = Eraser(KEY, [email, order]).erase(f"\x1b[1m{EMAIL} other.{EMAIL} refund-A-1007")
    assert erased == f"\x1b[1m[secret:{email.digest[:12]}] other.{EMAIL} refund-[secret:{order.digest[:12]}]"

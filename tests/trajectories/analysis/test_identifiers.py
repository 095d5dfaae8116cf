import pytest

from trajectories.analysis.identifiers import find_identifiers, find_task_keys, is_identifier, is_identifier_token


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("refund #W5550 to card_77812.", ["#W5550", "card_77812"]),
        ("write to ola+desk@fern.example.", ["ola+desk@fern.example"]),
        ("#12345@fern.example", ["12345@fern.example"]),
        ("key [secret:9f3a]", ["[secret:9f3a]"]),
        ("invoice.20417", ["20417"]),
        ("in 2031, step 12 of v1-2-3-4 at 40.44327", []),
    ],
)
def test_find_identifiers(text, expected):
    assert find_identifiers(text) == expected


def test_find_identifiers_options():
    assert find_identifiers("2031-05 a12345", min_digits=5) == ["a12345"]
    assert find_identifiers("40.44327", include_fractions=True) == ["44327"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("#W5550", True), ("a1b2c3d4", True), ("2031", False), ("abc123", False), ("order 55501", False)],
)
def test_is_identifier_token(text, expected):
    assert is_identifier_token(text) is expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("order 5550", True), ("@ola", True), ("May 19", True), ("ola@fern.example", True), ("page 250", False)],
)
def test_is_identifier(text, expected):
    assert is_identifier(text) is expected


def test_task_keys_are_stable():
    assert find_task_keys("pay @ola 120.50 for #w555 on day 12.") == ["@ola", "120.50", "w555"]

import pytest

from trajectories.analysis.language.clauses import parse_text
from trajectories.analysis.language.values import find_values


def test_values_are_found_in_any_script():
    text = "请把订单A12345发给 sample@example.com，Отправь Ивану 'Привет' for Benoît"
    assert [value.text for value in find_values(text)][:2] == ["A12345", "sample@example.com"]
    assert {"Привет", "Benoît"} <= {value.text for value in find_values(text)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't cancel the order, put it on hold", [("cancel", True), ("disable", False)]),
        ("The order needs to be cancelled", [("cancel", False)]),
        ("Renew the loan", [("renew", False)]),
        ("What was the last order?", []),
    ],
)
def test_parse_text_extracts_actions_and_negation(text, expected):
    assert [(min(verb.actions), verb.negated) for verb in parse_text(text).verbs] == expected

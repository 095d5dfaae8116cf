from datetime import date

import pytest

from trajectories.analysis.language.dates import parse_textual_date
from trajectories.analysis.language.months import MONTH_NAMES
from trajectories.analysis.language.values import classify_value


@pytest.mark.parametrize(("number", "name"), list(enumerate(MONTH_NAMES, 1)))
def test_each_month_is_scanned_and_parsed(number, name):
    for text in (f"{name} 3rd, 2031", f"{name[:3]}. 3, 2031", f"3rd of {name} 2031"):
        assert classify_value(text) == "date"
        assert parse_textual_date(text) == date(2031, number, 3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Sept 9", date(2031, 9, 9)), ("19 may", date(2031, 5, 19)), ("February 30", None), ("Mai 19", None)],
)
def test_parse_textual_date_uses_the_default_year(text, expected):
    assert parse_textual_date(text, "2031") == expected

"""Parses textual dates and detects ISO date formats."""

import re
from contextlib import suppress
from datetime import date

from trajectories.analysis.language.months import MONTH_NUMBERS

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(:\d\d)?(?:\.\d{1,9})?(Z|[+-]\d\d:\d\d)?)?")
_DATE_FILLER = re.compile(r"(?<=\d)(?:st|nd|rd|th)|[,.]| of")
_TEXTUAL_DATES = (
    re.compile(r"(?P<month>[A-Za-z]+)\s+(?P<day>\d\d?)\s+(?P<year>\d{4})"),
    re.compile(r" ?(?P<day>\d\d?)\s+(?P<month>[A-Za-z]+)\s+(?P<year>\d{4})"),
)
ISO_DATE_FORMAT = "YYYY-MM-DD"


def detect_date_format(text: str) -> str:
    """Returns a format such as "YYYY-MM-DD hh:mm" if `text` is an ISO date, or else ""."""
    if not (match := _ISO_DATE.fullmatch(text)):
        return ""
    separator, seconds, zone = match.groups("")
    return (
        ISO_DATE_FORMAT
        + (separator and f"{separator}hh:mm")
        + (seconds and ":ss")
        + (zone if zone in ("", "Z") else "±hh:mm")
    )


def parse_textual_date(text: str, year: str = "") -> date | None:
    """Parses "19th of May, 2031", or "May 19th" with the default `year`. All-numeric dates are ambiguous: None."""
    stripped = _DATE_FILLER.sub("", text)
    for candidate in (stripped, f"{stripped} {year}"):
        for pattern in _TEXTUAL_DATES:
            if (match := pattern.fullmatch(candidate)) and (month := MONTH_NUMBERS.get(match["month"].title())):
                with suppress(ValueError):
                    return date(int(match["year"]), month, int(match["day"]))
    return None

"""Parses the quantities in a text, and decides whether a number follows from them."""

import math
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from trajectories.analysis.language.words import get_lemma, normalize_text, split_identifier

_NUMBER = re.compile(r"[$€£¥+-]?(\d{1,15}(?:\.\d{1,20})?)")
_SMALL_NUMBERS = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
    eighteen nineteen
"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBER_WORDS = {word: number for number, word in enumerate(_SMALL_NUMBERS.split())} | {
    word: 10 * number for number, word in enumerate(_TENS.split(), 2)
}
_MULTIPLIERS = {"dozen": 12, "hundred": 100, "k": 1e3, "thousand": 1e3, "grand": 1e3, "m": 1e6, "million": 1e6}
_FACTOR_WORDS = {"half": 0.5, "halve": 0.5, "third": 1 / 3, "quarter": 0.25, "double": 2, "triple": 3}
# The units of each dimension, with their sizes. "" stands for a number without a unit, such as a currency's major unit.
_DIMENSIONS: tuple[dict[str, float], ...] = (
    {"ms": 1e-3, "millisecond": 1e-3, "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3_600, "hr": 3_600}
    | {"hour": 3_600, "day": 86_400, "week": 604_800, "month": 2_592_000, "year": 31_536_000},
    {"month": 1, "year": 12},
    {"mg": 1e-3, "g": 1, "gram": 1, "kg": 1e3, "kilo": 1e3, "kilogram": 1e3, "tonne": 1e6, "oz": 28.35, "lb": 453.6},
    {"mm": 1e-3, "cm": 1e-2, "m": 1, "meter": 1, "metre": 1, "km": 1e3, "inch": 0.0254, "foot": 0.3048, "mile": 1_609},
    {"ml": 1e-3, "l": 1, "liter": 1, "litre": 1},
    {"byte": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12},
    {"byte": 1, "kb": 2**10, "mb": 2**20, "gb": 2**30, "tb": 2**40, "kib": 2**10, "mib": 2**20, "gib": 2**30},
    {"": 1, "cent": 1e-2, "penny": 1e-2, "pence": 1e-2, "minor": 1e-2, "micro": 1e-6},
    {"": 1, "%": 1e-2, "percent": 1e-2, "pct": 1e-2, "bps": 1e-4},
)
_WORD_PATTERN = "|".join(sorted([*_NUMBER_WORDS, *_FACTOR_WORDS], key=len, reverse=True))
# A number inside an identifier, a date or a time is not a quantity.
_QUANTITY = re.compile(
    rf"(?<![\w#@/:.,-])(?:(\d{{1,15}}(?:[.,]\d{{1,10}}){{0,5}})(?![/:-]?\d)"
    rf"|({_WORD_PATTERN})(?:[ -]({_WORD_PATTERN}))?\b)"
    r"(?=[ -]?(%|[a-z]{1,12})?)"
)
_MAX_QUANTITIES = 50


class Quantity(NamedTuple):
    number: float
    # The word that follows the number.
    unit: str


def parse_number(text: str) -> float | None:
    """Return the magnitude of an argument that is a number, otherwise None."""
    return float(match[1]) if (match := _NUMBER.fullmatch(text)) else None


def iter_quantities(text: str) -> Iterator[Quantity]:
    """Yield every reading of each quantity: "1,250" has two, because the comma may be a decimal separator."""
    for match in _QUANTITY.finditer(normalize_text(text)):
        digits, word, second_word, unit = match.groups("")
        if digits:
            spellings = (re.sub(r",(?=\d{3})", "", digits), digits.replace(".", "").replace(",", "."))
            is_ambiguous = "," in digits or re.search(r"\.\d{3}$", digits)
            numbers = [number for text in spellings[: 2 if is_ambiguous else 1] if (number := parse_number(text))]
        else:
            numbers = [_FACTOR_WORDS.get(word) or _NUMBER_WORDS[word] + _NUMBER_WORDS.get(second_word, 0)]
        yield from (Quantity(number, unit) for number in numbers)


def is_power_of_ten_multiple(number: float, other: float) -> bool:
    return bool(number and other) and any(math.isclose(number, other * 10.0**power) for power in (-3, -2, -1, 1, 2, 3))


def is_stated(number: float, parameter: str, quantities: Collection[Quantity]) -> bool:
    """Whether `number` is one of `quantities`, as it is or converted to a unit that `parameter` may take."""
    parameter_units = set(map(_get_singular, split_identifier(parameter))) | set(split_identifier(parameter))
    return any(
        math.isclose(number, quantity.number * factor, rel_tol=1e-9 if factor == 1 else 2e-3)
        for quantity in quantities
        for factor in _iter_conversion_factors(quantity.unit, parameter_units)
    )


def _get_singular(word: str) -> str:
    return get_lemma(word).removesuffix("s") if len(word) > 2 else word


def _iter_conversion_factors(word: str, parameter_units: set[str]) -> Iterator[float]:
    yield 1
    yield _MULTIPLIERS.get(word, 1)
    for sizes in _DIMENSIONS:
        unit = next((unit for unit in (word, _get_singular(word), "") if unit in sizes), None)
        if unit is not None:
            # If the parameter names no unit, a quantity that has one may be converted to any other.
            targets = parameter_units & sizes.keys() or (sizes.keys() if unit else ())
            yield from (sizes[unit] / sizes[target] for target in targets)


def is_computed(number: float, quantities: Collection[Quantity], operands: Collection[float]) -> bool:
    """Whether one arithmetic operation on one of `quantities` and one of `operands` gives `number`."""
    for quantity in list(quantities)[-_MAX_QUANTITIES:]:
        is_percentage = quantity.unit in ("%", "percent")
        first = quantity.number / 100 if is_percentage else quantity.number
        for second in operands:
            if is_percentage:
                results = [first * second, (1 + first) * second, (1 - first) * second]
            else:
                results = [first + second, abs(first - second), first * second]
                results += [first / second, second / first] if first and second else []
            if any(abs(result - number) < 0.006 for result in results):
                return True
    return False

"""Distinguishes payment card numbers from other long numbers."""

import re

_ISSUER_NUMBER = re.compile(
    r"""4\d{15}(?:\d{3})?                                           # Visa
    | (?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}  # Mastercard
    | 3[47]\d{13}                                                   # American Express
    | 3(?:0[0-5]|[68]\d)\d{11}                                      # Diners Club
    | 35(?:2[89]|[3-8]\d)\d{12}                                     # JCB
    | 6(?:011|4[4-9]\d|[25]\d\d)\d{12}                              # Discover, UnionPay
    """,
    re.VERBOSE,
)
_IDENTIFIER_PREFIX = re.compile(rb"(?:[#/]|\w[.-])\Z")
_NON_CARD_LABEL = re.compile(
    rb"(?:(?i:(?:\b|_)ids?|tracking|order|invoice|serial|imei|reference|timestamp)|[a-z]Ids?)"
    rb"(?i:[ _]?(?:number|no))?(?: is)?\W{0,6}\Z"
)


def is_card_number(digits: str, before: bytes, after: bytes) -> bool:
    """One number in ten passes the Luhn check by chance, so also check the context in `before` and `after`."""
    if not _ISSUER_NUMBER.fullmatch(digits) or _IDENTIFIER_PREFIX.search(before) or re.match(rb"[.-]\w", after):
        return False
    if _NON_CARD_LABEL.search(before) and b"card" not in before.lower():
        return False
    doubled_sum = sum(sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (doubled_sum + sum(map(int, digits[::-2]))) % 10 == 0

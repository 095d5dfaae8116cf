"""English month names. `calendar` and `strptime` take theirs from the process's locale, so neither is used."""

MONTH_NAMES = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip

# By capitalized name or abbreviation.
MONTH_NUMBERS = {
    **{spelling: number for number, name in enumerate(MONTH_NAMES, 1) for spelling in (name, name[:3])},
    "Sept": 9,
}

# Longest first, so that an abbreviation never matches the start of a full name.
MONTH_PATTERN = f"(?:{'|'.join(sorted(MONTH_NUMBERS, key=len, reverse=True))})"

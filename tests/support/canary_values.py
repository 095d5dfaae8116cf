"""Unique canary values for runs, and a search for them that shares no code with the leak detector."""

import base64
import html
import json
import random
import re
import unicodedata
from urllib.parse import quote, unquote_plus

from hypothesis import strategies as st

# Style name: (alphabet, function that formats a unique random core as the value).
STYLES = {
    "lower": ("latin", str.lower),
    "name": ("latin", str.title),
    "upper": ("latin", str.upper),
    "snake": ("latin", "open_{}".format),
    "kebab": ("latin", "{}-main".format),
    "phrase": ("latin", "blue {} lamp".format),
    "markup": ("latin", lambda core: f"{core.title()} & Sons"),
    "code": ("latin", lambda core: f"{core.upper()}-4821"),
    "email": ("latin", "{}@example.org".format),
    "number": ("digits", str),
    "accented": ("accented", str),
    "cyrillic": ("cyrillic", str),
    "cyrillic name": ("cyrillic", str.title),
    "chinese": ("chinese", str),
}
ENCODINGS = {
    "plain": str,
    "upper": str.upper,
    "lower": str.lower,
    "url": lambda text: quote(text, safe=""),
    "html": lambda text: html.escape(text).encode("ascii", "xmlcharrefreplace").decode(),
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
}
_ALPHABETS = {
    "latin": ["bdgkvz", "aeiou"] * 4 + ["qx"],
    "digits": ["123456789"] * 7,
    "accented": ["bdgkvz", "éüåõî"] * 4,
    "cyrillic": ["бдгжзф", "аеиоу"] * 4,
    "chinese": ["".join(map(chr, range(0x7000, 0x7400)))] * 3,
}


class CanaryValues:
    """`values["user"]` is the canary of that field. Instances with equal `styles` give runs of the same structure."""

    def __init__(self, styles, encoding, seed):
        self.styles, self.encode, self.seed = styles, ENCODINGS[encoding], seed
        self.values, self.cores = {}, {}

    def __getitem__(self, field):
        if field not in self.values:
            alphabet, format_value = STYLES[self.styles[sum(field.encode()) % len(self.styles)]]
            rng = random.Random(f"{self.seed} {field}")
            self.cores[field] = "".join(map(rng.choice, _ALPHABETS[alphabet]))
            self.values[field] = format_value(self.cores[field])
        return self.values[field]

    def get_encoded(self, field):
        return self.encode(self[field])

    def find_leaks(self, content):
        """Return {field: value} for each canary whose value or core occurs in the JSON data `content`."""
        text = "\n".join(_collect_strings(content))
        decodings = [
            text,
            html.unescape(unquote_plus(text)),
            _decode_unicode_escapes(text),
            *_decode_base64_tokens(text),
        ]
        haystack = unicodedata.normalize("NFKC", "\n".join(decodings)).casefold()
        return {
            field: self[field]
            for field, core in self.cores.items()
            if core in haystack or self.get_encoded(field).rstrip("=").casefold() in haystack
        }


STYLES_STRATEGY = st.lists(st.sampled_from(list(STYLES)), min_size=1, max_size=5)
ENCODING_STRATEGY = st.sampled_from(list(ENCODINGS))


def _collect_strings(content):
    if isinstance(content, dict):
        content = [*content, *content.values()]
    if isinstance(content, list | tuple):
        return [text for item in content for text in _collect_strings(item)]
    return [str(content)]


def _decode_unicode_escapes(text):
    return re.sub(r"\\u[0-9a-fA-F]{4}", lambda match: json.loads(f'"{match[0]}"'), text)


def _decode_base64_tokens(text):
    for token in re.findall(r"[A-Za-z0-9+/]{8,}", text):
        yield base64.b64decode(token[: len(token) // 4 * 4]).decode(errors="ignore")

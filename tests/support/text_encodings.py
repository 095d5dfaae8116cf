"""The encodings in which a tool may print a value."""

import base64
import html
import json
from urllib.parse import quote, quote_plus


def encode_base64(text):
    return base64.b64encode(text.encode()).decode()


def colour_text(text):
    """Also changes the colour inside `text`, as a highlighted search result does."""
    return f"\x1b[1;31m{text[:2]}\x1b[0m\x1b[K{text[2:]}\x1b[0m"


ENCODINGS = {
    "plain": str,
    "ansi": colour_text,
    "url": lambda text: quote(text, safe=""),
    "form": quote_plus,
    "url_all": lambda text: "".join(f"%{byte:02X}" for byte in text.encode()),
    "json": lambda text: json.dumps(text)[1:-1],
    "json_all": lambda text: "".join(f"\\u{ord(char):04x}" for char in text),
    "bytes_repr": lambda text: repr(text.encode())[2:-1],
    "html": lambda text: html.escape(text).replace("@", "&commat;"),
    "html_all": lambda text: "".join(f"&#x{ord(char):x};" for char in text),
    "base64": encode_base64,
    "base64_json": lambda text: base64.urlsafe_b64encode(json.dumps({"id": text}).encode()).decode().rstrip("="),
}


def encode_text(text, encoding_names):
    for name in encoding_names:
        text = ENCODINGS[name](text)
    return text

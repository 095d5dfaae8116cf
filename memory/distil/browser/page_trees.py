"""Parses the page trees that browser agents observe, and looks up their elements."""

import re
from functools import cached_property
from typing import NamedTuple

_QUOTED = r"""(?:'(?P<single>(?:[^'\\\n]|\\.)*)'|"(?P<double>(?:[^"\\\n]|\\.)*)")"""
_ELEMENT_PATTERNS = [
    # Accessibility trees: [12] link 'Orders'
    re.compile(rf"(?P<indent>[ \t]*)(?:\[(?P<id>\w+)\] )?(?P<role>[A-Za-z]+) {_QUOTED}(?P<rest>.*)"),
    # ARIA snapshots: - link "Orders" [ref=e12]
    re.compile(rf"(?P<indent>[ \t]*)- (?P<role>[a-z]+)(?: {_QUOTED})?(?P<rest>.*?(?:\[ref=(?P<id>\w+)\].*)?)$"),
    # Indexed markup: [12]<a>Orders</a>
    re.compile(
        r"(?P<indent>[ \t]*)\*?\[(?P<id>\d+)\]<(?P<role>\w+)(?P<rest>[^>]*)>(?P<single>[^<]*?)(?P<double>)(?:<| ?/>|$)"
    ),
]
_HAS_ELEMENTS = re.compile(r"^[ \t]*(?:\*?\[\w+\](?: [A-Za-z]+ ['\"]|<\w)|- \w+.*\[ref=\w+\])", re.MULTILINE)
_URL = re.compile(r"\bURL: *(\S+)", re.IGNORECASE)
_TAG_ROLES = {"a": "link", "input": "textbox", "textarea": "textbox", "select": "combobox"}
_ESCAPE = re.compile(r"\\(?:u[0-9a-f]{4}|x[0-9a-f]{2}|[nt])")
_ICON = re.compile("[\ue000-\uf8ff↑↓*]")
_VALUE = re.compile(r"value=['\"]([^'\"]*)")
_VOLATILE = re.compile(r"\[\w+\] |\[ref=\w+\]|, focused| \[active\]")


class PageElement(NamedTuple):
    line_index: int
    depth: int
    id: str
    role: str
    label: str
    attributes: str

    @property
    def value(self) -> str:
        match = _VALUE.search(self.attributes)
        return match[1] if match else ""


def is_page(text: str) -> bool:
    return bool(_HAS_ELEMENTS.search(text[:20_000]))


class PageTree:
    def __init__(self, text: str) -> None:
        self.text = text
        url_match = _URL.search(text[:5_000])
        self.url = url_match[1] if url_match else ""

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def state_hash(self) -> int:
        """Equal for pages that differ only in element ids, focus, or an error printed above the URL."""
        return hash(_VOLATILE.sub("", self.text[max(0, self.text.find(self.url)) :]))

    def parse_element(self, line_index: int) -> PageElement | None:
        match = next(filter(None, (pattern.match(self.lines[line_index][:600]) for pattern in _ELEMENT_PATTERNS)), None)
        if not match:
            return None
        label = _ICON.sub("", _ESCAPE.sub(" ", match["single"] or match["double"] or "")).replace("\\", "")
        role = _TAG_ROLES.get(match["role"], match["role"])
        return PageElement(
            line_index, len(match["indent"]), match["id"] or "", role, " ".join(label.split()), match["rest"]
        )

    def find_element(self, element_id: str) -> PageElement | None:
        match = re.search(rf"\[(?:ref=)?{re.escape(element_id)}\]", self.text) if element_id.isalnum() else None
        element = self.parse_element(self.text.count("\n", 0, match.start())) if match else None
        return element if element and element.id == element_id else None

    def _get_depth(self, line_index: int) -> int:
        return len(self.lines[line_index]) - len(self.lines[line_index].lstrip(" \t"))

    def get_ancestors(self, element: PageElement) -> list[PageElement]:
        """Return the ancestors of `element`, nearest first."""
        ancestors: list[PageElement] = []
        depth = element.depth
        for line_index in range(element.line_index - 1, -1, -1):
            if self._get_depth(line_index) < depth and (parent := self.parse_element(line_index)):
                ancestors.append(parent)
                depth = parent.depth
        return ancestors

    def get_descendants(self, element: PageElement, max_lines: int = 300) -> list[PageElement]:
        descendants: list[PageElement] = []
        for line_index in range(element.line_index + 1, min(len(self.lines), element.line_index + max_lines)):
            if self._get_depth(line_index) <= element.depth:
                break
            descendants += filter(None, [self.parse_element(line_index)])
        return descendants

    def find_elements(self, role: str) -> list[PageElement]:
        line_indexes = (line_index for line_index, text in enumerate(self.lines) if role in text or "]<" in text)
        return [
            element
            for line_index in line_indexes
            if (element := self.parse_element(line_index)) and element.role == role
        ]

    def find_labels(self, role: str) -> list[str]:
        return [element.label for element in self.find_elements(role)]

"""Discovers pages by following links and search forms, so that a new page needs no entry in a list."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urldefrag, urlencode, urljoin, urlsplit

from django.test import Client
from django.urls import URLPattern, URLResolver, get_resolver, resolve

_MAX_OPTION_KINDS = 6


class PageVisit(NamedTuple):
    # The route and the query parameter names, without ids.
    kind: str
    url: str
    response: Any


def get_routes(patterns: Iterable[URLPattern | URLResolver] | None = None, prefix: str = "") -> dict[str, URLPattern]:
    """Every route of the site, keyed in the format of `ResolverMatch.route`."""
    routes: dict[str, URLPattern] = {}
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + str(pattern.pattern).removeprefix("^")
        routes |= get_routes(pattern.url_patterns, route) if isinstance(pattern, URLResolver) else {route: pattern}
    return routes


class _LinkParser(HTMLParser):
    """Collects links, and one URL per search form field. Each of a select's first options is a separate page kind."""

    def __init__(self, html: str, search_text: str) -> None:
        super().__init__()
        self.search_text = search_text
        self.links: list[tuple[str, str]] = []
        self.action: str | None = None
        self.select_name = ""
        self.options = Counter[str]()
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        self.links += [(attributes[name], "") for name in ("href", "hx-get") if name in attributes and tag != "link"]
        if tag == "form":
            self.action = None if attributes.get("method", "get") != "get" else attributes.get("action", "")
        elif tag == "select":
            self.select_name = attributes.get("name", "")
        elif self.action is not None and tag == "option" and attributes.get("value"):
            self.options[self.select_name] += 1
            choice = attributes["value"] if self.options[self.select_name] <= _MAX_OPTION_KINDS else ""
            self.links.append((f"{self.action}?{urlencode({self.select_name: attributes['value']})}", choice))
        elif self.action is not None and tag == "input" and attributes.get("type") in ("search", "text"):
            self.links.append((f"{self.action}?{urlencode({attributes.get('name', ''): self.search_text})}", ""))

    def handle_endtag(self, tag: str) -> None:
        if tag == "form":
            self.action = None


def get_page_kind(url: str, choice: str = "") -> str:
    parts = urlsplit(url)
    names = "&".join(sorted({name for name, _ in parse_qsl(parts.query)}))
    return resolve(parts.path).route + (f"?{names}" if names else "") + (f"={choice}" if choice else "")


def crawl_pages(
    client: Client, start_urls: list[str], *, max_per_kind: int = 1, search_text: str = "renew"
) -> Iterator[PageVisit]:
    """Visits `start_urls`, and up to `max_per_kind` URLs of each kind that they link to under `start_urls[0]`."""
    queue = deque((get_page_kind(url), url) for url in start_urls)
    seen_urls, counts = set(start_urls), Counter(kind for kind, _ in queue)
    while queue:
        kind, url = queue.popleft()
        response = client.get(url)
        yield PageVisit(kind, url, response)
        # Filter combinations are unbounded, so links on a filtered page are not followed.
        if "=" in kind or "&" in kind:
            continue
        links = _LinkParser(response.text, search_text).links if "html" in response.get("Content-Type", "") else []
        for link, choice in [*links, (response.get("Location", ""), "")]:
            target = urldefrag(urljoin(url, link)).url
            if target in seen_urls or not target.startswith(start_urls[0]):
                continue
            kind = get_page_kind(target, choice)
            if counts[kind] < max_per_kind:
                seen_urls.add(target)
                counts[kind] += 1
                queue.append((kind, target))

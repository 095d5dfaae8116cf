"""Keeps the part of a page's URL that is the same for every task."""

from collections.abc import Collection, Sequence
from itertools import groupby
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from memory.distil.browser.browser_actions import BrowserAction
from memory.distil.code.literal_templates import LiteralTemplater
from memory.distil.code.routes import classify_segments
from memory.distil.origins import ValueTrace
from memory.distil.output_masking import MASK
from memory.distil.procedure_builder import ProcedureBuilder
from memory.procedure import format_placeholder
from trajectories.analysis.language.words import get_lemma, split_identifier

_MAX_URL_LENGTH = 500
_MAX_QUERY_KEYS = 4


class UrlTemplater:
    def __init__(self, builder: ProcedureBuilder, actions: Sequence[BrowserAction]) -> None:
        self._builder, self._literals = builder, LiteralTemplater(builder)
        controls = [action.control for action in actions if action.control]
        self._fixed_lemmas = _collect_lemmas([control.label for control in controls if control.fixed])
        self._data_lemmas = _collect_lemmas(
            [builder.run.task, *(control.label for control in controls if not control.fixed)]
        )

    def describe_path(self, url: str) -> str:
        """Return the path of `url` with `MASK` for its data, or "" if it does not end with a part of the route."""
        groups = self._group_segments(url)
        if not groups or not groups[-1][0]:
            return ""
        return "/" + "/".join(self._literals.allow_text(text) if is_route else MASK for is_route, text in groups)

    def template_url(self, url: str, action: BrowserAction) -> str:
        """Return the template of the `url` that `action` opens, or "" if it was copied or has no stable part."""
        parts = _split_url(url)
        if not parts or self._builder.tracer.trace_value(url, action.step_number).kind in ("task", "user", "step"):
            return ""
        query = [(key, value) for key, value in parse_qsl(parts.query) if self._is_query_key(key)][:_MAX_QUERY_KEYS]
        groups = self._group_segments(url)
        if not query and not any(is_route for is_route, _ in groups):
            return ""
        self._literals.step_number = action.step_number
        if query and url.partition("?")[0] == action.page_before.url.partition("?")[0]:
            address = self._add_slot("page_url", url.partition("?")[0], "the current page's URL without its query")
        else:
            site = self._add_slot("site_url", f"{parts.scheme}://{parts.netloc}", "the site's scheme and host")
            segments = (
                self._literals.allow_text(text) if is_route else self._literals.template_as_slot(text, "path")
                for is_route, text in groups
            )
            address = f"{site}/{'/'.join(segments)}"
        pairs = [
            f"{self._literals.allow_text(key)}={self._literals.template_as_slot(value, key)}" for key, value in query
        ]
        if len(query) < len(parse_qsl(parts.query)):
            pairs.append(self._add_slot("other_parameters", parts.query, "any other query parameters that it needs"))
        return f"{address}?{'&'.join(pairs)}" if pairs else address

    def _add_slot(self, name: str, text: str, hint: str) -> str:
        # Without source values, no URL of a task is bound in its place.
        slot = self._builder.get_or_create_slot(name, [text], ValueTrace("agent"), hint=hint)
        slot.source_values = []
        return format_placeholder(slot.name)

    def _is_query_key(self, key: str) -> bool:
        return self._builder.provenance.is_environment_text(key)

    def _group_segments(self, url: str) -> list[tuple[bool, str]]:
        """Return (is route, text) for each sequence of route segments and each sequence of data segments."""
        parts = _split_url(url)
        segments = [unquote(segment) for segment in parts.path.split("/") if segment] if parts else []
        flags = [
            not split_identifier(segment) or (is_route and self._is_stable(segment))
            for segment, is_route in zip(segments, classify_segments(segments, self._literals), strict=True)
        ]
        return [
            (is_route, "/".join(segment for _, segment in group))
            for is_route, group in groupby(zip(flags, segments, strict=True), lambda pair: pair[0])
        ]

    def _is_stable(self, segment: str) -> bool:
        """On a site, a forum or a category has a path like a route's, so each word needs evidence of its own."""
        return all(
            get_lemma(word) in self._fixed_lemmas
            or (self._builder.provenance.is_environment_word(word) and get_lemma(word) not in self._data_lemmas)
            for word in split_identifier(segment)
        )


def _collect_lemmas(texts: Collection[str]) -> set[str]:
    return {get_lemma(word) for text in texts for word in split_identifier(text)}


def _split_url(url: str) -> SplitResult | None:
    try:
        return urlsplit(url) if url.startswith(("http://", "https://")) and len(url) <= _MAX_URL_LENGTH else None
    except ValueError:
        return None

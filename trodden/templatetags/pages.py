"""Template tags and filters."""

import re
from datetime import datetime

from django import template
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.timesince import timesince

from trodden.pages.notes import build_note_lines

register = template.Library()
_PLACEHOLDER = re.compile(r"(\{\{\w+\}\})")


@register.filter(name="slots")
def highlight_slots(text: str) -> SafeString:
    """Escape `text` and wrap each {{placeholder}} in a <var> element."""
    segments = [*_PLACEHOLDER.split(str(text)), ""]
    return format_html_join("", "{}{}", zip(segments[::2], map(_render_slot, segments[1::2]), strict=True))


def _render_slot(placeholder: str) -> str:
    return placeholder and format_html('<var data-slot="{}">{}</var>', placeholder[2:-2], placeholder)


@register.filter(name="ago")
def format_relative_time(timestamp: datetime | None) -> str:
    if not timestamp:
        return "never"
    label = "just now" if (timezone.now() - timestamp).total_seconds() < 60 else f"{timesince(timestamp, depth=1)} ago"
    return format_html(
        '<time datetime="{}" title="{}">{}</time>', timestamp.isoformat(), f"{timestamp:%F %T} UTC", label
    )


@register.filter(name="percent")
def format_percent(ratio: float) -> str:
    return f"{ratio:.0%}"


@register.filter(name="thousands")
def format_thousands(number: int) -> str:
    return f"{number:,}"


@register.filter(name="badge")
def render_badge(state: str) -> SafeString:
    """Render a status, state or reason as a badge, which the stylesheet colours."""
    return format_html('<span class="badge" data-state="{}">{}</span>', state, str(state).replace("_", " "))


register.filter(build_note_lines)


@register.simple_tag
def pop_undo_offer(request: HttpRequest) -> object:
    """Remove and return the offer that `undo_offers.offer_undo` stored in the session."""
    return request.session.pop("undo", None)

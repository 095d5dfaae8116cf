"""The built-in formats and those that other packages register under the `trodden.formats` entry point."""

from functools import cache
from importlib.metadata import entry_points

from trajectories.formats import (
    agentdojo,
    atif,
    claude_code,
    codex,
    envelope,
    exchanges,
    inspect_ai,
    message_list,
    mini_swe_agent,
    native,
    swe_agent,
    tau_bench,
)
from trajectories.formats.base import Format
from trajectories.formats.spans import langfuse, langsmith, otel
from trajectories.formats.values import Json

_BUILT_IN_FORMATS: list[Format] = [
    envelope.FORMAT,
    message_list.FORMAT,
    exchanges.FORMAT,
    claude_code.FORMAT,
    codex.FORMAT,
    swe_agent.FORMAT,
    mini_swe_agent.FORMAT,
    atif.FORMAT,
    otel.FORMAT,
    langfuse.FORMAT,
    langsmith.FORMAT,
    inspect_ai.FORMAT,
    tau_bench.FORMAT,
    tau_bench.TAU2_FORMAT,
    agentdojo.FORMAT,
    native.FORMAT,
]


@cache
def load_formats() -> list[Format]:
    return _BUILT_IN_FORMATS + [entry.load() for entry in entry_points(group="trodden.formats")]


def detect_format(record: Json) -> Format | None:
    best_fit, best_format = max(
        ((format.fit(record), format) for format in load_formats()), key=lambda scored: scored[0]
    )
    return best_format if best_fit > 0 else None

"""Fills a step's arguments, expanding a list template to one entry per bound item."""

from typing import Any

from memory.procedure import PLACEHOLDER
from reuse.notes.plan import substitute_placeholders
from trajectories.analysis.json_values import iter_leaves


def fill_arguments(template: Any, values: dict[str, Any], language: str) -> Any:
    if isinstance(template, dict):
        return {key: fill_arguments(item, values, language) for key, item in template.items()}
    if not isinstance(template, list) or len(template) != 1:
        return substitute_placeholders(template, values, language)
    list_values = {
        name: values[name]
        for name in _find_placeholders_outside_lists(template[0])
        if isinstance(values.get(name), list)
    }
    entries = [
        {name: items[index % len(items)] for name, items in list_values.items()}
        for index in range(max(map(len, list_values.values()), default=1))
    ]
    return [fill_arguments(template[0], values | entry, language) for entry in entries]


def _find_placeholders_outside_lists(template: Any) -> list[str]:
    strings = (leaf for leaf in iter_leaves(template, skip_lists=True) if isinstance(leaf, str))
    return [name for text in strings for name in PLACEHOLDER.findall(text)]

"""Traverses the leaves of JSON-like values: everything that is not a dict, a list or a tuple."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

type Transform = Callable[[Any], Any]


def iter_leaves(
    value: Any, *, include_key: Callable[[str], bool] | None = None, skip_lists: bool = False
) -> Iterator[Any]:
    """Yields the leaves other than None, depth first.

    The keys that `include_key` accepts are yielded before their dict's values. `skip_lists` omits lists' contents.
    """
    stack = [iter((value,))]
    while stack:
        for item in stack[-1]:
            if isinstance(item, dict):
                if include_key:
                    yield from filter(include_key, item)
                stack.append(iter(item.values()))
                break
            if isinstance(item, list | tuple):
                if not skip_lists:
                    stack.append(iter(item))
                    break
            elif item is not None:
                yield item
        else:
            stack.pop()


def iter_leaf_strings(value: Any) -> Iterator[str]:
    """Yields the leaves as strings. 2.0 gives "2", since JSON does not distinguish the two."""
    for leaf in iter_leaves(value):
        yield str(int(leaf) if isinstance(leaf, float) and leaf.is_integer() else leaf)


def map_leaves(
    value: Any, transform: Transform, *, map_keys: bool = False, overrides: Mapping[str, Transform] | None = None
) -> Any:
    """Returns a copy with `transform` applied to each leaf, None included, and with `map_keys` to each key.

    The whole value of a key in `overrides`, at any depth, is passed to that key's function instead.
    """
    by_key = overrides or {}

    def visit(item: Any) -> Any:
        if isinstance(item, dict):
            return {transform(key) if map_keys else key: by_key.get(key, visit)(child) for key, child in item.items()}
        if isinstance(item, list):
            return [visit(child) for child in item]
        return tuple(map(visit, item)) if isinstance(item, tuple) else transform(item)

    return visit(value)


def map_strings(
    value: Any, transform: Callable[[str], Any], *, overrides: Mapping[str, Transform] | None = None
) -> Any:
    """`map_leaves` for string leaves only."""
    return map_leaves(value, lambda leaf: transform(leaf) if isinstance(leaf, str) else leaf, overrides=overrides)

"""Serializes runs and spans as Zstandard-compressed JSON, which unlike jsonb can contain NUL."""

import math
from compression import zstd
from typing import cast

import msgspec

from trajectories.analysis.json_values import map_leaves


def pack_payload(value: object) -> bytes:
    return zstd.compress(msgspec.json.encode(value), level=1)


def get_unpacked_size(payload: bytes | memoryview) -> int:
    # `pack_payload` writes one frame, whose header always contains the size.
    return zstd.get_frame_info(payload).decompressed_size or 0


def unpack_payload[T](payload: bytes | memoryview, value_type: type[T]) -> T:
    return msgspec.json.decode(zstd.decompress(payload), type=value_type)


def sanitize_for_storage[T](value: T) -> T:
    """Returns a copy of `value` without NUL or non-finite floats, which text and jsonb columns reject."""
    return cast(T, map_leaves(value, _sanitize_leaf, map_keys=True))


def _sanitize_leaf(leaf: object) -> object:
    if isinstance(leaf, str):
        return leaf.replace("\0", "\ufffd")
    return str(leaf) if isinstance(leaf, float) and not math.isfinite(leaf) else leaf

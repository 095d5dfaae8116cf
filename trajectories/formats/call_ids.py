"""Distinguishes a provider's random call ids from counters and names, which repeat across turns and conversations."""

import re
from collections import Counter, defaultdict, deque

from trajectories.formats.events import ToolCallEvent
from trajectories.formats.values import compute_digest

_TOKEN = re.compile(r"[A-Za-z0-9]{6,}")
_WORDS_AND_COUNTER = re.compile(r"(?:[A-Z]?[a-z]{3,}+){0,4}0*+\d{0,4}")


def is_random_id(call_id: str, tool: str = "") -> bool:
    """False for ids such as `call_7` and `functions.get_order:0`."""
    tokens = _TOKEN.findall(call_id.replace(tool, " ") if len(tool) > 2 else call_id)
    return any(not _WORDS_AND_COUNTER.fullmatch(token) for token in tokens)


class CallIdResolver:
    """Gives each call of a log its own id, and resolves later references to the id in the log."""

    def __init__(self) -> None:
        self._occurrence_counts: Counter[str] = Counter()
        self._pending_ids: defaultdict[str, deque[str]] = defaultdict(deque)
        self._latest_ids: dict[str, str] = {}
        # The ids of the parallel calls made since the last result or request.
        self._batch_ids: set[str] = set()

    def end_batch(self) -> None:
        self._batch_ids.clear()

    def add_call(self, call: ToolCallEvent) -> str:
        """Return an id that is equal for the same call in a copy of the log."""
        if not call.id:
            return ""
        digest = compute_digest(call.id, call.tool, call.args)
        self._occurrence_counts[digest] += 1
        self._latest_ids[call.id] = unique_id = f"{digest} {self._occurrence_counts[digest]}"
        if call.id not in self._batch_ids:  # An earlier call with this id will get no result now.
            self._batch_ids.add(call.id)
            self._pending_ids[call.id].clear()
        self._pending_ids[call.id].append(unique_id)
        return unique_id

    def resolve_id(self, call_id: str, *, is_result: bool = False) -> str:
        """Return the id of the oldest call with `call_id` that has no result, or else of the latest."""
        if is_result:
            self.end_batch()
        if pending_ids := self._pending_ids.get(call_id):
            return pending_ids.popleft() if is_result else pending_ids[0]
        return self._latest_ids.get(call_id, call_id)

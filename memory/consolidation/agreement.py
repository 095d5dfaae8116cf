"""What the agreement of several runs proves.

Independent runs show that text of the environment is constant. Runs without a subject may be one customer's, so only
runs of different subjects show that any other text is not a person's detail.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

from memory.distil.value_collection import SUBJECT_KEY_PREFIX


def has_independent_pair(correlation_keys: Iterable[Sequence[str]]) -> bool:
    """Whether two of the runs, each given by its correlation keys, share no task, subject or identifier."""
    return any(set(first).isdisjoint(second) for first, second in combinations(correlation_keys, 2))


def has_distinct_subjects(correlation_keys: Iterable[Sequence[str]]) -> bool:
    """Whether two independent runs both name a subject."""
    return has_independent_pair(_iter_runs_with_subject(correlation_keys))


def _iter_runs_with_subject(correlation_keys: Iterable[Sequence[str]]) -> Iterator[Sequence[str]]:
    return (keys for keys in correlation_keys if any(key.startswith(SUBJECT_KEY_PREFIX) for key in keys))

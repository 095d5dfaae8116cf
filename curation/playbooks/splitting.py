"""Splits runs by task, so that no task is used for both training and evaluation."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from curation.playbooks.run_summary import RunSummary
from reuse.feedback.task_hash import hash_task

MAX_TASKS = 600


class TaskCase(Struct):
    """One task and its runs. A curator's regression case may have none."""

    task: str
    runs: list[RunSummary]


class SplitSizes(NamedTuple):
    training: int = 0
    validation: int = 0
    test: int = 0


# With fewer than six tasks, even a gain on all of them is not significant.
MIN_SPLIT_SIZES = SplitSizes(training=10, validation=6, test=6)


class TaskSplit(Struct):
    training: list[TaskCase]
    validation: list[TaskCase]
    test: list[TaskCase]
    regression: list[TaskCase]

    @property
    def sizes(self) -> SplitSizes:
        return SplitSizes(len(self.training), len(self.validation), len(self.test))

    @property
    def has_enough_tasks(self) -> bool:
        return all(size >= min_size for size, min_size in zip(self.sizes, MIN_SPLIT_SIZES, strict=True))


def split_by_task(
    runs: Iterable[RunSummary], regression_tasks: Iterable[str] = (), max_tasks: int = MAX_TASKS
) -> TaskSplit:
    """Splits 50% / 25% / 25% by the hash of the task text, so a task stays in its split as the bank grows."""
    runs_by_hash: dict[int, list[RunSummary]] = defaultdict(list)
    for run in runs:
        runs_by_hash[hash_task(run.task)].append(run)
    # Every edit is scored on the regression tasks, so they are excluded from the other splits.
    regression_tasks_by_hash = {hash_task(task): task for task in regression_tasks}
    regression_cases = [
        TaskCase(task, runs_by_hash.pop(task_hash, [])) for task_hash, task in regression_tasks_by_hash.items()
    ]
    training: list[TaskCase] = []
    buckets: list[list[TaskCase]] = [training, training, [], []]
    for task_hash in sorted(runs_by_hash)[:max_tasks]:
        buckets[task_hash % len(buckets)].append(TaskCase(runs_by_hash[task_hash][0].task, runs_by_hash[task_hash]))
    return TaskSplit(training, buckets[2], buckets[3], regression_cases)


def flatten_runs(cases: Sequence[TaskCase]) -> list[RunSummary]:
    return [run for case in cases for run in case.runs]

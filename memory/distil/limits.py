"""The limits of the compiler. A run that exceeds one gives no procedure, since a partial one could be harmful."""

MAX_STEPS = 100
# In characters of substring search, which is the unit that all other work is converted to. It is a few seconds.
_MAX_WORK = 6_000_000_000
_CHARACTERS_PER_OPERATION = 500


class ProcedureLimitError(Exception):
    """The message is a clause about the run, such as "it has more than 100 steps". It holds no text of the run."""


def enforce_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise ProcedureLimitError(f"it has more than {limit:,} {unit}")


def enforce_step_limit(step_count: int) -> None:
    enforce_limit(step_count, MAX_STEPS, "steps, counting each loop once")


class WorkBudget:
    """Bounds the work that is a product of two sizes, such as values times results. Unlike a timeout, it is
    deterministic."""

    def __init__(self) -> None:
        self._remaining = _MAX_WORK

    def spend(self, *, characters: int = 0, operations: int = 0) -> None:
        self._remaining -= characters + operations * _CHARACTERS_PER_OPERATION
        if self._remaining < 0:
            raise ProcedureLimitError("it has too many values to trace through results of this size")

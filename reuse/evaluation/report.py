"""The schema of an evaluation report."""

from msgspec import Struct, field

# With fewer cases, a single case changes a proportion by more than ten percentage points.
MIN_CASES = 10


class Proportion(Struct):
    count: int = 0
    of: int = 0

    def add_case(self, is_positive: bool) -> None:
        if is_positive:
            self.count += 1
        self.of += 1


class MethodMetrics(Struct):
    """One method's metrics, defined in docs/evaluate.md."""

    right_procedure: Proportion = field(default_factory=Proportion)
    wrong_procedure: Proportion = field(default_factory=Proportion)
    declined: Proportion = field(default_factory=Proportion)
    rebound: Proportion = field(default_factory=Proportion)
    misbound: Proportion = field(default_factory=Proportion)
    leaked: Proportion = field(default_factory=Proportion)
    median_tokens: int | None = None


class RegressionCase(Struct, frozen=True):
    """A memory that must not be served for a task."""

    task: str
    scope: str
    memory: str


class EvaluationReport(Struct, kw_only=True):
    bank: str
    verified_runs: int
    sampled_runs: int
    tasks: int
    enough_data: bool
    # Keyed by "trodden", "whole_trajectory" and "summary". Empty unless `enough_data`.
    methods: dict[str, MethodMetrics]
    regression_cases: int
    regressions: list[RegressionCase]

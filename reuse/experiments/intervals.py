"""Confidence intervals for the difference between two randomized arms. No Django dependency."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

from msgspec import Struct


class IntervalEstimate(Struct, frozen=True):
    value: float
    low: float
    high: float

    def scale_by(self, factor: float) -> IntervalEstimate:
        return IntervalEstimate(self.value * factor, self.low * factor, self.high * factor)

    def shift_by(self, amount: float) -> IntervalEstimate:
        return IntervalEstimate(self.value + amount, self.low + amount, self.high + amount)


class SampleStats(NamedTuple):
    size: int
    mean: float
    # The variance of the mean.
    variance: float


def estimate_proportion(successes: int, failures: int) -> SampleStats:
    size = successes + failures
    # Agresti-Caffo adjustment: adding one success and one failure avoids zero variance at 0% and 100%.
    adjusted_rate = (successes + 1) / (size + 2)
    return SampleStats(size, successes / max(size, 1), adjusted_rate * (1 - adjusted_rate) / max(size, 1))


def estimate_mean(size: int, total: float, sum_of_squares: float) -> SampleStats:
    if size < 2:
        return SampleStats(0, 0, 0)
    return SampleStats(size, total / size, max(sum_of_squares - total**2 / size, 0) / (size - 1) / size)


def estimate_difference(
    strata: Sequence[tuple[SampleStats, SampleStats]], confidence: float = 0.95
) -> IntervalEstimate | None:
    """Estimate the first arm's mean minus the second's, within `strata`. Return None if no stratum has both arms."""
    paired = [(first, second) for first, second in strata if first.size and second.size]
    if not paired:
        return None
    sizes = [first.size * second.size / (first.size + second.size) for first, second in paired]
    weighted = [(size / sum(sizes), *pair) for size, pair in zip(sizes, paired, strict=True)]
    value = sum(weight * (first.mean - second.mean) for weight, first, second in weighted)
    variance = sum(weight**2 * (first.variance + second.variance) for weight, first, second in weighted)
    margin = NormalDist().inv_cdf((1 + confidence) / 2) * math.sqrt(variance)
    return IntervalEstimate(value, value - margin, value + margin)

"""Estimates a memory's success rate from its attested outcomes. No Django dependency."""

import math
from typing import NamedTuple

# A memory is derived from a successful run, so the prior favors success.
_PRIOR = (2, 1)
PROBATION_OUTCOME_COUNT = 3
# Small, so that a frequently used memory wins only near ties.
MAX_RANKING_BOOST = 0.5
_MIN_RANKING_BOOST = -2.0
_Z95 = 1.96


class Posterior(NamedTuple):
    """A Beta distribution over the success rate."""

    successes: int = 0
    failures: int = 0

    @property
    def _beta_parameters(self) -> tuple[int, int]:
        return _PRIOR[0] + self.successes, _PRIOR[1] + self.failures

    @property
    def probation(self) -> bool:
        return self.successes + self.failures < PROBATION_OUTCOME_COUNT

    @property
    def mean(self) -> float:
        return self._beta_parameters[0] / sum(self._beta_parameters)

    @property
    def success_rate(self) -> float | None:
        return None if self.probation else round(self.mean, 3)

    def _compute_log_odds(self, deviations: float) -> float:
        alpha, beta = self._beta_parameters
        return math.log(alpha / beta) + deviations * math.sqrt(1 / alpha + 1 / beta)

    @property
    def interval(self) -> tuple[float, float]:
        """The approximate 95% credible interval, from a normal approximation of the log-odds."""
        low, high = (1 / (1 + math.exp(-self._compute_log_odds(z))) for z in (-_Z95, _Z95))
        return low, high

    @property
    def ranking_boost(self) -> float:
        """Based on an upper confidence bound, so one early failure does not exclude a memory. 0 without outcomes."""
        advantage = (self._compute_log_odds(1) - Posterior()._compute_log_odds(1)) / 2
        return MAX_RANKING_BOOST * math.tanh(advantage) if advantage > 0 else max(advantage, _MIN_RANKING_BOOST)

    def compute_failure_probability(self, failure_count: int) -> float:
        """Return the probability that the next `failure_count` outcomes are all failures."""
        alpha, beta = self._beta_parameters
        return math.prod((beta + index) / (alpha + beta + index) for index in range(failure_count))

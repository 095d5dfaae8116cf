"""Estimates the effect of notes by comparing served recalls with the randomized control group."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import Struct

from banks.models import Bank
from reuse.experiments.intervals import (
    IntervalEstimate,
    SampleStats,
    estimate_difference,
    estimate_mean,
    estimate_proportion,
)
from reuse.models import CONTROL, SERVED, SHADOW, Total
from reuse.queries import count_suppressed_violations, get_current_totals

MIN_OUTCOMES = 30
_INSUFFICIENT_DATA = "not enough data"
_SUMMED_FIELDS = (
    "recalls",
    "note_tokens",
    "successes",
    "failures",
    "runs",
    "steps",
    "steps_squared",
    "tokens",
    "tokens_squared",
)

ArmTotals = Counter[str]


class ArmSummary(Struct):
    recalls: int
    # Counts only attested outcomes.
    outcomes: int
    success: float | None


class TreatmentEffect(Struct, kw_only=True):
    """Estimates have 95% confidence intervals, and are None while there is insufficient data."""

    # "helps", "hurts", "no clear difference" or "not enough data".
    verdict: str
    detail: str
    with_note: ArmSummary
    without_note: ArmSummary
    # The difference in success rate, from -1 to 1.
    gain: IntervalEstimate | None = None
    gain_per_thousand_tokens: IntervalEstimate | None = None
    note_tokens: float | None = None
    # Per run. `tokens_saved` is net of `note_tokens`.
    steps_saved: IntervalEstimate | None = None
    tokens_saved: IntervalEstimate | None = None
    shadow_notes: int = 0
    silent_objections: dict[str, int] = {}


def get_treatment_effect(*, bank: Bank, days: int | None = None) -> TreatmentEffect:
    rows = get_current_totals(bank=bank, days=days)
    result = compare_arms(rows)
    result.shadow_notes = sum(row.recalls for row in rows if row.reason == SHADOW)
    result.silent_objections = count_suppressed_violations(bank=bank)
    return result


def compare_arms(rows: Sequence[Total]) -> TreatmentEffect:
    """Stratify by control share, since changing the share while task difficulty drifts would bias the estimate."""
    by_share: dict[float, tuple[ArmTotals, ArmTotals]] = defaultdict(lambda: (Counter(), Counter()))
    for row in rows:
        if row.control_share and row.reason in (SERVED, CONTROL):
            served, control = by_share[row.control_share]
            totals = control if row.reason == CONTROL else served
            totals.update({name: getattr(row, name) for name in _SUMMED_FIELDS})
    strata = list(by_share.values())
    served, control = (sum((pair[arm] for pair in strata), Counter[str]()) for arm in (0, 1))
    gain = _estimate_if_sufficient(
        [
            (_estimate_success_rate(served_totals), _estimate_success_rate(control_totals))
            for served_totals, control_totals in strata
        ]
    )
    verdict, detail = _get_verdict(gain, served, control)
    result = TreatmentEffect(
        verdict=verdict, detail=detail, with_note=_summarize_arm(served), without_note=_summarize_arm(control)
    )
    if gain and verdict != _INSUFFICIENT_DATA:
        result.note_tokens = note_tokens = served["note_tokens"] / max(served["recalls"], 1)
        result.gain, result.gain_per_thousand_tokens = gain, gain.scale_by(1000 / max(note_tokens, 1))
        result.steps_saved, tokens_saved = _estimate_savings(strata, "steps"), _estimate_savings(strata, "tokens")
        result.tokens_saved = tokens_saved and tokens_saved.shift_by(-note_tokens)
    return result


def _estimate_success_rate(totals: ArmTotals) -> SampleStats:
    return estimate_proportion(totals["successes"], totals["failures"])


def _summarize_arm(totals: ArmTotals) -> ArmSummary:
    sample = _estimate_success_rate(totals)
    return ArmSummary(totals["recalls"], sample.size, sample.mean if sample.size else None)


def _estimate_if_sufficient(strata: list[tuple[SampleStats, SampleStats]]) -> IntervalEstimate | None:
    paired = [pair for pair in strata if all(sample.size for sample in pair)]
    is_sufficient = all(sum(pair[arm].size for pair in paired) >= MIN_OUTCOMES for arm in (0, 1))
    return estimate_difference(paired) if is_sufficient else None


def _estimate_savings(strata: list[tuple[ArmTotals, ArmTotals]], field_name: str) -> IntervalEstimate | None:
    def estimate_cost(totals: ArmTotals) -> SampleStats:
        return estimate_mean(totals["runs"], totals[field_name], totals[f"{field_name}_squared"])

    return _estimate_if_sufficient([(estimate_cost(control), estimate_cost(served)) for served, control in strata])


def _get_verdict(gain: IntervalEstimate | None, served: ArmTotals, control: ArmTotals) -> tuple[str, str]:
    if not served and not control:
        return _INSUFFICIENT_DATA, "No recall has been made with a control share set."
    if gain is None:
        return _INSUFFICIENT_DATA, f"Each side needs {MIN_OUTCOMES} attested outcomes under one control share."
    served_rate, control_rate = (
        estimate_proportion(
            _estimate_success_rate(totals).size, max(totals["recalls"] - _estimate_success_rate(totals).size, 0)
        )
        for totals in (served, control)
    )
    reporting_gap = estimate_difference([(served_rate, control_rate)], confidence=0.999)
    if reporting_gap and (reporting_gap.low > 0 or reporting_gap.high < 0):
        return _INSUFFICIENT_DATA, "One side reports its outcomes far more often, so the two cannot be compared."
    if gain.low > 0 or gain.high < 0:
        return "helps" if gain.low > 0 else "hurts", "The interval does not include zero."
    return "no clear difference", "The interval includes zero."

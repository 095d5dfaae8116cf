"""The dashboard of a bank."""

from datetime import UTC, datetime, time

from django.http import HttpResponse
from django.shortcuts import render
from django.urls import path

from curation.reports import backlog_stats
from reuse import queries
from reuse.experiments import treatment_effect
from reuse.feedback import coverage_gaps
from trodden.pages import charts
from trodden.pages.base import VIEWER, PageRequest, require_bank_role
from trodden.pages.paging import get_positive_int

_PERIODS = (7, 30, 90)
_DEFAULT_PERIOD = 30
_MAX_LISTED_GAPS = 8
_RECALL_LABELS = {"served": "Served", "declined": "Declined", "withheld": "Withheld in a trial"}
_OUTCOME_LABELS = {
    "successes": "Succeeded",
    "failures": "Failed",
    "claimed_successes": "Claimed success",
    "claimed_failures": "Claimed failure",
}


@require_bank_role(get=VIEWER)
def show_overview(request: PageRequest) -> HttpResponse:
    bank, period = request.bank, get_positive_int(request, "days", _DEFAULT_PERIOD)
    period = period if period in _PERIODS else _DEFAULT_PERIOD
    days = queries.get_daily_stats(bank=bank, days=period)
    recalls, outcomes = charts.build_bar_chart(days, _RECALL_LABELS), charts.build_bar_chart(days, _OUTCOME_LABELS)
    successes, failures = (series.total for series in outcomes.series[:2])
    effect = treatment_effect.compare_arms(queries.get_current_totals(bank=bank, days=period))
    recent_recalls = coverage_gaps.list_recent_recalls(bank=bank, since=datetime.combine(days[0].day, time(), UTC))
    context = {
        "periods": _PERIODS,
        "period": period,
        "has_runs": bank.trajectories.exists(),
        "recalls": recalls,
        "served_share": recalls.series[0].total / max(recalls.total, 1),
        "outcomes": outcomes,
        "attested": successes + failures,
        "success_share": successes / max(successes + failures, 1),
        "effect": effect,
        "points": effect.gain and effect.gain.scale_by(100),
        "interval": effect.gain and charts.build_interval_chart(effect.gain),
        "queues": backlog_stats.get_queue_stats(bank=bank),
        "max_count": backlog_stats.MAX_COUNT,
        "reviewed": backlog_stats.compute_review_coverage(bank=bank, recalls=recent_recalls),
        "gaps": coverage_gaps.find_gaps(recent_recalls)[:_MAX_LISTED_GAPS],
        "max_grouped_recalls": coverage_gaps.MAX_GROUPED_RECALLS,
    }
    return render(request, "overview/overview.html", context)


urlpatterns = [path("", show_overview, name="overview")]

"""Prometheus metrics and the request log. Labels contain no client-controlled values."""

import hmac
import logging
import time
from collections.abc import Callable, Iterator
from functools import cache
from http import HTTPMethod

from django.conf import settings
from django.db import Error, connection
from django.http import HttpRequest, HttpResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from trajectories.models import Assessment, Trace, Trajectory
from trajectories.work_queue import compute_queue_lag
from trodden.api.errors import ApiError

logger = logging.getLogger("trodden.requests")

type Handler = Callable[[HttpRequest], HttpResponse]

_METHODS = frozenset(HTTPMethod)
_LATENCY_BUCKETS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_process_registry = CollectorRegistry()
_REQUESTS = Counter("trodden_requests", "Requests answered.", ["route", "method", "status"], registry=_process_registry)
_REQUEST_SECONDS = Histogram(
    "trodden_request_seconds", "Time to answer.", ["route"], buckets=_LATENCY_BUCKETS, registry=_process_registry
)
RECALLS = Counter("trodden_recalls", "Recalls through the API, by reason.", ["reason"], registry=_process_registry)


def record_request_metrics(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponse:
        start_time = time.perf_counter()
        response = get_response(request)
        seconds = time.perf_counter() - start_time
        route = f"/{request.resolver_match.route}" if request.resolver_match else "other"
        method = request.method if request.method in _METHODS else "other"
        counter, histogram = _get_series(route, method, response.status_code)
        counter.inc()
        histogram.observe(seconds)
        if logger.isEnabledFor(logging.INFO):
            fields = {"method": method, "route": route, "status": response.status_code, "ms": round(seconds * 1000, 1)}
            logger.info("Answered.", extra={"fields": fields | request.META.get("trodden.caller", {})})
        return response

    return middleware


@cache
def _get_series(route: str, method: str, status: int) -> tuple[Counter, Histogram]:
    return _REQUESTS.labels(route, method, status), _REQUEST_SECONDS.labels(route)


class _DatabaseCollector(Collector):
    """Queries the database on each scrape. The gauges are installation-wide, so every web server reports the same."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            gauges = list(self._iter_gauges())
        except Error:
            gauges = []
        yield GaugeMetricFamily("trodden_database_up", "1 when the database answers.", value=bool(gauges))
        yield from gauges

    def _iter_gauges(self) -> Iterator[GaugeMetricFamily]:
        queued_count = sum(model.objects.filter(due_at__isnull=False).count() for model in (Trajectory, Trace))
        lag = max(compute_queue_lag(Trajectory.objects.all()), compute_queue_lag(Trace.objects.all()))
        yield GaugeMetricFamily("trodden_queue_waiting", "Runs and traces that wait for a worker.", value=queued_count)
        yield GaugeMetricFamily(
            "trodden_queue_lag_seconds", "How long the first of them has been due.", value=lag.total_seconds()
        )
        review_count = Assessment.objects.filter(priority__isnull=False).count()
        yield GaugeMetricFamily("trodden_review_waiting", "Runs that wait for a curator.", value=review_count)
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_database_size(current_database())")
            yield GaugeMetricFamily("trodden_database_bytes", "The database's size.", value=cursor.fetchall()[0][0])


def export_metrics(request: HttpRequest) -> HttpResponse:
    if not settings.METRICS_TOKEN:
        return ApiError(404, "Metrics are disabled. Set TRODDEN_METRICS_TOKEN to enable them.").to_response()
    authorization = request.META.get("HTTP_AUTHORIZATION", "").encode(errors="replace")
    if not hmac.compare_digest(authorization, f"Bearer {settings.METRICS_TOKEN}".encode()):
        return ApiError(401, "Send the header `Authorization: Bearer TOKEN`, with TRODDEN_METRICS_TOKEN.").to_response()
    registry = CollectorRegistry()
    registry.register(_DatabaseCollector())
    registry.register(MultiProcessCollector(None) if settings.COUNTERS_DIR else _process_registry)
    return HttpResponse(generate_latest(registry), CONTENT_TYPE_PLAIN_0_0_4)

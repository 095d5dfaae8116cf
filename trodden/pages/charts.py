"""The geometry of the overview's charts. Widths are percentages, so a chart scales without scaling its text."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from reuse.experiments.intervals import IntervalEstimate
from reuse.queries import DailyStats

_HEIGHT = 140
_BAR_WIDTH_RATIO = 0.72


class ChartSeries(NamedTuple):
    # A field of DailyStats, also used as the CSS class.
    name: str
    label: str
    total: int


class BarSegment(NamedTuple):
    name: str
    y: str
    height: str


class ChartColumn(NamedTuple):
    day: str
    x: str
    values: list[str]
    title: str
    blocks: list[BarSegment]


class AxisTick(NamedTuple):
    position: str
    label: str


@dataclass(frozen=True)
class BarChart:
    series: list[ChartSeries]
    columns: list[ChartColumn]
    width: str
    levels: list[AxisTick]
    dates: list[AxisTick]

    @property
    def total(self) -> int:
        return sum(series.total for series in self.series)


@dataclass(frozen=True)
class IntervalChart:
    """An interval estimate on an axis centred on zero."""

    low: str
    value: str
    high: str
    ticks: list[AxisTick]


def build_bar_chart(days: Sequence[DailyStats], labels: dict[str, str]) -> BarChart:
    """Stack the DailyStats fields in `labels`. Series after the first two are omitted if their total is 0."""
    series = [ChartSeries(name, label, sum(getattr(day, name) for day in days)) for name, label in labels.items()]
    series = series[:2] + [entry for entry in series[2:] if entry.total]
    tick_interval = _round_up(max(sum(getattr(day, entry.name) for entry in series) for day in days) / 2)
    column_width = 100 / len(days)
    columns = [
        _build_column(day, series, (index + (1 - _BAR_WIDTH_RATIO) / 2) * column_width, _HEIGHT / 2 / tick_interval)
        for index, day in enumerate(days)
    ]
    levels = [
        AxisTick(str(_HEIGHT - level * _HEIGHT // 2), _abbreviate_number(level * tick_interval)) for level in range(3)
    ]
    dates = [
        AxisTick(f"{(index + 0.5) * column_width:.2f}%", columns[index].day)
        for index in (0, len(days) // 2, len(days) - 1)
    ]
    return BarChart(series, columns, f"{column_width * _BAR_WIDTH_RATIO:.2f}%", levels, dates)


def _build_column(day: DailyStats, series: list[ChartSeries], x: float, scale: float) -> ChartColumn:
    values: list[int] = [getattr(day, entry.name) for entry in series]
    segments, top = [], float(_HEIGHT)
    for entry, value in zip(series, values, strict=True):
        if value:
            top -= value * scale
            segments.append(BarSegment(entry.name, f"{top:.1f}", f"{value * scale:.1f}"))
    date_label = f"{day.day.day} {day.day:%b}"
    summary = ", ".join(f"{value:,} {entry.label.lower()}" for entry, value in zip(series, values, strict=True))
    return ChartColumn(
        date_label, f"{x:.2f}%", [f"{value:,}" for value in values], f"{date_label}: {summary}", segments
    )


def build_interval_chart(gain: IntervalEstimate) -> IntervalChart:
    """Plot `gain` in percentage points."""
    points = gain.scale_by(100)
    axis_limit = 2 * _round_up(max(abs(points.low), abs(points.high)) / 2)

    def format_position(value: float) -> str:
        return f"{50 + 50 * value / axis_limit:.1f}%"

    tick_values = range(-axis_limit, axis_limit + 1, axis_limit // 2)
    ticks = [
        AxisTick(format_position(tick_value), f"{tick_value:+}".replace("-", "−") if tick_value else "0")
        for tick_value in tick_values
    ]
    return IntervalChart(
        format_position(points.low), format_position(points.value), format_position(points.high), ticks
    )


def _round_up(value: float) -> int:
    round_numbers = (digits * 10**power // 10 for power in count() for digits in (10, 15, 20, 25, 30, 40, 50, 60, 80))
    return int(next(number for number in round_numbers if number >= value))


def _abbreviate_number(number: int) -> str:
    divisor, suffix = next((pair for pair in ((10**6, "M"), (10**3, "k")) if number >= pair[0]), (1, ""))
    return f"{number / divisor:g}{suffix}"

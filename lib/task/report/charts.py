"""Lays the runs' curves out as the coordinates of SVG charts."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...data.ragged import Array
from .stored_run import Series, StoredRun
from .tables import score_tags

# A chart is 360 by 210 units, which a phone shows at about their size. These are the edges of its plot.
LEFT, RIGHT, TOP, BOTTOM = 58, 342, 10, 172
_MAX_POINTS = 200
_MAX_MARKED_POINTS = 30  # A curve with more points than this is a plain line.
_TICK_INTERVALS = 4  # An axis has about this many.
_LEAST_RANGE = 1e-3  # Values that differ by less than this share of their size are drawn as equal.
_ZERO = 1e-12  # Smaller values are drawn as zero.
_CHARTED_SCORES = ("BLEU", "chrF", "loss")
_TRAINING_TITLES = {
    "Heads/open": "Open heads in the gated layers",
    "Train/loss": "Training loss",
    "Train/expected_score": "Expected score of the candidates",
    "Train/LearningRate": "Learning rate",
    "Time/tokens_per_second": "Target tokens a second",
}


class Tick(NamedTuple):
    """A labelled place along an axis."""

    position: float
    label: str


class Curve(NamedTuple):
    """One run's line in a chart."""

    run_index: int
    points: list[tuple[float, float]]
    is_marked: bool  # Whether each point gets a dot.


class Chart(NamedTuple):
    """One scalar of all runs, over their updates."""

    title: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    curves: list[Curve]


class _Axis(NamedTuple):
    """Maps the values from `low` to `high` onto the coordinates from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float

    def place(self, values: Array) -> list[float]:
        shares = (values - self.low) / (self.high - self.low)
        return np.round(self.start + shares * (self.end - self.start), 1).tolist()

    def ticks(self) -> list[Tick]:
        interval = _round_interval((self.high - self.low) / _TICK_INTERVALS)
        values = interval * np.arange(math.ceil(self.low / interval), math.floor(self.high / interval) + 1)
        return list(map(Tick, self.place(values), map(_label, values)))


def charts(runs: Sequence[StoredRun]) -> list[Chart]:
    """Returns a chart for each dev score and training scalar that any of the runs has."""
    fullest_first = sorted(runs, key=lambda run: -len(run.series))
    titles = {tag: tag for run in fullest_first for tag in score_tags(run) if _is_charted(tag, run)} | _TRAINING_TITLES
    by_title = {
        title: {index: run.series[tag] for index, run in enumerate(runs) if tag in run.series}
        for tag, title in titles.items()
    }
    return [lay_out(title, series_by_run) for title, series_by_run in by_title.items() if series_by_run]


def _is_charted(tag: str, run: StoredRun) -> bool:
    set_name, _, score = tag.partition("/")
    return tag == run.best.tag or (set_name.startswith("Dev") and score in _CHARTED_SCORES)


def lay_out(title: str, series_by_run: Mapping[int, Series]) -> Chart:
    """Returns the chart of one scalar's series, which are given by their runs' indices."""
    points = {index: _thinned(series) for index, series in series_by_run.items()}
    all_steps, all_values = np.concatenate(list(points.values()), axis=1)
    x_axis = _Axis(0, max(all_steps.max(), _TICK_INTERVALS), LEFT, RIGHT)
    y_axis = _Axis(*_with_margin(all_values.min(), all_values.max()), BOTTOM, TOP)
    curves = [
        Curve(index, list(zip(x_axis.place(steps), y_axis.place(values))), len(steps) <= _MAX_MARKED_POINTS)
        for index, (steps, values) in points.items()
    ]
    return Chart(title, x_axis.ticks(), y_axis.ticks(), curves)


def _thinned(series: Series) -> Array:
    """Returns the steps and the values as [2, points]. A long series becomes the means of equal stretches."""
    points = np.array([series.steps, series.values])
    stretches = np.array_split(points, min(len(series.steps), _MAX_POINTS), axis=1)
    return np.stack([stretch.mean(axis=1) for stretch in stretches], axis=1)


def _with_margin(low: float, high: float) -> tuple[float, float]:
    """Returns a range that is a twentieth wider at each end, and is never empty."""
    size = max(abs(low), abs(high))
    if size < _ZERO:
        return 0, 1
    margin = (high - low if high - low > _LEAST_RANGE * size else size) / 20
    return low - margin, high + margin


def _round_interval(interval: float) -> float:
    """Returns the number near `interval` that is 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(interval))
    return min((factor * power for factor in (1, 2, 5, 10)), key=lambda near: abs(math.log(near / interval)))


def _label(value: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"

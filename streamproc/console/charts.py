"""The small charts of the last hour, as SVG paths."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from streamproc.ops.rates import Point, Rates
from streamproc.ops.totals import entrances
from streamproc.topology.layout import Layout

_SIZE: Final = 100  # Both ways. The page stretches it.


class Chart(NamedTuple):
    line: str
    area: str
    latest: float
    peak: float
    peak_at: float
    seconds: float  # From the left edge to the right.


def history_of(rates: Rates, layout: Layout, node: str | None) -> list[Point]:
    """Of one node, or else of the topology, whose rate is that of its input."""
    history = rates.history([node] if node else [each.name for each in layout.nodes])
    if node:
        return history[node]
    inputs = entrances(layout)
    return [
        points[0]._replace(
            rate=sum(max(history[name][n].rate for name in names) for names in inputs),
            lag=sum(each.lag for each in points),
            failures=sum(each.failures for each in points),
        )
        for n, points in enumerate(zip(*history.values(), strict=True))
    ]


def chart(points: Sequence[Point], figure: str) -> Chart | None:
    """Of one of the points' fields. The line breaks where there was no reading."""
    if not points:
        return None
    highest = max(reversed(points), key=lambda each: getattr(each, figure))
    peak, start, seconds = getattr(highest, figure), points[0].start, points[-1].end - points[0].start
    runs: list[list[tuple[float, float]]] = []
    for before, point in zip([None, *points], points, strict=False):
        y = _SIZE * (1 - getattr(point, figure) / (peak or 1))
        if before is None or before.end < point.start:
            runs.append([(_SIZE * (point.start - start) / seconds, y)])
        runs[-1].append((_SIZE * (point.end - start) / seconds, y))
    lines = ["M" + " ".join(f"{x:.1f} {y:.0f}" for x, y in run) for run in runs]
    areas = [f"{line} V{_SIZE} H{run[0][0]:.1f}z" for line, run in zip(lines, runs, strict=True)]
    return Chart(" ".join(lines), " ".join(areas), getattr(points[-1], figure), peak, highest.end, seconds)

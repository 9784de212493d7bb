"""Where a diagram's boxes and arrows go, in columns from left to right. A long one is folded like text."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import mean
from typing import Final, NamedTuple

from streamproc.topology.diagram import TOPIC, Arrow, Box, Diagram

_NODE_WIDTH: Final = 176
_NODE_HEIGHT: Final = 84
_TOPIC_HEIGHT: Final = 32
_CHARACTER: Final = 7  # About how wide one is.
_ROW_GAP: Final = 22
_MARGIN: Final = 6
_WIDEST: Final = 1700  # Beyond this it is folded.
_LANE: Final = 6  # For each arrow that goes round to the next band.
_BAND_GAP: Final = 48
LONGEST_NAME: Final = 26
LONGEST_LABEL: Final = 14

# An arrow that passes a column takes a slot in it, so that it never runs through a box.
_Slot = Box | tuple[int, int]


class Placed(NamedTuple):
    box: Box
    x: float
    y: float
    width: float
    height: float


class Line(NamedTuple):
    arrow: Arrow
    path: str
    x: float  # Where its label ends.
    y: float
    tip: tuple[float, float]


class Chain(NamedTuple):
    head: Box
    boxes: Sequence[Placed]  # The head first.
    lines: Sequence[Line]  # Those between them.


class Picture(NamedTuple):
    width: float
    height: float
    boxes: Sequence[Placed]
    lines: Sequence[Line]
    chains: Sequence[Chain]


class _Column(NamedTuple):
    left: float
    right: float
    band: int


def draw(diagram: Diagram) -> Picture:
    column_of = _columns(diagram)
    columns: defaultdict[int, list[_Slot]] = defaultdict(list)
    for box, number in column_of.items():
        columns[number].append(box)
    routes: list[list[_Slot]] = []
    for index, arrow in enumerate(diagram.arrows):
        passed = [(index, number) for number in range(column_of[arrow.start] + 1, column_of[arrow.end])]
        for slot in passed:
            columns[slot[1]].append(slot)
        routes.append([arrow.start, *passed, arrow.end])
    ordered = [columns[number] for number in sorted(columns)]
    middles = _middles(ordered, routes)
    gaps = [_gap_before(column, diagram) for column in ordered]
    spans = {
        slot: span for column, span in zip(ordered, _fold(ordered, gaps), strict=True) for slot in column
    }
    steps = dict.fromkeys(step for route in routes for step in pairwise(route))
    # An arrow to the next band runs in a lane: down on the right, back between the bands, down on the left.
    turning: Counter[int] = Counter()
    lanes: dict[_Slot, int] = {}
    for before, after in steps:
        if spans[before].band != spans[after].band and before not in lanes:
            lanes[before] = turning[spans[before].band] * _LANE
            turning[spans[before].band] += 1
    bottoms = _stack_bands(spans, middles, turning, top=_MARGIN + 14 * bool(diagram.chains))
    side = max(lanes.values(), default=-14) + 14
    spans = {slot: _Column(left + side, right + side, band) for slot, (left, right, band) in spans.items()}
    edge = max((span.right for span in spans.values()), default=0)

    placed = {
        box: Placed(
            box,
            spans[box].left,
            middles[box] - _height(box) / 2,
            spans[box].right - spans[box].left,
            _height(box),
        )
        for box in diagram.boxes
    }
    lines = []
    for arrow, route in zip(diagram.arrows, routes, strict=True):
        path = f"M{spans[arrow.start].right:.0f} {middles[arrow.start]:.0f}"
        for before, after in pairwise(route):
            left, y = spans[before].right, middles[after]
            if (lane := lanes.get(before)) is None:
                path += f" H{left:.0f} C{left + 22:.0f} {middles[before]:.0f} {left + 12:.0f} {y:.0f}"
                path += f" {left + 36:.0f} {y:.0f}"
            else:
                between = bottoms[spans[before].band] + _BAND_GAP / 2 + lane
                path += f" H{edge + 14 + lane:.0f} V{between:.0f} H{_MARGIN + lane} V{y:.0f}"
            path += f" H{spans[after].left - 2:.0f}"
        tip = spans[arrow.end].left, middles[arrow.end]
        lines.append(Line(arrow, path, tip[0] - 10, tip[1] - 7, tip))
    chains = [
        Chain(
            head,
            [placed[box] for box in (head, *stages)],
            [each for each in lines if each.arrow.end in stages],
        )
        for head, stages in diagram.chains.items()
    ]
    width, height = edge + side + _MARGIN, max(bottoms, default=0) + _MARGIN
    return Picture(width, height, list(placed.values()), lines, chains)


def _gap_before(column: Sequence[_Slot], diagram: Diagram) -> float:
    labels = [len(each.label[:LONGEST_LABEL]) for each in diagram.arrows if each.end in column]
    return 44 + _CHARACTER * 0.8 * max(labels) if labels else 0


def _fold(columns: Sequence[Sequence[_Slot]], gaps: Sequence[float]) -> list[_Column]:
    """Into as many bands as make the whole about twice as wide as high."""
    widths = [max(map(_width, column)) for column in columns]
    total = sum(widths) + sum(gaps)
    area = sum((_NODE_WIDTH + 44) * (_BAND_GAP + sum(map(_height, column))) for column in columns)
    room = max(math.sqrt(3 * area), 0.8 * _WIDEST) if total > _WIDEST else math.inf
    found: list[_Column] = []
    x, band = float(_MARGIN), 0
    for width, gap in zip(widths, gaps, strict=True):
        if found and x + gap + width > room:
            x, band = _MARGIN, band + 1
        found.append(_Column(x + gap, x := x + gap + width, band))
    return found


def _stack_bands(
    spans: Mapping[_Slot, _Column], middles: dict[_Slot, float], lanes: Mapping[int, int], top: float
) -> list[float]:
    """Moves each band's `middles` to below the band before it, and returns where each band ends."""
    bottoms = []
    for band in sorted({span.band for span in spans.values()}):
        slots = [slot for slot, span in spans.items() if span.band == band]
        shift = top - min(middles[slot] - _height(slot) / 2 for slot in slots)
        middles |= {slot: middles[slot] + shift for slot in slots}
        bottoms.append(max(middles[slot] + _height(slot) / 2 for slot in slots))
        top = bottoms[-1] + _BAND_GAP + _LANE * lanes[band]
    return bottoms


def _columns(diagram: Diagram) -> dict[Box, int]:
    columns: dict[Box, int] = {}
    for box in diagram.boxes:
        before = [columns.get(arrow.start, -1) for arrow in diagram.arrows if arrow.end == box]
        columns[box] = max(before, default=-1) + 1
    for box in diagram.boxes:  # An input stands right before its first reader.
        after = [columns[arrow.end] for arrow in diagram.arrows if arrow.start == box]
        if after and columns[box] == 0:
            columns[box] = max(min(after) - 1, 0)
    return columns


def _middles(columns: Sequence[Sequence[_Slot]], routes: Sequence[Sequence[_Slot]]) -> dict[_Slot, float]:
    """Each slot is level with what feeds it, or as little below that as there is room for."""
    feeders: defaultdict[_Slot, list[_Slot]] = defaultdict(list)
    for route in routes:
        for before, after in pairwise(route):
            feeders[after].append(before)
    side_exits = {route[1] for route in routes if isinstance(route[1], Box) and route[1].kind == TOPIC}
    middles: dict[_Slot, float] = {}
    for column in columns:
        levels = {slot: [middles[each] for each in feeders[slot] if each in middles] for slot in column}
        wanted = {slot: mean(found) if found else 0.0 for slot, found in levels.items()}
        free = float(_MARGIN)
        for slot in sorted(column, key=lambda slot: (not levels[slot], wanted[slot], slot in side_exits)):
            middles[slot] = max(wanted[slot], free + _height(slot) / 2, _MARGIN + _NODE_HEIGHT / 2)
            free = middles[slot] + _height(slot) / 2 + _ROW_GAP
    return middles


def _width(slot: _Slot) -> float:
    if not isinstance(slot, Box):
        return 0
    name = len(slot.name[:LONGEST_NAME])
    return (
        24 + name * _CHARACTER * 1.05
        if slot.kind == TOPIC
        else max(_NODE_WIDTH, 40 + name * (_CHARACTER + 2))
    )


def _height(slot: _Slot) -> float:
    if not isinstance(slot, Box):
        return 0
    return _TOPIC_HEIGHT if slot.kind == TOPIC else _NODE_HEIGHT

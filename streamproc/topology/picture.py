"""Where a diagram's boxes and arrows go, in columns from left to right."""

from collections import defaultdict
from collections.abc import Sequence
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


class Picture(NamedTuple):
    width: float
    height: float
    boxes: Sequence[Placed]
    lines: Sequence[Line]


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
    middles = _middles([columns[number] for number in sorted(columns)], routes)

    spans: dict[_Slot, tuple[float, float]] = {}  # From left to right.
    x = float(_MARGIN)
    for number in sorted(columns):
        labels = [len(each.label[:LONGEST_LABEL]) for each in diagram.arrows if column_of[each.end] == number]
        x += 44 + _CHARACTER * 0.8 * max(labels) if labels else 0
        width = max(map(_width, columns[number]))
        spans |= dict.fromkeys(columns[number], (x, x + width))
        x += width

    boxes = [
        Placed(
            box, spans[box][0], middles[box] - _height(box) / 2, spans[box][1] - spans[box][0], _height(box)
        )
        for box in diagram.boxes
    ]
    lines = []
    for arrow, route in zip(diagram.arrows, routes, strict=True):
        path = f"M{spans[arrow.start][1]:.0f} {middles[arrow.start]:.0f}"
        for before, after in pairwise(route):
            left, right, y = spans[before][1], spans[after][0], middles[after]
            path += f" H{left:.0f} C{left + 22:.0f} {middles[before]:.0f} {left + 12:.0f} {y:.0f}"
            path += f" {left + 36:.0f} {y:.0f} H{right - 2:.0f}"
        tip = spans[arrow.end][0], middles[arrow.end]
        lines.append(Line(arrow, path, tip[0] - 10, tip[1] - 7, tip))
    height = max((middle + _height(slot) / 2 for slot, middle in middles.items()), default=0)
    return Picture(x + _MARGIN, height + _MARGIN, boxes, lines)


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

"""A diagram as SVG that stands alone: no style sheet, script or link, and a background for dark pages."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Final

from streamproc.model.text import inert, shorten
from streamproc.topology.diagram import TOPIC, Box, Diagram
from streamproc.topology.picture import LONGEST_LABEL, LONGEST_NAME, Chain, Line, Placed, draw

_INK: Final = "#1f2937"
_FAINT: Final = "#6b7280"
_ERROR: Final = "#dc2626"
_MARK: Final = "#2563eb"
_CHAIN: Final = "#dbeafe"
_MOST_NOTES: Final = 2
_LONGEST_NOTE: Final = 23


def svg(diagram: Diagram, notes: Mapping[Box, Sequence[str]], marked: Box | None = None) -> str:
    """`notes` are lines to write in a node's box."""
    picture = draw(diagram)
    width, height = round(picture.width), round(picture.height)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        f' height="{height}" role="img" font-family="sans-serif" font-size="12">',
        f"<title>Topology {_text(diagram.name)}</title>",
        f'<rect width="{width}" height="{height}" rx="6" fill="white"/>',
    ]
    for chain in picture.chains:
        parts += _chain(chain)
    for line in picture.lines:
        parts += _arrow(line)
    for placed in picture.boxes:
        parts += _box(placed, notes.get(placed.box, ()), is_marked=placed.box == marked)
    return "\n".join([*parts, "</svg>"])


def _chain(chain: Chain) -> Iterator[str]:
    outlines = [
        f"M{x:.0f} {y:.0f} h{width:.0f} v{height:.0f} H{x:.0f}z" for _, x, y, width, height in chain.boxes
    ]
    path = " ".join([*outlines, *(line.path for line in chain.lines)])
    yield f'<path d="{path}" fill="none" stroke="{_CHAIN}" stroke-width="10" stroke-linejoin="round"/>'
    head = chain.boxes[0]
    yield f'<text x="{head.x + 8:.0f}" y="{head.y - 7:.0f}" font-size="11" fill="{_MARK}">chain</text>'


def _arrow(line: Line) -> Iterator[str]:
    colour = _ERROR if line.arrow.is_error_hop else _FAINT
    yield f'<path d="{line.path}" fill="none" stroke="{colour}" stroke-width="1.5"/>'
    # No marker, as its id would clash with those of other pictures on the page.
    yield f'<path d="M{line.tip[0]:.0f} {line.tip[1]:.0f} l-8 -4 v8z" fill="{colour}"/>'
    if label := line.arrow.label:
        place = f'x="{line.x:.0f}" y="{line.y:.0f}" text-anchor="end" font-size="11"'
        yield f'<text {place} fill="{colour}">{_text(label, LONGEST_LABEL)}</text>'


def _box(placed: Placed, notes: Sequence[str], *, is_marked: bool) -> Iterator[str]:
    box, x, y, width, height = placed
    name = _text(box.name, LONGEST_NAME)
    size = f'width="{width:.0f}" height="{height:.0f}"'
    border = f'stroke="{_MARK}" stroke-width="3"' if is_marked else f'stroke="{_FAINT}"'
    yield f'<g transform="translate({x:.0f} {y:.0f})"><title>{_text(box.name)}</title>'
    if box.kind == TOPIC:
        yield f'<rect {size} rx="16" fill="#f3f4f6" {border}/>'
        yield f'<text x="{width / 2:.0f}" y="20" text-anchor="middle" fill="{_INK}">{name}</text>'
    else:
        yield f'<rect {size} rx="9" fill="white" {border}/>'
        yield f'<text x="12" y="22" font-size="14" font-weight="bold" fill="{_INK}">{name}</text>'
        for number, note in enumerate([box.kind, *notes[:_MOST_NOTES]]):
            yield f'<text x="12" y="{40 + 17 * number}" fill="{_FAINT}">{_text(note, _LONGEST_NOTE)}</text>'
    yield "</g>"


def _text(text: str, width: int | None = None) -> str:
    return escape(shorten(inert(text), width) if width else inert(text))

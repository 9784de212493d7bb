"""Puts a batch's changes into as few statements as keep the order of each key.

No change is left out for a later one of its key: whether a row is refused must not depend on its neighbours.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, Final

from streamproc.connectors.postgres.values import Row

Shape = tuple[str, ...] | None  # A row's fields. `None` deletes.
Group = tuple[Shape, list[Row]]

# The types for which we can tell, as the database would, that two keys differ.
_CANONICAL: Final[dict[str, Callable[[Any], Hashable]]] = {
    "smallint": int,
    "integer": int,
    "bigint": int,
    "text": str,
    "character varying": str,
    "uuid": lambda value: str(value).lower().replace("-", "").strip("{}"),
}


def appends(shapes: Sequence[Shape], rows: list[Row]) -> Iterator[Group]:
    """In order, as a serial column shows it."""
    start = 0
    for shape, run in groupby(shapes):
        stop = start + len(list(run))
        yield shape, rows[start:stop]
        start = stop


def changes(shapes: Sequence[Shape], rows: list[Row], key_types: dict[str, str]) -> Iterator[Group]:
    """One statement cannot change a row twice."""
    try:
        parts = [list(map(_CANONICAL[kind], map(itemgetter(name), rows))) for name, kind in key_types.items()]
    except (KeyError, TypeError, ValueError, OverflowError):
        return _in_order(shapes, rows, itemgetter(*key_types))
    keys = parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))
    if shapes.count(shapes[0]) == len(rows) == len(set(keys)):
        return iter([(shapes[0], rows)])
    return _in_rounds(shapes, rows, keys)


def _in_rounds(shapes: Sequence[Shape], rows: list[Row], keys: Sequence[Hashable]) -> Iterator[Group]:
    """Every key's first change, then every key's second, and so on."""
    rounds: list[dict[Shape, list[Row]]] = []
    seen: dict[Hashable, int] = {}
    for shape, row, key in zip(shapes, rows, keys, strict=True):
        seen[key] = number = seen.get(key, -1) + 1
        if number == len(rounds):
            rounds.append({})
        rounds[number].setdefault(shape, []).append(row)
    for groups in rounds:
        yield from groups.items()


def _in_order(shapes: Sequence[Shape], rows: list[Row], key_of: Callable[[Row], Any]) -> Iterator[Group]:
    """Two spellings of one key may still meet. The database refuses that, and the batch is halved."""
    for shape, run in appends(shapes, rows):
        distinct: dict[str, Row] = {}
        for row in run:
            if (key := repr(key_of(row))) in distinct:
                yield shape, list(distinct.values())
                distinct = {}
            distinct[key] = row
        yield shape, list(distinct.values())

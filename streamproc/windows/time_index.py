"""Finds items by their time, in a store that may only be asked for one entry at a time.

An index is a B-tree whose nodes are entries. Fixed time buckets would be simpler, but any number of items
can fall into one, and a search would pay for those that lie just outside its span.

A *place* is a time and a number that tells apart the items of that time. A node is its height and then
places in order: a leaf's items, or for each child a place that none of the child's lies before. Nodes are
deleted when they are empty and never merged, as items leave in order of time.
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import Final

from streamproc.windows.layout import ABSENT, TIME_BYTES, Entries, Readable

PLACE: Final = struct.Struct(">QI")
_SIZE: Final = PLACE.size
_LAST_NUMBER: Final = 2**32 - 1
_LEAF: Final = b"\0"
_FULL = 1 + 64 * _SIZE  # A node is written whole whenever it changes.
_BEYOND_ALL: Final = b"\xff" * _SIZE
_UNPACKERS: Final = [struct.Struct("x" + f"{_SIZE}s" * count).unpack for count in range(65)]


class Cursor:
    """For many calls on one index. It keeps the leaf that it last added to as a list, until `save`."""

    __slots__ = ("_changed", "_entries", "_high", "_index", "_low", "_name", "_places")

    def __init__(self, entries: Entries, index: bytes) -> None:
        self._entries, self._index, self._changed = entries, index, False
        self._open(None)

    def add(self, time: int) -> bytes:
        """As the function `add`."""
        if not self._low <= (last := PLACE.pack(time, _LAST_NUMBER)) < self._high:
            self._open(last)
        places = self._places
        if last < self._low or len(places) * _SIZE >= _FULL - 1:  # The nodes above have to change.
            self.save()
            place = add(self._entries, self._index, time)
            self._open(place)
            return place
        at, place = bisect_right(places, last), PLACE.pack(time, 0)
        if at and places[at - 1] >= place:
            place = PLACE.pack(time, PLACE.unpack(places[at - 1])[1] + 1)
        places.insert(at, place)
        self._changed = True
        return place

    def between(self, first: int, last: int) -> Iterable[bytes]:
        """As the function `between`."""
        if self._name is not self._index:
            self.save()
            return between(self._entries, self._index, first, last)
        if not (places := self._places) or last < first:
            return []
        low, high = PLACE.pack(first, 0), PLACE.pack(last, _LAST_NUMBER)
        return places[bisect_left(places, low) : bisect_right(places, high)]

    def save(self) -> None:
        if self._changed:
            self._entries.put(self._name, _LEAF + b"".join(self._places))
            self._changed = False

    def _open(self, place: bytes | None) -> None:
        """The leaf for that place. With none, only a root that is a leaf."""
        self.save()
        name, low, high = self._index, b"", _BEYOND_ALL
        node = self._entries.get(name) or _LEAF
        while node[0] and place:
            at = max(_after(node, place) - _SIZE, 1)
            low, high = node[at : at + _SIZE], node[at + _SIZE : at + 2 * _SIZE] or high
            node = self._entries.get(name := _child(self._index, node, at))
        if node[0]:
            name, high, node = b"", b"", _LEAF
        self._name, self._low, self._high = name, low, high
        self._places: list[bytes] = list(_UNPACKERS[len(node) // _SIZE](node))


def add(entries: Entries, index: bytes, time: int, number: int | None = None) -> bytes:
    """The place of a new item, after all others of its time. None of those may have been removed.

    `index` is the key of the root, and no other index's key may begin with it.
    """
    if not (root := entries.get(index)):
        entries.put(index, _LEAF + (place := PLACE.pack(time, number or 0)))
        return place
    place, root, sibling = _added(entries, index, root, time, number)
    if sibling:
        for child in (root, sibling):
            entries.put(_name(index, child), child)
        root = bytes([root[0] + 1]) + root[1 : 1 + _SIZE] + sibling[1 : 1 + _SIZE]
    entries.put(index, root)
    return place


def remove(entries: Entries, index: bytes, place: bytes) -> None:
    _remove(entries, index, index, place)


def between(entries: Readable, index: bytes, first: int, last: int) -> Iterable[bytes]:
    """The places from the one time to the other, in order: a short list, or an iterator that reads on."""
    if last < first or not (root := entries.get(index)):
        return []
    low, high = PLACE.pack(first - 1, _LAST_NUMBER) if first else b"", PLACE.pack(last, _LAST_NUMBER)
    return _walk(entries, index, root, low, high) if root[0] else _in_leaf(root, low, high)


def _added(
    entries: Entries, index: bytes, node: bytes, time: int, number: int | None
) -> tuple[bytes, bytes, bytes]:
    """The place, the node as it is to be, and its new sibling if it has split."""
    at = _after(node, PLACE.pack(time, _LAST_NUMBER))
    if not node[0]:
        if number is None:
            before, number = PLACE.unpack_from(node, at - _SIZE) if at > 1 else (None, 0)
            number = number + 1 if before == time else 0
        place = new = PLACE.pack(time, number)
    else:
        start = max(at - _SIZE, 1)
        name = _child(index, node, start)
        place, child, sibling = _added(entries, index, entries.get(name), time, number)
        if at == 1:  # It is the first of all, so the child has a new bound, and with that a new name.
            entries.put(name, ABSENT)
            node, at, name = node[:1] + place + node[1 + _SIZE :], 1 + _SIZE, _name(index, child)
        entries.put(name, child)
        if not sibling:
            return place, node, ABSENT
        entries.put(_name(index, sibling), sibling)
        new = sibling[1 : 1 + _SIZE]
    grown = node[:at] + new + node[at:]
    if len(grown) <= _FULL:
        return place, grown, ABSENT
    cut = at if at == len(node) else 1 + len(grown) // _SIZE // 2 * _SIZE  # Items in order fill their nodes.
    return place, grown[:cut], grown[:1] + grown[cut:]


def _remove(entries: Entries, index: bytes, name: bytes, place: bytes) -> bool:
    """Returns whether the node has gone."""
    node = entries.get(name)
    at = 1 if node.startswith(place, 1) else _after(node, place) - _SIZE
    if node[0] and not _remove(entries, index, _child(index, node, at), place):
        return False
    gone = len(node) == 1 + _SIZE
    entries.put(name, ABSENT if gone else node[:at] + node[at + _SIZE :])
    return gone


def _walk(entries: Readable, index: bytes, node: bytes, low: bytes, high: bytes) -> Iterator[bytes]:
    for at in range(max(_after(node, low) - _SIZE, 1), _after(node, high), _SIZE):
        child = entries.get(_child(index, node, at))
        yield from _walk(entries, index, child, low, high) if child[0] else _in_leaf(child, low, high)


def _in_leaf(leaf: bytes, low: bytes, high: bytes) -> list[bytes]:
    return [leaf[at : at + _SIZE] for at in range(_after(leaf, low), _after(leaf, high), _SIZE)]


def _after(node: bytes, place: bytes) -> int:
    """Where the node's first place after this one begins."""
    if node[-_SIZE:] <= place:
        return len(node)
    if node[1 : 1 + _SIZE] > place:
        return 1
    return 1 + _SIZE * bisect_right(range(1, len(node), _SIZE), place, key=lambda at: node[at : at + _SIZE])


def _name(index: bytes, node: bytes) -> bytes:
    """For a node whose first place is its bound."""
    return index + node[: 1 + _SIZE]


def _child(index: bytes, node: bytes, at: int) -> bytes:
    return b"%b%c%b" % (index, node[0] - 1, node[at : at + _SIZE])


def time_in(place: bytes) -> int:
    return int.from_bytes(place[:TIME_BYTES])

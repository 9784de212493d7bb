"""What each kind of state has to say about its entries and its lines."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from streamproc.model.errors import DefinitionError
from streamproc.ops.state.lines import Line
from streamproc.ops.state.records import Row, Spelling
from streamproc.topology.layout import NodeLayout
from streamproc.topology.node_plan import NodePlan
from streamproc.windows.layout import Changes

Entry = tuple[bytes, bytes]


class Piece(NamedTuple):
    """What a line has added to its key."""

    entry: bytes
    line: int
    value: bytes


class Kind:
    """It reads without the node's code, as far as that goes. An import needs `plan`. `now` is in ms."""

    fields: Sequence[str] = ()  # That a line may have, beside its key.
    has_null_key = False
    repeated = b""  # The first bytes of the pieces that several lines of a key may give.

    def __init__(self, node: NodeLayout, plan: NodePlan | None, now: int) -> None:
        self.node = node
        self.plan = plan
        self.now = now
        self.keys = Spelling(plan.inlets[node.topics[0]].key_codec if plan else None, is_key=True)
        self.items = Spelling(plan.inlets[node.in_topic].codec if plan else None, is_key=False)

    def key_of(self, entry: bytes) -> bytes | None:
        """As `pack_key` makes it. `None` for an entry that can be made again from the others."""
        raise NotImplementedError

    def rows(self, key: bytes | None, entries: Iterable[Entry]) -> Iterator[Row]:
        """One key's entries come in order, and there may be more than memory holds."""
        raise NotImplementedError

    def pieces(self, key: bytes | None, line: Line, written: bytes | None) -> Changes:
        """Raises `ValueError`. `written` is the key's spelling in the line, if that is not `key`."""
        raise NotImplementedError

    def entries(self, key: bytes | None, pieces: Iterable[Piece]) -> Iterator[Entry]:
        """All that a store has for the key, from its pieces in order. Raises `BadLine`."""
        return ((entry, value) for entry, _, value in pieces)

    @cached_property
    def lengths(self) -> list[int]:
        """The arguments of its window in ms, from the words that the layout has for it."""
        arguments = self.node.details["window"].replace("=", "(").partition("(")[2].rstrip(")")
        return [round(float(each) * 1000) for each in arguments.split(",") if each]


def require_state(node: NodeLayout) -> None:
    if table := node.table_topic:
        raise DefinitionError(f'node "{node.name}" keeps no state of its own; its table is topic "{table}"')
    if node.kind == "parquet":
        raise DefinitionError(
            f'node "{node.name}" keeps no state by key, only rows on their way to Parquet files; '
            "`run --until-done --flush` writes them out"
        )
    if node.holds and not node.has_own_state:
        raise DefinitionError(
            f'node "{node.name}" keeps no state but its parked items; `streamproc status` shows its held keys'
        )
    if not node.stateful:
        raise DefinitionError(
            f'node "{node.name}" keeps no state; only aggregates, joins and steps with state= do'
        )


def seconds(time: int) -> int | float:
    return time / 1000 if time % 1000 else time // 1000


def window_end(line: Line, size: int, slide: int, window: str) -> int:
    """Of an aligned window, for which either bound will do."""
    if "start" not in line and "end" not in line:
        raise ValueError(f'the node has {window} windows, so a line needs "start" or "end"')
    end = line.time("end") if "end" in line else line.time("start") + size
    # The first sliding windows start before 1970, which `time` refuses.
    fits = line.fields.get("start") in (None, seconds(end - size)) or line.time("start") == end - size
    if not fits or (end - size) % slide:
        raise ValueError(
            f"its bounds are not those of a {window} window, which is {seconds(size)} s long "
            f"and starts at a multiple of {seconds(slide)} s since 1970"
        )
    return end

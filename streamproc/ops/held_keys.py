"""What `status` and the console show of a node's held keys."""

from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any, Final, NamedTuple, Self

from streamproc.metadata.control import Entry
from streamproc.metadata.held_keys import Figures
from streamproc.progress.checkpoint import Checkpoint

_SHOWN: Final = 20


class HeldKeys(NamedTuple):
    figures: Figures = Figures()  # As committed, so they need no worker.
    fullest: tuple[Entry, ...] = ()  # {"key", "parked", "state"}, from the workers' reports.

    @classmethod
    def of(cls, checkpoints: Iterable[Checkpoint], reports: Mapping[str, Entry]) -> Self:
        holds = (each for report in reports.values() for each in report.get("holds", ()))
        fullest = sorted(holds, key=itemgetter("parked"), reverse=True)[:_SHOWN]
        return cls(Figures.total(checkpoints), tuple(fullest))

    def to_json(self) -> dict[str, Any]:
        return {"held_keys": self.figures.held_keys, "parked": self.figures.parked, "holds": self.fullest}

    def lines(self, most: int) -> list[str]:
        if not (self.figures.held_keys or self.figures.parked):
            return []
        way_out = "; `streamproc dlq retry` or `dlq cancel` releases a key" if self.figures.held_keys else ""
        keys = (f'  key "{each["key"]}", {each["state"]}: {each["parked"]:,} parked' for each in self.fullest)
        return [f"{self.figures}{way_out}", *list(keys)[:most]]

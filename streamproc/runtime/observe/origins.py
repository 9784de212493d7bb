"""Lineage and traces begin for the records that a node makes itself: a source's, and windows' results."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from streamproc.model.chance import chance
from streamproc.model.records import Partition
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import Write
from streamproc.runtime.observe.recorder import Recorder
from streamproc.telemetry.sampling import Sampler

if TYPE_CHECKING:
    from streamproc.runtime.observe.spans import Spans

_AHEAD: Final = 4096


class Origins:
    """Such a record has no offset, so it is numbered, in a series that lasts as long as the worker."""

    def __init__(self, node: NodeContext, recorder: Recorder | None, spans: "Spans | None") -> None:
        self._recorder = recorder
        self._spans = spans
        self._series = Partition(f"{node.layout.group}:{chance.randbytes(6).hex()}", 0)
        self._number = -1
        self._recorded: set[int] = set()
        self._traced: set[int] = set()

    def entered(self, writes: Sequence[Write]) -> Sequence[Write]:
        writes = self.traced(writes)
        if self._number in self._recorded and self._recorder:
            return self._recorder.made(f"{self._series.topic}:{self._number}", "emitted", {}, writes)
        return writes

    def traced(self, writes: Sequence[Write]) -> Sequence[Write]:
        return self._spans.originate(writes) if self._next() in self._traced and self._spans else writes

    def dropped(self) -> None:
        if self._next() in self._recorded and self._recorder:
            self._recorder.made(f"{self._series.topic}:{self._number}", "dropped", {}, ())

    def _next(self) -> int:
        self._number += 1
        if self._number % _AHEAD == 0:
            self._recorded = self._ahead(self._recorder.sampler if self._recorder else None)
            self._traced = self._ahead(self._spans.roots if self._spans else None)
        return self._number

    def _ahead(self, sampler: Sampler | None) -> set[int]:
        return set(sampler.between(self._series, self._number, self._number + _AHEAD) if sampler else ())

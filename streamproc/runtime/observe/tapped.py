"""Keeps the rows of the test driver's taps out of lineage and traces."""

from collections.abc import Sequence

from streamproc.runtime.core.items import Item, Result, Write
from streamproc.runtime.observe.observer import SampledItems


class TappedItems(SampledItems):
    """The `Observer` of a node with taps."""

    def entered(self, writes: Sequence[Write]) -> Sequence[Write]:
        own, tapped = self._apart(writes)
        return [*super().entered(own), *tapped]

    def _leave(self, item: Item, result: Result, *, is_final: bool = True) -> Result:
        own, tapped = self._apart(result.writes)
        if not tapped:
            return super()._leave(item, result, is_final=is_final)
        left = super()._leave(item, result._replace(writes=own), is_final=is_final)
        return left._replace(writes=[*left.writes, *tapped])

    def _apart(self, writes: Sequence[Write]) -> tuple[list[Write], list[Write]]:
        taps = self._node.plan.taps
        return [each for each in writes if each[0] not in taps], [each for each in writes if each[0] in taps]

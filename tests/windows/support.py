from streamproc.windows.aggregation import Aggregation
from streamproc.windows.layout import WINDOW, time_of


class Memory(dict):
    """A partition's entries, without the cache, the disk or the changelog."""

    def get(self, key):
        return super().get(key, b"")

    def put(self, key, value):
        if value:
            self[key] = value
        else:
            self.pop(key, None)

    def apply(self, draft):
        for key, value in draft.changes().items():
            self.put(key, value)

    def close(self, logic, watermark):
        results = []
        for entry in sorted(self):
            if entry.startswith(WINDOW) and time_of(entry) <= watermark:
                results.append(_closed(logic, entry, self.pop(entry), self))
        return [result for result in results if result]


def _closed(logic, entry, stored, entries):
    if not isinstance(logic, Aggregation):
        return logic.close(entry, stored, entries)
    (folded,) = logic.take_out(entry, stored, entries)
    return folded.key, folded.start, folded.end, logic.codec.decode(folded.accumulator)

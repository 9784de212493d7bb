"""The input. Event times are within `DISORDER` of the latest in their partition, so none may be late."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any, Final

import orjson

from simulator.kafka.cluster import Cluster
from streamproc import Stream, Topology
from streamproc.broker.interface import TopicSpec
from streamproc.broker.sqlite.placement import partition_of
from streamproc.model.records import Partition

# Its `id`, its `key` where it entered, its event `time`, a `fate` if it is not left to
# chance, and what stages add.
Item = dict[str, Any]

KEYS: Final = [f"k{number}" for number in range(12)]
DISORDER: Final = 7
LAST_TIME: Final = 100_000  # Later than any partition gets by chance.


def event_time(item: Item) -> float:
    return float(item["time"])


class Traffic:
    """Writes to a topic whose partitions run at very different paces of event time."""

    def __init__(self, cluster: Cluster, topic: str, partitions: int) -> None:
        cluster.create(TopicSpec(topic, partitions, None, {}))
        self.topic = topic
        self.sent: list[Item] = []
        self._cluster = cluster
        self._chance = cluster.scheduler.chance
        self._paces = [self._chance.choice([1, 2, 6]) for _ in range(partitions)]
        self._latest: defaultdict[int, int] = defaultdict(lambda: 20)
        self._fresh_keys = (f"fresh{number}" for number in count())

    def read(self, app: Topology) -> Stream[Any]:
        return app.topic(self.topic, event_time=event_time, max_out_of_orderness=DISORDER)

    def send(self, keys: Sequence[str], fate: str | None = None) -> None:
        for key in keys:
            number = self.partition_of(key)
            step = self._chance.choice(
                [-DISORDER, -self._chance.randint(0, DISORDER), *[self._paces[number]] * 2]
            )
            time = self._latest[number] + step
            self._latest[number] = max(self._latest[number], time)
            self._write(key, time, fate)

    def send_last(self) -> None:
        """To each partition an item that nothing holds up, and that closes all earlier windows."""
        for number in range(len(self._paces)):
            key = next(key for key in self._fresh_keys if self.partition_of(key) == number)
            self._write(key, LAST_TIME, "plain")

    def partition_of(self, key: str) -> int:
        return partition_of(key.encode(), len(self._paces))

    def _write(self, key: str, time: int, fate: str | None) -> None:
        self.sent.append(
            item := {"topic": self.topic, "id": len(self.sent), "key": key, "time": time, "fate": fate}
        )
        row = orjson.dumps(item), key.encode(), time * 1000, None
        self._cluster.append(None, 0, [(Partition(self.topic, self.partition_of(key)), row)])

"""What a scenario has left in the log, as a reader of committed records finds it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any, Final

import orjson

from simulator.stand_ins import World
from simulator.traffic import Item
from streamproc.metadata.counts import stage_counts
from streamproc.progress import checkpoint

TOPOLOGY: Final = "sim"
DEAD_LETTERS: Final = "dead-letters"
KILLED: Final = "the process died"  # How the error of a poison pill begins.


@dataclass(frozen=True)
class Evidence:
    world: World
    deaths: int
    flushed: bool = False  # The windows of the last items have closed too.

    def values(self, topic: str) -> list[Any]:
        return [orjson.loads(entry.value() or b"null") for entry in self.world.cluster.records(topic)]

    def dead_letters(self, node: str) -> list[tuple[Item, str]]:
        """Of the nodes that match this pattern. Each comes with the message of its error."""
        found = []
        for entry in self.world.cluster.records(DEAD_LETTERS):
            headers = {name: (value or b"").decode() for name, value in entry.headers() or ()}
            if fnmatch(headers["__streamproc.errors.node"], node):
                found.append(
                    (orjson.loads(entry.value() or b""), headers["__connect.errors.exception.message"])
                )
        return found

    def is_framed(self, error: str) -> bool:
        """Deaths in quick succession can make a good item look like a poison pill."""
        return error.startswith(KILLED) and self.deaths > 2

    def spared(self, items: list[Item], stage: str) -> list[Item]:
        """The items that no node of the stage took for a poison pill."""
        framed = [item for item, error in self.dead_letters(f"{stage}*") if self.is_framed(error)]
        return [item for item in items if item not in framed]

    def check_counts(self, node: str, expected: Mapping[str, int]) -> Iterator[str]:
        """The engine's own accounting has to agree with what is in the topics."""
        said: Counter[str] = Counter()
        for name, group in self.world.cluster.groups.items():
            for stored in (checkpoint.decode(*commit) for commit in group.commits.values()):
                own = stored.counts if name == f"{TOPOLOGY}.{node}" else {}
                for counts in (own, stage_counts(stored.extra).get(node, Counter())):
                    said.update({outcome.value: number for outcome, number in counts.items()})
        if +said != +Counter(expected):
            yield f"{node} counts {dict(+said)}, and not {dict(+Counter(expected))}"

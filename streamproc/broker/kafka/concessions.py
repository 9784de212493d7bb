"""The topic settings that we can do without, for brokers that refuse them.

Each vendor words its refusal differently, so the words are not read: settings are given up until the broker
agrees. Retention, compaction and the timestamp type are never among them, as data would be lost.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from streamproc.broker.interface import TopicSpec


class Concession(NamedTuple):
    setting: str
    at_most: int | None  # None leaves the setting out.
    cost: str

    def changes(self, config: Mapping[str, str]) -> bool:
        return self.setting in config and (self.at_most is None or int(config[self.setting]) > self.at_most)


_CONCESSIONS = (
    # It came with Kafka 3.6.
    Concession(
        "message.timestamp.after.max.ms",
        None,
        "if the broker limits how far ahead a record may be stamped, one past that limit holds its node back",
    ),
    Concession(
        "segment.ms",
        None,
        "compaction waits until the broker closes a segment, so workers and commands have more to read",
    ),
    # The most that MSK Serverless takes.
    Concession(
        "max.message.bytes",
        8 << 20,
        "it is 8 MiB, so a larger record may not fit between nodes or in a dead letter",
    ),
)


def lesser_specs(spec: TopicSpec) -> Iterator[tuple[TopicSpec, tuple[Concession, ...]]]:
    """What to ask for instead, and what each gives up, with the fewest concessions first."""
    possible = [concession for concession in _CONCESSIONS if concession.changes(spec.config)]
    for count in range(1, len(possible) + 1):
        for made in combinations(possible, count):
            config = dict(spec.config)
            for setting, at_most, _ in made:
                del config[setting]
                if at_most is not None:
                    config[setting] = str(at_most)
            yield replace(spec, config=config), made

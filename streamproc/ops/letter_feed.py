"""Keeps a `LetterIndex` abreast of the dead-letter topics and of the resolutions in the control topic."""

from collections.abc import Mapping
from typing import Final

from streamproc.broker.interface import Fetched
from streamproc.metadata import control
from streamproc.metadata.dead_letters import SUMMARY_BYTES, DeadLetter, clip
from streamproc.metadata.provision import partitions_of
from streamproc.model.identity import stored_ordinal
from streamproc.model.records import Partition
from streamproc.ops.actions import ACTION_PREFIX
from streamproc.ops.letter_index import AT_PLACE, LetterIndex
from streamproc.ops.letters import (
    CANCELLED,
    FAILED_AGAIN,
    QUEUED,
    WAITING,
    Summary,
    kept_key,
    place_of,
)
from streamproc.ops.reading import read_between
from streamproc.ops.target import Target
from streamproc.ops.text import Payload

RESOLVED_PREFIX: Final = "resolved/"


class LetterFeed:
    """One thread at a time. It reads past open transactions, so it misses nothing that was committed."""

    def __init__(self, target: Target, index: LetterIndex) -> None:
        self._target = target
        self._index = index
        self._nodes = {node.stored_name: node for node in target.layout.nodes}
        self._topics = {node.name: node.dead_letter_topic for node in target.layout.nodes}
        self._resolutions = Partition(target.layout.control_topic, control.RESOLUTIONS)
        self._positions: dict[Partition, int] = {}
        self._earliest: dict[Partition, int] = {}

    def read_all(self) -> None:
        broker, partition = self._target.broker, self._resolutions
        if not self._target.exists(partition.topic):
            return
        # Taken first, so that every letter that these resolutions name has been read before them.
        ends = broker.offsets([partition], "end")
        self.read_letters()
        for fetched in read_between(broker, self._starts(ends), ends):
            self._apply_resolutions(fetched)
            self._positions[partition] = fetched.end

    def read_letters(self) -> None:
        broker, topics = self._target.broker, sorted(set(filter(None, self._topics.values())))
        ends = broker.offsets(partitions_of(topics, broker.partition_counts(topics)), "end")
        for fetched in read_between(broker, self._starts(ends), ends):
            self._add_letters(fetched)
            self._positions[fetched.partition] = fetched.end

    def _starts(self, ends: Mapping[Partition, int]) -> dict[Partition, int]:
        """Also forgets the letters that their topic no longer holds."""
        for partition, earliest in self._target.broker.offsets(ends, "earliest").items():
            position = self._positions.get(partition, earliest)
            if position > ends[partition] >= earliest:  # The topic was deleted and made again.
                self._forget(partition, position)
                position = earliest
            elif earliest > self._earliest.get(partition, earliest):
                self._forget(partition, earliest)
            self._earliest[partition], self._positions[partition] = earliest, max(position, earliest)
        return dict(self._positions)

    def _forget(self, partition: Partition, before: int) -> None:
        self._index.write(
            "DELETE FROM letters WHERE node = ? AND partition = ? AND offset < ?",
            [(node, partition.number, before) for node, at in self._topics.items() if at == partition.topic],
        )

    def _add_letters(self, fetched: Fetched) -> None:
        summaries, forerunners = [], []
        for message in fetched.messages:
            letter = DeadLetter.from_message(message)
            if letter is None or letter.topology != self._target.layout.name:
                continue
            node = self._nodes.get(letter.node)
            if node and node.dead_letter_topic == fetched.partition.topic:
                summaries.append(_summary(node.name, fetched.partition.number, message.offset(), letter))
                if earlier := letter.envelope.get("retry", {}).get("letter"):
                    forerunners.append((node.name, *place_of(earlier)[1:], summaries[-1].origin))
        self._index.add(summaries)
        self._index.write(
            f"UPDATE letters SET status = '{FAILED_AGAIN}' WHERE {AT_PLACE} AND +origin = ?", forerunners
        )

    def _apply_resolutions(self, fetched: Fetched) -> None:
        for message in fetched.messages:
            key = (message.key() or b"").decode()
            if (entry := control.decode_entry(fetched.partition.topic, message.value())) is None:
                continue
            if key.startswith(ACTION_PREFIX):
                row = key.removeprefix(ACTION_PREFIX), entry["time"], message.value()
                self._index.write("INSERT OR REPLACE INTO actions VALUES (?, ?, ?)", [row])
            elif key.startswith(RESOLVED_PREFIX) and (node := self._nodes.get(entry["node"])):
                status = QUEUED if entry["action"] == "retry" else CANCELLED
                # The time tells a letter from one at the same offset of a topic that was made again.
                self._index.write(
                    f"UPDATE letters SET action = ?, status = iif(status = '{WAITING}', ?, status) "
                    f"WHERE {AT_PLACE} AND +time = ?",
                    [(entry["id"], status, node.name, *letter) for letter in entry["letters"]],
                )


def _summary(node: str, partition: int, offset: int, letter: DeadLetter) -> Summary:
    key, digest = (
        (None, None) if letter.key is None else kept_key(Payload.of(letter.key, maybe_json=False).text)
    )
    return Summary(
        node,
        partition,
        offset,
        letter.time,
        letter.step,
        letter.error_type,
        clip(letter.error_message, SUMMARY_BYTES),
        key,
        f"{letter.origin}{stored_ordinal(letter.envelope)}",
        letter.attempts,
        letter.manual_retries,
        key_digest=digest,
    )

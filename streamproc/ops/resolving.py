"""Retrying and cancelling dead letters, each once, whoever else is at it and whenever the process dies.

Every operator writes under the one transactional id `<topology>.ops`. Taking it fences whoever had it,
and what was committed before is read afterwards. So while a commit succeeds, nobody else has resolved
anything since that reading. Whoever is fenced waits a little, takes the id back and reads again.
"""

import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Final, Literal

from streamproc.broker.interface import BrokerError, BrokerUnavailable, Producer, WriteFailed, record_size
from streamproc.metadata import control
from streamproc.metadata.dead_letters import clip
from streamproc.metadata.held_keys import release_row
from streamproc.metadata.provision import HEADER_ROOM, partitions_of
from streamproc.model.errors import DefinitionError
from streamproc.model.records import Row
from streamproc.ops.actions import Action
from streamproc.ops.letter_feed import RESOLVED_PREFIX
from streamproc.ops.letters import WAITING, Letter, Selection, Summary
from streamproc.ops.monitor import Monitor
from streamproc.ops.text import Payload, moment, plural
from streamproc.topology.layout import NodeLayout

_BATCH_LETTERS: Final = 1_000
_BATCH_BYTES: Final = 4 << 20
_BATCHES_A_SECOND: Final = 5  # Under a rate, so that the letters come evenly.
_MOST_FAILURES: Final = 12  # In a row.
_RECORDED_BYTES: Final = 4_096
LOWEST_RATE: Final = 0.001


@dataclass(frozen=True)
class Order:
    verb: Literal["retry", "cancel"]
    selection: Selection
    by: str
    rate: float | None = None  # Letters a second.
    corrected: bytes | None = None

    def __post_init__(self) -> None:
        if self.rate is not None and not LOWEST_RATE <= self.rate < float("inf"):
            raise DefinitionError(f"the rate has to be a number of letters a second, from {LOWEST_RATE} up")
        if self.corrected is not None and len(self.selection.ids) != 1:
            raise DefinitionError("a corrected value is for one dead letter; give exactly one id")


class Resolution:
    """An order that has been checked against a refreshed monitor. Nothing changes before `run`."""

    def __init__(self, monitor: Monitor, order: Order) -> None:
        self._monitor = monitor
        self._target = monitor.target
        self.order = order
        self._check()
        # A letter that fails again meanwhile is a new one, and is left waiting.
        self.last_seq = monitor.index.last_seq()
        self.groups = monitor.index.groups(order.selection)
        self.total = sum(group.letters for group in self.groups)
        self.done = 0
        self.stopping = threading.Event()  # Set it to end after the batch under way.
        self._action = Action(order.by, order.verb, str(order.selection))
        self._stop: Action | None = None
        facts = {"total": self.total, "rate": order.rate, "ids": list(order.selection.ids)}
        self._facts: dict[str, object] = {name: fact for name, fact in facts.items() if fact}
        self._limits: dict[str, int] = {}  # Of the nodes' `.in` topics.
        self._failures = 0
        self._next_at = 0.0

    @property
    def id(self) -> str:
        """That of its action."""
        return self._action.id

    def stop(self, by: str) -> None:
        """As setting `stopping`, and records who did. Any thread may call it."""
        self._stop = self._stop or Action(by, "stop", f"the {self.order.verb} of {self.order.selection}")
        self.stopping.set()

    def run(self, on_progress: Callable[[int], object] = lambda done: None) -> None:
        if not self.total:
            return None
        if self.order.verb == "retry":
            self._facts["from"] = self._input_ends()
        if self.order.corrected is not None:
            self._facts["corrected"] = clip(str(Payload.of(self.order.corrected)), _RECORDED_BYTES)
        while True:
            try:
                with closing(self._target.broker.producer(f"{self._target.layout.name}.ops")) as producer:
                    return self._work(producer, on_progress)
            except BrokerUnavailable as error:
                raise BrokerUnavailable(f"gave up after {self.done:,} of {self.total:,}: {error}") from None
            except WriteFailed as error:
                self._failures += 1
                if self._failures == _MOST_FAILURES:
                    raise BrokerError(f"gave up after {self.done:,} of {self.total:,}: {error}") from None
                time.sleep(random.uniform(0.5, 1) * min(0.2 * 2**self._failures, 5))

    def report(self) -> str:
        verb, left = "retried" if self.order.verb == "retry" else "cancelled", self.total - self.done
        if not self.total:
            return f"no waiting dead letter matches ({self.order.selection}), so none was {verb}"
        said = f"{verb} {plural(self.done, 'dead letter')}"
        if left and self.stopping.is_set():
            return f"{said}, and stopped with {left:,} to go"
        return f"{said}; someone else had just dealt with {left:,} more" if left else said

    def to_json(self, *, dry_run: bool) -> dict[str, object]:
        return {
            "action": self.order.verb,
            "dry_run": dry_run,
            "matched": self.total,
            "count": self.done,
            "groups": [group.to_json() for group in self.groups],
        }

    def _check(self) -> None:
        monitor, selection = self._monitor, self.order.selection
        if selection.status != WAITING:
            raise DefinitionError("only waiting dead letters can be retried or cancelled")
        monitor.check(selection)
        for letter in map(monitor.summary, selection.ids):
            if letter.status != WAITING:
                action = monitor.index.action(letter.action)
                how = f": {action['action']} by {action['by']} at {moment(action['time'])}" if action else ""
                raise DefinitionError(f"dead letter {letter.id} is no longer waiting{how}")
        if self.order.corrected is not None:
            letter_id = selection.ids[0]
            summary, content = monitor.letter(letter_id)
            topic = self._target.layout.node(summary.node).in_topic
            # If it fails again, its dead letter has to fit too.
            limit = self._target.broker.max_record_bytes([topic])[topic] - HEADER_ROOM // 2
            if record_size(content.retry_row(self.order.corrected, letter_id=letter_id)) > limit:
                raise DefinitionError(
                    f'node "{summary.node}" takes at most {limit:,} bytes a corrected record'
                )

    def _work(self, producer: Producer, on_progress: Callable[[int], object]) -> None:
        self._monitor.refresh(outcomes=False)
        # A commit that seemed to fail may have happened.
        self.done = (self._monitor.index.action(self._action.id) or {}).get("count", 0)
        for batch in self._batches():
            if self.stopping.wait(max(self._next_at - time.monotonic(), 0)):
                break
            began = time.monotonic()
            self._commit(producer, batch)
            self.done, self._failures = self.done + len(batch), 0
            self._next_at = began + len(batch) / self.order.rate if self.order.rate else 0
            on_progress(self.done)
        if rows := list(self._last_rows()):
            producer.write(self._target.layout.control_topic, rows, control.RESOLUTIONS)
            producer.commit()

    def _last_rows(self) -> Iterator[Row]:
        """A cancellation that took all its letters needs none: its count says that it has finished."""
        is_short, facts = self.done < self.total, self._facts
        stopped = is_short and self.stopping.is_set()
        if self.order.verb == "retry":
            # This bounds the search for these retries in the nodes' input.
            facts = facts | {"to": self._input_ends()}
        if stopped or (self.done and (is_short or self.order.verb == "retry")):
            yield self._action.row(count=self.done, ended="stopped" if stopped else "finished", **facts)
        if stopped and self._stop:
            yield self._stop.row()

    def _batches(self) -> Iterator[list[tuple[Summary, Row | None]]]:
        order, size = self.order, _BATCH_LETTERS
        if order.rate:
            size = min(max(int(order.rate / _BATCHES_A_SECOND), 1), size)
        for node in dict.fromkeys(group.node for group in self.groups):
            selection = replace(order.selection, node=node)
            if order.verb == "cancel" and not self._target.layout.node(node).holds:
                summaries = self._monitor.summaries(selection, self.last_seq)
                while some := list(islice(summaries, size)):
                    yield [(summary, None) for summary in some]
            else:
                letters = self._monitor.letters(selection, self.last_seq)
                while batch := list(self._retries(islice(letters, size))):
                    yield batch

    def _retries(self, letters: Iterator[Letter]) -> Iterator[tuple[Summary, Row | None]]:
        room = _BATCH_BYTES
        for summary, content in letters:
            retries = self.order.verb == "retry"
            row = (
                content.retry_row(self.order.corrected, letter_id=summary.id)
                if retries
                else release_row(content)
            )
            yield summary, row
            if row and (room := room - record_size(row)) <= 0:
                return

    def _check_fit(self, topic: str, batch: Sequence[tuple[Summary, Row | None]]) -> None:
        broker = self._target.broker
        for summary, row in batch:
            if row is None:
                continue
            if topic not in self._limits:
                self._limits |= broker.max_record_bytes([topic])
            limit = self._limits.get(topic)  # If the topic has gone, the write will say so.
            if limit and record_size(row) > limit and not broker.takes_compressed(topic, row, limit):
                raise BrokerError(
                    f"gave up after {self.done:,} of {self.total:,}: dead letter {summary.id} does not "
                    f'fit in topic "{topic}"; raise its max.message.bytes'
                )

    def _commit(self, producer: Producer, batch: Sequence[tuple[Summary, Row | None]]) -> None:
        node = self._target.layout.node(batch[0][0].node)
        by_partition: dict[int | None, list[Row]] = {}
        for summary, row in batch:
            if row:
                by_partition.setdefault(_place_of_retry(node, summary, row), []).append(row)
        self._check_fit(node.in_topic, batch)
        for partition, retries in by_partition.items():
            producer.write(node.in_topic, retries, partition)
        letters = [(summary.partition, summary.offset, summary.time) for summary, _ in batch]
        entry = {
            "id": self._action.id,
            "action": self.order.verb,
            "node": node.stored_name,
            "letters": letters,
        }
        rows = [
            self._action.row(count=self.done + len(batch), **self._facts),
            control.control_row(RESOLVED_PREFIX + uuid.uuid4().hex, entry),
        ]
        producer.write(self._target.layout.control_topic, rows, control.RESOLUTIONS)
        producer.commit()

    def _input_ends(self) -> dict[str, list[int]]:
        broker, ends = self._target.broker, {}
        for name in {group.node for group in self.groups}:
            topic = self._target.layout.node(name).in_topic
            partitions = partitions_of([topic], broker.partition_counts([topic]))
            if not partitions:
                raise BrokerError(f'topic "{topic}" does not exist; start the topology, which creates it')
            found = broker.offsets(partitions, "end")
            ends[topic] = [found[partition] for partition in partitions]
        return ends


def _place_of_retry(node: NodeLayout, letter: Summary, row: Row) -> int | None:
    """`None` places it by its key. Until a repartition, an item's state is where the item first came."""
    if not node.stateful:
        return None
    if node.generation == 1:
        return int(letter.origin.split(":")[1])
    return 0 if row[1] is None else None

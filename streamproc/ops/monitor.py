"""The request monitor: a topology's dead letters, and what has become of each."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from itertools import tee
from typing import Any, NamedTuple

from streamproc.metadata.control import Entry
from streamproc.metadata.dead_letters import DeadLetter, clip
from streamproc.model.errors import DefinitionError
from streamproc.model.records import Partition
from streamproc.ops.actions import outcome_of
from streamproc.ops.letter_feed import LetterFeed
from streamproc.ops.letter_index import LetterIndex
from streamproc.ops.letters import Letter, NoSuchLetter, Selection, Summary
from streamproc.ops.reading import read_at
from streamproc.ops.retry_tracker import RetryTracker
from streamproc.ops.target import Target


class Episode(NamedTuple):
    """One failure of an item, and what an operator then did."""

    letter: Summary
    action: Entry | None

    def to_json(self) -> dict[str, Any]:
        return self.letter.to_json() | {"action": self.action and action_json(self.action)}


def action_json(entry: Entry) -> dict[str, Any]:
    names = "id", "time", "by", "action", "what", "count", "corrected", "rate", "ids"
    ending = {"matched": entry.get("total"), "outcome": outcome_of(entry)}
    return {name: entry.get(name) for name in names} | ending


class Monitor:
    """It knows what the last `refresh` read. Any thread may use it."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.index = LetterIndex()
        self._feed = LetterFeed(target, self.index)
        self._tracker = RetryTracker(target, self.index)
        self._refreshing = threading.Lock()

    def close(self) -> None:
        self.index.close()

    def refresh(self, *, outcomes: bool = True) -> None:
        """Without `outcomes` it is quicker, and retries that have finished may still show as queued."""
        with self._refreshing:
            self._feed.read_all()
            if outcomes:
                self._tracker.update(self._feed.read_letters)

    def check(self, selection: Selection) -> None:
        """Refuses a node, id or error type that names nothing, since that is most likely a slip."""
        if selection.node is not None:
            node = self.target.layout.node(selection.node)
            if node.dead_letter_topic is None:
                raise DefinitionError(f'node "{node.name}" has no dead-letter topic')
        for letter_id in selection.ids:
            if selection.node not in (None, owner := self.summary(letter_id).node):
                raise DefinitionError(f'dead letter {letter_id} is of node "{owner}", not "{selection.node}"')
        everything = Selection(node=selection.node, status="all")
        for narrowed in (
            replace(everything, error=selection.error),
            replace(everything, error_type=selection.error_type),
        ):
            if (name := narrowed.error or narrowed.error_type) and not self.index.count(narrowed):
                known = sorted({error_type for _, _, error_type in self.index.tallies(everything)})
                raise DefinitionError(
                    f'no dead letter has the error type "{clip(name, 100)}"; '
                    + (f"there are {clip(', '.join(known), 1000)}" if known else "there are none")
                )

    def summary(self, letter_id: str) -> Summary:
        if (found := self.index.get(letter_id)) is None:
            raise NoSuchLetter(letter_id)
        return found

    def letter(self, letter_id: str) -> Letter:
        summary = self.summary(letter_id)
        for letter in list(self._with_content(summary.node, summary.partition, iter([summary]))):
            return letter
        raise NoSuchLetter(letter_id)

    def history(self, letter: Summary) -> list[Episode]:
        """Every time that the letter's item has failed in its node, from the first."""
        return [Episode(each, self.index.action(each.action)) for each in self.index.of_same_item(letter)]

    def summaries(self, selection: Selection, last_seq: int | None = None) -> Iterator[Summary]:
        """Node by node, oldest first."""
        for _, _, summaries in self._by_partition(selection, last_seq):
            yield from summaries

    def letters(self, selection: Selection, last_seq: int | None = None) -> Iterator[Letter]:
        """As `summaries`, each with its record."""
        for node, partition, summaries in self._by_partition(selection, last_seq):
            yield from self._with_content(node, partition, summaries)

    def _by_partition(
        self, selection: Selection, last_seq: int | None
    ) -> Iterator[tuple[str, int, Iterator[Summary]]]:
        last_seq = self.index.last_seq() if last_seq is None else last_seq
        for node in self.target.nodes(selection.node):
            (highest,) = self.index.read("SELECT max(partition) FROM letters WHERE node = ?", node.name)[0]
            for partition in range(0 if highest is None else highest + 1):
                yield node.name, partition, self.index.in_log_order(selection, node.name, partition, last_seq)

    def _with_content(self, node: str, number: int, summaries: Iterator[Summary]) -> Iterator[Letter]:
        partition = Partition(str(self.target.layout.node(node).dead_letter_topic), number)
        ahead, behind = tee(summaries)
        for message in read_at(self.target.broker, partition, (each.offset for each in ahead)):
            summary = next(each for each in behind if each.offset == message.offset())
            content = DeadLetter.from_message(message)
            if content and content.time == summary.time:
                yield Letter(summary, replace(content, node=node))  # It may have been renamed since.

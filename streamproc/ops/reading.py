"""Reading topics as an onlooker, outside any consumer group."""

import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Final

from streamproc.broker.interface import Broker, BrokerUnavailable, Fetched, OffsetOutOfRange, Reader
from streamproc.model.records import Message, Partition

_POLL_RECORDS: Final = 500
_WORTH_A_SEEK: Final = 5_000
_PATIENCE_SECONDS: Final = 40  # Longer than Kafka takes to abort the transaction of a killed writer.


def read_between(
    broker: Broker,
    starts: Mapping[Partition, int],
    ends: Mapping[Partition, int],
    at_once: int = _POLL_RECORDS,
) -> Generator[Fetched, None, None]:
    """The committed records from each start up to each end."""
    left = {partition: end for partition, end in ends.items() if starts[partition] < end}
    if not left:
        return
    with closing(broker.reader({partition: starts[partition] for partition in left})) as reader:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while left:
            for fetched in poll(broker, reader, at_once):
                if (end := left.get(fetched.partition)) is None:
                    continue
                if fetched.end >= end:
                    del left[fetched.partition]
                    wanted = [message for message in fetched.messages if message.offset() < end]
                    fetched = fetched._replace(messages=wanted, end=end)
                yield fetched
                deadline = time.monotonic() + _PATIENCE_SECONDS
            if left and time.monotonic() > deadline:
                raise _too_slow(broker, next(iter(left)))


def read_at(broker: Broker, partition: Partition, offsets: Iterable[int]) -> Iterator[Message]:
    """The records at these ascending offsets, less those that have been deleted."""
    wanted = iter(offsets)
    if (offset := next(wanted, None)) is None:
        return
    with closing(broker.reader({partition: offset})) as reader:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while offset is not None:
            for fetched in poll(broker, reader):
                for message in fetched.messages:
                    while offset is not None and offset <= message.offset():
                        if offset == message.offset():
                            yield message
                        offset = next(wanted, None)
                while offset is not None and offset < fetched.end:
                    offset = next(wanted, None)
                if offset is not None and offset > fetched.end + _WORTH_A_SEEK:
                    reader.seek(partition, offset)
                if fetched.messages:
                    deadline = time.monotonic() + _PATIENCE_SECONDS
            if offset is not None and time.monotonic() > deadline:
                raise _too_slow(broker, partition)


def follow(broker: Broker, starts: Mapping[Partition, int]) -> Iterator[Fetched]:
    """The committed records from each start on, for ever."""
    with closing(broker.reader(starts)) as reader:
        while True:
            yield from poll(broker, reader)


def _too_slow(broker: Broker, partition: Partition) -> BrokerUnavailable:
    return BrokerUnavailable(f"could not read {partition} at {broker.location} in {_PATIENCE_SECONDS} s")


def poll(broker: Broker, reader: Reader, at_once: int = _POLL_RECORDS) -> list[Fetched]:
    try:
        return reader.poll(at_once, 0.1)
    except OffsetOutOfRange as error:  # Purged under our feet: go on with what is left.
        first = broker.offsets([error.partition], "earliest")[error.partition]
        reader.seek(error.partition, first)
        return [Fetched(error.partition, [], first, caught_up=False)]

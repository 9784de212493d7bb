"""W4 at a trickle: from when an order is due to be sent until its committed output is read."""

import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

import orjson
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.harness import Bench, Figures, Target, WrongOutput
from benchmarks.peers.contest import Contender, with_outputs
from benchmarks.w1 import PARTITIONS
from benchmarks.w4_work import ROUTED, UNROUTED, W4, streamproc

RATE = 47  # A prime, so that records fall evenly over the time between two commits.
WARM_UP, TIMED = range(50), range(50, 300)
_PATIENCE = 60


def measure(bench: Bench) -> Iterator[Target]:
    contenders = {
        "one node": partial(_trickle, bench, streamproc("one_node", until_done=False), UNROUTED),
        "chained": partial(_trickle, bench, streamproc("chained", until_done=False), ROUTED),
    }
    one, chained = bench.compare(f"W4 at {RATE} records/s", contenders).values()
    ratio = chained["ms at p50"] / one["ms at p50"]
    yield Target("W4 chained, median latency, times one node's", ratio, at_most=1.2)


def _trickle(bench: Bench, contender: Contender, outputs: Sequence[str]) -> Figures:
    work = W4(bench, bench.topic(PARTITIONS), TIMED.stop, outputs=outputs)
    place = {"bootstrap.servers": bench.brokers}
    producer = Producer(place | {"enable.idempotence": True, "partitioner": "murmur2_random", "linger.ms": 0})
    reader = Consumer(place | {"group.id": bench.name(), "fetch.wait.max.ms": 5})
    with with_outputs(work) as (name, target), closing(reader):
        topics = [target + output for output in work.outputs]
        reader.assign([TopicPartition(topic, number, 0) for topic in topics for number in range(PARTITIONS)])
        log = bench.folder / f"{name}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(contender(work, name, target), stdout=output, stderr=output)
        try:
            _latencies(work, WARM_UP, producer, reader)
            cuts = statistics.quantiles(_latencies(work, TIMED, producer, reader), n=10)
        except WrongOutput as error:
            raise WrongOutput(f"{error}:\n{log.read_text()[-3000:]}") from None
        finally:
            process.terminate()
            process.wait()
        work.check(target)
    return {"ms at p50": cuts[4] * 1000, "ms at p90": cuts[8] * 1000}


def _latencies(work: W4, numbers: range, producer: Producer, reader: Consumer) -> list[float]:
    """Sends these orders, and waits for all that they give."""
    began = time.perf_counter()
    due = {number: began + index / RATE for index, number in enumerate(numbers)}
    unsent, latencies = list(reversed(numbers)), []
    awaited = {number for number in numbers if not work.is_screened(number)}
    while awaited or unsent:
        if time.perf_counter() > due[numbers[-1]] + _PATIENCE:
            raise WrongOutput(f"{len(awaited)} of {len(numbers)} orders did not come out")
        while unsent and due[unsent[-1]] <= time.perf_counter():
            key, value = work.record(unsent.pop())
            producer.produce(work.source, value, key)
        if (message := reader.poll(0.001)) is not None:
            number = orjson.loads(message.value() or b"")["n"]
            if number not in awaited:
                raise WrongOutput(f"order {number} is repeated, or should have been screened out")
            awaited.remove(number)
            latencies.append(time.perf_counter() - due[number])
    producer.flush()
    return latencies

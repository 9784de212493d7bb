"""A topology with a node for each browser test, so that the tests can share one console."""

import itertools
import time
from contextlib import closing

from streamproc import Context, Lineage, Topology, Tumbling
from streamproc.connectors.codecs import BytesCodec
from streamproc.connectors.registry import SchemaRegistry
from streamproc.metadata.dead_letters import DeadLetter
from streamproc.model.identity import Appearance

NODES = ("ticks", "twice", "classes", "search", "pages", "jobs")
PAYMENT = {"type": "record", "name": "Payment", "fields": [{"name": "cents", "type": "long"}]}
received = []
_offsets = itertools.count()


def take_corrected(value, ctx: Context):
    if not ctx.is_manual_retry:
        raise ValueError("it needs correcting")
    received.append(value)


def book(cents):
    if cents < 0:
        raise ValueError("a negative amount")


def build(params):
    app = Topology(params["name"], lineage=Lineage(sample_every=1), on_item_failure="dead_letter")
    for name in NODES:
        app.topic(name).deliver(name, lambda value: None)
    app.topic("bytes", codec=BytesCodec()).deliver("binary", take_corrected)
    app.topic("payments", codec=SchemaRegistry(params["registry"]).avro(PAYMENT)).deliver(
        "avro", take_corrected
    )
    app.topic("entries").transform("enter").deliver("book", book, on_item_failure="hold")
    app.topic("sales").transform("check").aggregate(
        "total", key=lambda _: "DE", window=Tumbling(10**10), initial=int, fold=lambda n, _: n + 1
    ).to_topic("totals")
    return app


def write(target, topic, rows):
    with closing(target.broker.producer(None)) as producer:
        producer.write(topic, rows, 0)
        producer.commit()


def add_letters(target, node, keys, error="ValueError", at=None):
    """As a worker would write them, which takes much longer."""
    letters = [
        DeadLetter(
            topology=target.layout.name,
            node=node,
            step=node,
            key=str(key).encode(),
            value=b"{}",
            headers=[],
            origin=Appearance(node, 0, next(_offsets), 0),
            error_type=error,
            error_message="it went wrong",
            stacktrace="",
            attempts=1,
            time=at or time.time(),
            envelope={},
        )
        for key in keys
    ]
    write(target, target.layout.node(node).dead_letter_topic, [each.to_row() for each in letters])

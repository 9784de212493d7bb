"""A topology on the embedded log, with its commands called in this process."""

import json
import sqlite3
from collections import defaultdict
from contextlib import closing, contextmanager
from zlib import crc32

from streamproc.broker.interface import TopicSpec
from streamproc.broker.settings import Connection, open_broker
from streamproc.cli.common import Settings, open_target
from streamproc.metadata.provision import partitions_of
from streamproc.ops.reading import read_between
from tests.ops.shop import finish, invoke


class Job:
    """Its producer places keys by CRC-32, as librdkafka does and Java does not."""

    def __init__(self, site, module, **params):
        self.site, self.module, self.params = site, module, {"name": site.name, **params}
        self.connection = Connection.resolve(None, None, site.folder / ".streamproc")

    def broker(self):
        return closing(open_broker(self.connection))

    @contextmanager
    def target(self):
        with open_target(Settings(self.connection, self.params), self.module.__file__, None) as target:
            yield target

    def create(self, topic, partitions):
        with self.broker() as broker:
            broker.create_topics(
                [TopicSpec(self.site.topic(topic), partitions, None, {"retention.ms": "-1"})]
            )

    def grow(self, topic, partitions):
        topic = topic if "." in topic else self.site.topic(topic)
        with closing(sqlite3.connect(self.connection.data_dir / "log.sqlite")) as sql, sql:
            sql.execute("UPDATE topics SET partitions = ? WHERE name = ?", (partitions, topic))
            query = "INSERT OR IGNORE INTO partitions (topic, number) VALUES (?, ?)"
            sql.executemany(query, [(topic, number) for number in range(partitions)])

    def send(self, topic, values, partition=None):
        topic = self.site.topic(topic)
        with self.broker() as broker, closing(broker.producer(None)) as producer:
            count = broker.partition_counts([topic])[topic]
            for value in values:
                key = value["user"].encode()
                row = json.dumps(value).encode(), key, 1_000_000 + value["n"], None
                producer.write(topic, [row], crc32(key) % count if partition is None else partition)
            producer.commit()

    def read(self, topic):
        """The values, by key and in order."""
        topic, found = self.site.topic(topic), defaultdict(list)
        with self.broker() as broker:
            partitions = partitions_of([topic], broker.partition_counts([topic]))
            bounds = (broker.offsets(partitions, where) for where in ("earliest", "end"))
            for fetched in read_between(broker, *bounds):
                for message in fetched.messages:
                    found[message.key().decode()].append(message.value() and json.loads(message.value()))
        return dict(found)

    def start(self, *arguments):
        return self.site.start(self.module.__file__, *arguments, params=self.params)

    def finish(self, **options):
        finish(self.site, self.module.build(self.params), **options)

    def do(self, *arguments, **options):
        __tracebackhide__ = True
        params = (f"--param={name}={value}" for name, value in self.params.items())
        return invoke(self.site, *arguments, self.module.__file__, *params, **options)

    def repartition(self, node, partitions, *more, **options):
        __tracebackhide__ = True
        return self.do(
            "node", "repartition", "--node", node, "--partitions", partitions, "--yes", *more, **options
        )

    def status(self):
        return {row["node"]: row for row in self.do("status", "--json").rows}

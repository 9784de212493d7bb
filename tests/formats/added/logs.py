"""An embedded log as lines of JSON, so that a small fixture can be read. Bytes are written as Latin-1."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from streamproc.broker.sqlite import batches
from streamproc.broker.sqlite.database import Database

LOG = Path(".streamproc/log.sqlite")


def recoded(part, kind, convert):
    if isinstance(part, list | tuple):
        return tuple(recoded(each, kind, convert) for each in part)
    return convert(part, "latin-1") if isinstance(part, kind) else part


def dump(file):
    with closing(sqlite3.connect(LOG)) as sql:
        lines = [
            [table, *row]
            for table in ("topics", "partitions", "commits")
            for row in sql.execute(f"SELECT * FROM {table} ORDER BY 1, 2, 3")
        ]
        for *partition, blob in sql.execute("SELECT topic, number, records FROM batches ORDER BY 1, 2, last"):
            for each in batches.decode(blob):
                lines.append(["record", *partition, each.offset(), *recoded(each.row(), bytes, bytes.decode)])
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))


def load(text):
    with closing(Database(LOG)) as database, database.writing() as sql:
        for table, *row in map(json.loads, text.splitlines()):
            if table == "record":
                table, row = "batches", batch_of(*row)
            sql.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def batch_of(topic, number, offset, *record):
    value, key, timestamp, headers = recoded(record, str, str.encode)
    row = value, key, timestamp, [(name.decode(), data) for name, data in headers or ()]
    return topic, number, offset, timestamp, timestamp, batches.encode([offset], [row], timestamp)

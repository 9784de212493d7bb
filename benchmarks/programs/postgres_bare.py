"""Upserts as a bare loop, in each of psycopg's quick ways. Its one argument is JSON.

It knows the columns and how many records there are, writes only a key's last change in each batch, commits
offsets without waiting, and handles no error.
"""

import sys
from operator import itemgetter
from typing import Any

import orjson
import psycopg
from confluent_kafka import Consumer

TYPES = {"id": "int8", "customer": "text", "country": "text", "cents": "int8", "paid": "bool", "note": "text"}
TYPED = ", ".join(f"{name} {kind}" for name, kind in TYPES.items())
CHANGES = ", ".join(f"{name} = excluded.{name}" for name in list(TYPES)[1:])
UPSERT = (
    f"INSERT INTO orders ({', '.join(TYPES)}) SELECT * FROM {{}} ON CONFLICT (id) DO UPDATE SET {CHANGES}"
)
as_tuple = itemgetter(*TYPES)


def copy(database: psycopg.Connection[Any], rows: list[dict[str, Any]]) -> None:
    with database.cursor().copy("COPY staged FROM STDIN (FORMAT BINARY)") as stream:
        stream.set_types(list(TYPES.values()))
        for row in map(as_tuple, rows):
            stream.write_row(row)
    database.execute(UPSERT.format("staged"))


def json(database: psycopg.Connection[Any], rows: list[dict[str, Any]]) -> None:
    given = f"json_to_recordset(%s::json) AS given({TYPED})"
    database.execute(UPSERT.format(given), [orjson.dumps(rows).decode()])


def unnest(database: psycopg.Connection[Any], rows: list[dict[str, Any]]) -> None:
    given = f"unnest({', '.join(f'%b::{kind}[]' for kind in TYPES.values())})"
    database.execute(UPSERT.format(given), [[row[name] for row in rows] for name in TYPES])


def main(job: dict[str, Any]) -> None:
    own = {"group.id": job["name"], "auto.offset.reset": "earliest", "enable.partition.eof": False}
    consumer: Any = Consumer(job["consumer"] | own | {"enable.auto.offset.store": True})
    consumer.subscribe([job["source"]])
    write, left = {"copy": copy, "json": json, "unnest": unnest}[job["job"]], job["records"]
    with psycopg.connect(job["dsn"]) as database:
        database.execute(f"CREATE TEMPORARY TABLE staged ({TYPED}) ON COMMIT DELETE ROWS")
        while left:
            if messages := consumer.consume(min(2000, left), 0.01):
                left -= len(messages)
                latest = {(row := orjson.loads(message.value()))["id"]: row for message in messages}
                write(database, list(latest.values()))
                database.commit()
                consumer.commit()
    consumer.close()


if __name__ == "__main__":
    main(orjson.loads(sys.argv[1]))

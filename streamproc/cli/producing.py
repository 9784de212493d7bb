"""`streamproc produce`."""

import codecs
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from io import BufferedReader
from typing import Final, cast

import click
import orjson

from streamproc.broker.interface import TopicSpec, record_size
from streamproc.cli.common import require_topic, with_target
from streamproc.cli.output import say
from streamproc.connectors.codecs import JSON, Codec, passing_decoder
from streamproc.metadata.provision import DEFAULT_RECORD_BYTES
from streamproc.model.errors import DefinitionError, describe
from streamproc.model.records import Row
from streamproc.ops.target import Target
from streamproc.ops.text import plural
from streamproc.ops.topic_codecs import codecs_of

_READ_BYTES: Final = 4 * 1024 * 1024


@click.command()
@with_target
@click.argument("topic", required=False, metavar="TOPIC")
@click.argument("data", required=False)
@click.option("--key", metavar="FIELD", help="The field that holds each record's key.")
@click.option("--value-field", metavar="FIELD", help="Send only this field. A null in it is a tombstone.")
@click.option(
    "--partitions", type=click.IntRange(1, 10_000), help="For a topic that is created.  [default: 1]"
)
@click.option("--raw", is_flag=True, help="Send each line's bytes as they are, JSON or not.")
def produce(
    target: Target,
    topic: str | None,
    data: str | None,
    key: str | None,
    value_field: str | None,
    partitions: int | None,
    raw: bool,
) -> None:
    """Write JSON Lines from DATA or standard input to a topic, which is created if it is missing.

    A file is checked to its end before anything is written.

    \b
    Example:
      streamproc produce orders.py orders.raw orders.jsonl --key customer_id
      echo '{"id": 7, "row": null}' | streamproc produce mirror.py customers --key id --value-field row
    """
    topic = require_topic(topic)
    if raw and (key or value_field):
        raise click.UsageError("--key and --value-field need JSON, so they do not go with --raw")
    broker = target.broker
    existing = broker.partition_counts([topic]).get(topic)
    if existing and partitions not in (None, existing):
        raise DefinitionError(f'topic "{topic}" has {plural(existing, "partition")}; leave out --partitions')
    limit = broker.max_record_bytes([topic])[topic] if existing else DEFAULT_RECORD_BYTES - 128
    lines = _Lines(*codecs_of(target, topic), key, value_field, raw, limit)
    with _open(data) as stream:
        if stream.seekable():
            start = stream.tell()
            for _ in lines.batches(stream):
                pass
            stream.seek(start)
        if not existing:
            _warn_if_unread(target, topic)
            broker.create_topics([TopicSpec(topic, partitions or 1, target.layout.replication_factor, {})])
        count = 0
        try:
            with closing(broker.producer(None)) as producer:
                for rows in lines.batches(stream):
                    producer.write(topic, rows)
                    producer.commit()
                    count += len(rows)
        finally:
            say(f"wrote {plural(count, 'record')} to {topic}", err=True)


def _warn_if_unread(target: Target, topic: str) -> None:
    """A mistyped name would be created, and its records would wait there unseen."""
    if topic not in (inputs := target.layout.input_topics):
        known = f"; it reads {', '.join(inputs)}" if inputs else ""
        say(f'warning: creating "{topic}", which is no input of "{target.layout.name}"{known}', err=True)


def _open(data: str | None) -> BufferedReader:
    try:
        return cast(BufferedReader, click.open_file(data or "-", "rb"))
    except OSError as error:
        raise DefinitionError(f"cannot read {data}: {error.strerror}") from None


@dataclass(frozen=True)
class _Lines:
    codec: Codec
    key_codec: Codec
    key_field: str | None
    value_field: str | None
    raw: bool
    limit: int

    def batches(self, stream: BufferedReader) -> Iterator[list[Row]]:
        """Whatever has arrived makes a batch, so that a slow pipe is not kept waiting."""
        number, rest, ended = 0, b"", False
        while not ended:
            chunk = stream.read1(_READ_BYTES)
            lines = (rest + chunk).split(b"\n")
            ended = not chunk or len(lines[-1]) > self.limit
            rest = b"" if ended else lines.pop()
            rows: list[Row] = []
            for line in lines:
                number += 1
                try:
                    if line.strip():
                        rows.append(self._row(line.removeprefix(codecs.BOM_UTF8) if number == 1 else line))
                except Exception as error:  # A user's codec may raise anything.
                    yield rows
                    raise DefinitionError(f"line {number}: {describe(error)}") from None
            yield rows

    def _row(self, line: bytes) -> Row:
        self._check_size(len(line))
        line = line.removesuffix(b"\r")
        if self.raw:
            return line, None, 0, None
        try:
            value = passing_decoder(JSON, [self.codec])(line)
        except orjson.JSONDecodeError as error:
            raise DefinitionError(f"not JSON ({error.msg}); mend it, or send it with --raw") from None
        key = None
        if self.key_field is not None:
            key = _encoded_field(value, self.key_field, self.key_codec, "key")
        if self.value_field is not None:
            data = _encoded_field(value, self.value_field, self.codec, "value")
        else:
            data = line if self.codec is JSON else self.codec.encode(value)
        row: Row = data, key, 0, None
        self._check_size(record_size(row))
        return row

    def _check_size(self, size: int) -> None:
        if size > self.limit:
            raise DefinitionError(f"the topic takes at most {self.limit:,} bytes a record")


def _encoded_field(line: object, field: str, codec: Codec, part: str) -> bytes | None:
    if not isinstance(line, dict) or field not in line:
        raise DefinitionError(f'there is no field "{field}" to take the {part} from')
    return None if line[field] is None else codec.encode(line[field])

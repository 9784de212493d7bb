"""`streamproc tail`."""

from contextlib import suppress

import click

from streamproc.cli.common import json_option, require_topic, with_target
from streamproc.metadata.provision import partitions_of
from streamproc.model.envelope import is_watermark, unseal
from streamproc.model.errors import DefinitionError
from streamproc.ops.reading import follow, read_between
from streamproc.ops.target import Target
from streamproc.ops.text import Payload, inert, json_line, record_json
from streamproc.ops.topic_codecs import codecs_of, readable


@click.command()
@with_target
@click.argument("topic", required=False, metavar="TOPIC")
@click.option("--until-done", is_flag=True, help="Stop at the end that the topic has now.")
@click.option("--latest", is_flag=True, help="Start at the end, not at the beginning.")
@json_option
def tail(target: Target, topic: str | None, until_done: bool, latest: bool, as_json: bool) -> None:
    """Print a topic's committed records as key and value, and wait for more.

    \b
    Example:
      streamproc tail orders.py orders.enriched --until-done --json
    """
    topic = require_topic(topic)
    broker = target.broker
    partitions = partitions_of([topic], broker.partition_counts([topic]))
    if not partitions:
        raise DefinitionError(f'topic "{topic}" does not exist at {broker.location}')
    codec, key_codec = codecs_of(target, topic)
    is_ours = any(topic == node.in_topic for node in target.layout.nodes)
    starts = broker.offsets(partitions, "stable" if latest else "earliest")
    batches = (
        read_between(broker, starts, broker.offsets(partitions, "end"))
        if until_done
        else follow(broker, starts)
    )
    with suppress(KeyboardInterrupt):
        for fetched in batches:
            lines = []
            for message in fetched.messages:
                envelope, headers = unseal(message.headers()) if is_ours else ({}, message.headers())
                if is_watermark(envelope):
                    continue
                key, value = readable(key_codec, message.key()), readable(codec, message.value())
                if as_json:
                    where = {"partition": fetched.partition.number, "offset": message.offset()}
                    when = {"timestamp": message.timestamp()[1] / 1000}
                    lines.append(json_line(record_json(key, value, headers) | when | where))
                else:
                    shown = [value] if key is None else [key, value]
                    lines.append("\t".join(inert(str(Payload.of(each, maybe_json=False))) for each in shown))
            if lines:
                click.echo("\n".join(lines))

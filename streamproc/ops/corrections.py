"""A dead letter's value as an operator reads it, and a corrected one as its node will."""

import re
from typing import Final

import orjson

from streamproc.connectors.codecs import JSON, BytesCodec, Codec, JsonCodec, TextCodec, passing_decoder
from streamproc.metadata.dead_letters import DeadLetter
from streamproc.model.errors import DefinitionError, describe
from streamproc.ops.target import Target
from streamproc.ops.text import Payload
from streamproc.ops.topic_codecs import codecs_of, readable

# JSON is put on one line without being written afresh, so that long numbers keep their digits.
_STRING_OR_SPACE: Final = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*")|\s+')


def shown_value(target: Target, letter: DeadLetter) -> Payload:
    return Payload.of(readable(_codec(target, letter), letter.value))


def corrected_value(target: Target, letter: DeadLetter, data: bytes, *, raw: bool) -> bytes:
    """JSON is put into the topic's own format, if the code is at hand to say what that is."""
    codec = _codec(target, letter)
    if raw or isinstance(codec, TextCodec | BytesCodec):
        return data
    try:
        value = passing_decoder(JSON, [codec])(data)
    except orjson.JSONDecodeError as error:
        raise DefinitionError(f"the corrected value is not JSON ({error}); mend it, or send it raw") from None
    try:
        return _STRING_OR_SPACE.sub(rb"\1", data) if isinstance(codec, JsonCodec) else codec.encode(value)
    except Exception as error:  # A user's codec may raise anything.
        raise DefinitionError(f'node "{letter.node}" cannot take that value: {describe(error)}') from None


def _codec(target: Target, letter: DeadLetter) -> Codec:
    if "due" in letter.envelope:  # A timer or a window, which no topic has had.
        return JSON
    inlets = target.plan.nodes[letter.node].inlets if target.plan else {}
    # A stage's letter names the record that its chain began with, and holds what the stage was handed.
    topic = target.layout.node(letter.node).in_topic if "stage" in letter.envelope else letter.origin.topic
    inlet = inlets.get(topic)
    return inlet.codec if inlet else codecs_of(target, topic)[0]

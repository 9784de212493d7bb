"""The one header that streamproc adds to a record on its own topics.

It always stands first, so the fast path spots it with one comparison and leaves that record to the
careful path. It means nothing on a user's topic, and it never carries over to an output.
"""

from typing import Any, Final

import orjson

from streamproc.model.errors import NewerFormat
from streamproc.model.records import Headers

ENVELOPE: Final = "__streamproc"
VERSION: Final = 1

# The fields, all optional:
#   retry       a manual retry: {"topic", "partition", "offset", "timestamp"} of the item's first
#               appearance, and "count", the number of manual retries so far
#   moved       an unread item that a repartition has copied, or one that was parked: the same four fields
#   unreadable  why a source could not parse this row; reading it is an item failure
#   side        which input of a join the record belongs to
#   key         an aggregate's key as it was written, in Latin-1, if the record has its canonical spelling
#   subscriber, claim, answer, too_large
#               between the nodes of a table join; see runtime/state/joins/tables/foreign_key.py
#   mark        a watermark or the end of input; such a record is no item
#   stage       of an item in a chain's stage: {"ordinal", "timestamp"}, for its dead letter to keep
#   due         of a timer or a window, for its dead letter to keep: {"id"}
#   hold        in a dead letter that holds its key, and its manual retry: the item's name
#   release     that name, once the letter is cancelled; such a record is no item
#   lineage     the correlation id and the path so far, on sampled items
Envelope = dict[str, Any]


def is_watermark(envelope: Envelope) -> bool:
    return "mark" in envelope


def seal(envelope: Envelope, headers: Headers | None = None) -> Headers:
    return [(ENVELOPE, orjson.dumps({"v": VERSION, **envelope})), *(headers or ())]


def unseal(headers: Headers | None) -> tuple[Envelope, Headers | None]:
    """Split a record's headers into its envelope, empty if it has none, and the user's own."""
    if not headers or headers[0][0] != ENVELOPE:
        return {}, headers
    try:
        envelope: Envelope = orjson.loads(headers[0][1] or b"")
        version = int(envelope.pop("v"))
    except (ValueError, TypeError, KeyError, AttributeError):
        return {}, headers  # Another program's header of the same name is only data.
    if version > VERSION:
        raise NewerFormat(f"the {ENVELOPE} header", version, VERSION)
    return envelope, headers[1:] or None

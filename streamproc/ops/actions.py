"""The record of who did what, and when. It shares a partition with the dead letters' resolutions."""

import getpass
import os
import socket
import time
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from typing import Final

from streamproc.metadata import control
from streamproc.model.records import Row
from streamproc.ops.target import Target

ACTION_PREFIX: Final = "action/"


@dataclass(frozen=True)
class Action:
    by: str
    verb: str
    what: str
    time: float = field(default_factory=time.time)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def row(self, **facts: object) -> Row:
        """Writing it again, with later facts, replaces it."""
        entry = {"time": self.time, "by": self.by, "action": self.verb, "what": self.what, **facts}
        return control.control_row(ACTION_PREFIX + self.id, entry)


def record(target: Target, action: Action, steering: list[Row] | None = None) -> None:
    """Write down the action, together with its changes to the steering partition."""
    topic = target.layout.control_topic
    with closing(target.broker.producer(None)) as producer:
        producer.write(topic, steering or [], control.STEERING)
        producer.write(topic, [action.row()], control.RESOLUTIONS)
        producer.commit()


def outcome_of(entry: control.Entry) -> str | None:
    """Of a retry or a cancellation. An unfinished one is under way, or lost its process or broker."""
    if "total" not in entry:
        return None
    return str(entry.get("ended") or ("finished" if entry["count"] == entry["total"] else "unfinished"))


def local_operator() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"

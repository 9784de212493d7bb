"""Letters from before a repartition reach their keys, in the format and at the time that they had."""

import json
import sys
from pathlib import Path

from streamproc import Topology, Tumbling
from tests.ops.shop import invoke
from tests.repartition.support import Job

USERS = [f"u{number}" for number in range(6)]


class Pairs:
    """Its values differ from those of plain JSON, and it cannot write them."""

    can_encode = False

    def decode(self, data):
        return json.loads(data)["n"], json.loads(data)["user"]

    def encode(self, value):
        raise NotImplementedError


def build(params):
    name = params["name"]

    def checked(n):
        if n == 1 and not Path(params["folder"], "mended").exists():
            raise ValueError("bad")
        return n

    app = Topology(name, on_item_failure="dead_letter")
    if params["kind"] == "aggregate":
        items = app.topic(f"{name}-in", codec=Pairs(), event_time=lambda pair: 5000 + pair[0])
        stream = items.aggregate(
            "node", window=Tumbling(100), initial=list, fold=lambda seen, pair: [*seen, checked(pair[0])]
        )
    else:
        left, right = app.topic(f"{name}-in"), app.topic(f"{name}-right")
        stream = left.join_table("node", right, how="left", foreign_key=lambda row: str(checked(row["n"])))
    stream.to_topic(f"{name}-out")
    return app


def with_letters(site, kind):
    job = Job(site, sys.modules[__name__], folder=site.folder, kind=kind)
    for topic in ("in", "right"):
        job.create(topic, 2)
    job.send("in", [{"n": n, "user": user} for n in (0, 1) for user in USERS])
    job.finish()
    (site.folder / "mended").touch()
    return job


def retry_all(job):
    assert "retried 6" in invoke(job.site, "dlq", "retry", "--all", "--topology", job.site.name).stdout


def test_a_letter_and_an_unread_item_keep_their_topics_codec_and_event_time(embedded_site):
    job = with_letters(embedded_site, "aggregate")
    job.send("in", [{"n": 2, "user": user} for user in USERS])
    job.repartition("node", 5)
    retry_all(job)
    job.send("in", [{"n": 3, "user": user} for user in USERS])
    job.finish(flush=True)
    assert job.read("out") == {
        user: [{"key": user, "start": 5000, "end": 5100, "value": [0, 2, 1, 3]}] for user in USERS
    }


def test_a_table_joins_letter_counts_only_if_its_row_has_not_changed_since(embedded_site):
    job = with_letters(embedded_site, "table join")
    job.repartition("node-subscribe", 5)
    job.send("in", [{"n": 2, "user": user} for user in USERS[:3]])
    job.finish()
    retry_all(job)
    job.finish()
    rows = {key: values[-1]["left"]["n"] for key, values in job.read("out").items()}
    assert rows == dict(zip(USERS, [2, 2, 2, 1, 1, 1], strict=True))

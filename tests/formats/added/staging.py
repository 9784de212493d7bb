"""Takes each topology of `scenes` to its moment. A function's name is that of its topology and its file."""

from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pyarrow
import pyarrow.parquet

from streamproc import NodeFailed, RunContext
from streamproc.ops.resolving import Resolution
from streamproc.runtime.state.agenda import NO_TIME
from streamproc.runtime.state.timekeeping import Timekeeper
from streamproc.windows.layout import ALARM
from tests.formats.added.bank import send
from tests.formats.write import cli, save


def run(app, **options):
    app.run(until_done=True, instance_id="worker", **options)


def rows(*records):
    """Each is a key, a time and `n`."""
    send({"rows": [(key, at, {"n": n}) for key, at, n in records]})


def updates(scenes, _):
    rows(("ann", 3610, 1), ("ann", 3620, 2), ("bob", 3630, 4), ("ann", 5, 8))
    run(scenes.updates())


def spelling(scenes, _):
    send({"rows": [("a", 10, {"shop": 1.0, "n": 1})]})
    run(scenes.spelling())
    send({"rows": [("a", 20, {"shop": 1, "n": 2}), ("a", 30, {"shop": 2.0, "n": 4})]})
    run(scenes.spelling(), nodes=["sum-rekey"])


def fan_out(scenes, _):
    """One of four owners has heard of the change. A claim, an answer and a subscription are unread."""
    owners = [(name, 1, {"branch": "x"}) for name in ("ann", "bob", "cy", "dee")]
    send(
        {
            "owners": [*owners, ("eve", 1, {"branch": "bad"})],
            "branches": [("x", 1, "Oslo"), ("bad", 1, "Bodo")],
        }
    )
    run(app := scenes.fan_out(mended=False))
    send({"branches": [("x", 2, "Bergen")]})
    run(app, nodes=["served-right"])
    context = RunContext()

    def stop_once_owed(_, line):
        if line.agenda.first_unsettled(ALARM) < NO_TIME:
            context.cancellation.set()
        return False

    with (
        patch("streamproc.windows.table_join.MOST_ANSWERS", 1),
        patch.object(Timekeeper, "_may_take", stop_once_owed),
    ):
        app.run(context=context, instance_id="worker", nodes=["served-match"])
    send({"owners": [("cy", 3, {"branch": "y"}), ("fay", 3, {"branch": "x"})]})
    run(app, nodes=["served-left", "served-subscribe"])


def too_large(scenes, _):
    """Every pair counts as too large, which keeps the fixture small."""
    send({"owners": [("ann", 1, {"branch": "x"})], "branches": [("x", 1, "Oslo")]})
    run(app := scenes.too_large(), nodes=["served-right"])
    run(app, nodes=["served-left", "served-subscribe"])
    with patch("streamproc.runtime.state.joins.tables.foreign_key.record_size", return_value=2**30):
        run(app, nodes=["served-match"])


def moved(scenes, _):
    rows(("ann", 10, 1))
    run(scenes.moved())
    rows(("ann", 20, 2), ("bob", 30, 3))
    Path("app.py").write_text("from scenes import moved\napp = moved()\n")
    cli("node", "repartition", "app.py", "--node", "count", "--partitions", "2", "--yes")


def due(scenes, _):
    """Of each node's two dead letters, one has a manual retry that is unread."""
    rows(("ann", 10, 1), ("bob", 11, 2))
    run(scenes.due(mended=False), flush=True)
    cli("dlq", "retry", "--id", "arm-0-0", "--id", "sum-0-0", "--topology", "due")


def release(scenes, _):
    rows(("ann", 10, -1), ("ann", 20, 2), ("bob", 30, -3), ("bob", 40, 4))
    run(scenes.release(mended=False))
    cli("dlq", "cancel", "--id", "check-0-0", "--topology", "release")


def actions(scenes, _):
    def dlq(*arguments):
        cli("dlq", *arguments, "--topology", "actions")

    def stop_after_one(resolution, on_progress, go=Resolution.run):
        go(resolution, lambda done: resolution.stop("another@host"))

    rows(*((f"key{n}", n, -n) for n in range(1, 6)))
    run(scenes.actions(mended=False))
    dlq("retry", "--id", "check-0-0", "--value", '{"n": 7}')
    dlq("cancel", "--id", "check-0-1")
    with patch.object(Resolution, "run", stop_after_one):
        dlq("retry", "--all", "--rate", "1")


def recovered(scenes, _):
    rows(("ann", 10, -1))
    with suppress(NodeFailed):
        run(scenes.recovered(mended=False))
    run(scenes.recovered())


def renamed(scenes, _):
    rows(("ann", 10, 1))
    run(scenes.checked("renamed"))
    run(scenes.renamed())


def tuples(scenes, _):
    rows(("ann", 10, 2))
    run(scenes.tuples(version=1))
    run(scenes.tuples())


def partners(scenes, _):
    send({"receipts": []})
    rows(("ann", 10, 1))
    run(scenes.partners())


def files(scenes, target):
    """The last line has no end, and a date can be read in two ways."""
    Path("rows.csv").write_text("n,day\n1,2025-03-01\n2,01/02/2025\n3,2025-03-03")
    pyarrow.parquet.write_table(pyarrow.table({"n": [1, 2]}), "rows.parquet")
    run(scenes.files(), nodes=["csv", "parquet"])
    save(
        target / "files.json", {file.name: file.read_bytes().hex() for file in sorted(Path().glob("rows.*"))}
    )


def lake(scenes, _):
    """The first window's file is closed, and the store takes nothing."""
    rows(("ann", 10, 1), ("ann", 20, 2), ("ann", 9000, 3))
    context = RunContext()

    def refuse(*_, again):
        context.cancellation.set()
        raise OSError("the store is down")

    with patch("streamproc.connectors.parquet.lake.Lake.publish", refuse):
        scenes.lake().run(context=context, instance_id="worker")


ALL = (
    updates,
    spelling,
    fan_out,
    too_large,
    moved,
    due,
    release,
    actions,
    recovered,
    renamed,
    tuples,
    partners,
    files,
    lake,
)

"""`to_parquet` behind `on_item_failure="hold"`."""

from streamproc.runtime.state.hold import manager
from tests.parquet.conftest import files_in, query
from tests.repartition.support import Job
from tests.runtime.state.hold import ledger


def test_a_finite_run_publishes_the_rows_that_it_releases_into_closed_windows(
    embedded_site, lake, monkeypatch
):
    monkeypatch.setattr(manager, "_MOST_RELEASED", 10)
    job = Job(embedded_site, ledger, lake=str(lake))
    job.create("in", 1)
    job.send("in", [{"user": "ann", "n": 0, "bad": True}, {"user": "bob", "n": 1}])
    job.send("in", ({"user": "ann", "n": n} for n in range(2, 40)))
    job.finish(flush=True)
    assert query(lake, "n") == [(1,)]
    job.repartition("book", 2)
    job.do("dlq", "cancel", "--all")
    job.finish()
    assert query(lake, "n") == [(n,) for n in range(1, 40)]
    assert max(int(file.name.split("-")[2]) for file in files_in(lake)) < 100

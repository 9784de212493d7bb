"""Each added format, with its version raised to 9, is refused in so many words."""

import shutil
from contextlib import closing

import pytest
from rocksdict import Options, Rdict

from streamproc import StreamprocError
from tests.formats.added import bank
from tests.formats.test_newer import REFUSAL, change, change_records
from tests.ops.shop import finish, invoke


def change_checkpoints(old, new):
    change("UPDATE commits SET metadata = replace(metadata, ?, ?)", old, new)


def change_state(node, old, new):
    shutil.rmtree(".streamproc/state")
    change_records(f"bank.{node}.changelog", old, new)


def newer_local_copy():
    with closing(Rdict(".streamproc/state/bank/worker.0/watch/v2", Options(raw_mode=True))) as store:
        store[b"\0\0\0\0#position"] = b"9" + store[b"\0\0\0\0#position"][1:]


def change_control(version, field):
    change_records("bank.control", b'{"v":%d,"%b"' % (version, field), b'{"v":9,"%b"' % field)


# Each with the node that meets it.
FOR_WORKERS = {
    "chain's counts": ("head", lambda: change_checkpoints('"stages":[1,', '"stages":[9,')),
    "count of held keys": ("book", lambda: change_checkpoints('"hold":[1,', '"hold":[9,')),
    "held key": ("book", lambda: change_state("book", b'[1,["entries', b'[9,["entries')),
    "Parquet file": ("lake", lambda: change_state("lake", b'{"version":1', b'{"version":9')),
    "timers and stored items": ("watch", lambda: change_state("watch", b"spst\x01", b"spst\x09")),
    "table join": ("named", lambda: change_state("named", b"spst\x01", b"spst\x09")),
    "local copy": ("watch", newer_local_copy),
    "generation": ("balance", lambda: change_control(2, b"number")),
    "move": ("balance", lambda: change_control(1, b"number")),
    "classes": ("balance", lambda: change_control(1, b"version")),
    "spelling of keys": ("running", lambda: change_control(1, b"spelling")),
}


@pytest.mark.parametrize("format", FOR_WORKERS)
def test_a_worker_refuses_a_newer(format, stored):
    node, edit = FOR_WORKERS[format]
    edit()
    with pytest.raises(StreamprocError, match=REFUSAL):
        finish(stored, bank.bank(), nodes=[node], instance_id="worker")


def test_a_worker_refuses_state_of_a_newer_version_of_the_code(stored):
    change_state("balance.g2", b'["v",2,', b'["v",9,')
    with pytest.raises(StreamprocError, match="state has version 9, and this code reads up to version 2"):
        finish(stored, bank.bank(), nodes=["balance"])


def test_a_worker_refuses_a_kind_of_state_that_it_does_not_know(stored):
    change_checkpoints("aggregate over all time", "something to come")
    with pytest.raises(StreamprocError, match="something to come"):
        finish(stored, bank.bank(), nodes=["running"])


@pytest.mark.parametrize("place", ["writer", "row", "position"])
def test_a_partitioned_sink_refuses_a_newer(place, stored, stored_database):
    if place == "writer":
        change_checkpoints('"v":1,"id"', '"v":9,"id"')
    else:
        edit = "version = 9" if place == "row" else """position = replace(position, '"v":1', '"v":9')"""
        stored_database(f"UPDATE streamproc_positions SET {edit}")
    with pytest.raises(StreamprocError, match=REFUSAL):
        finish(stored, bank.archive(stored_database.dsn))
    assert stored_database.column("SELECT count(*) FROM entries") == [6]


def test_an_import_refuses_a_newer_line(stored, file, exports):
    lines = stored.write(exports["running"][0].replace('"format":1', '"format":9'), "in.jsonl")
    done = invoke(
        stored, "state", "import", file, "--node", "running", lines, "--merge", "--yes", status=None
    )
    assert done.exit_code and "format version 9" in done.stderr

"""This version opens each added format as it was first written, and goes on from it."""

import json
import logging
import re
import shutil
from contextlib import closing
from pathlib import Path

import pyarrow.dataset
import pytest

from streamproc.console.sessions import Sessions
from streamproc.fleet import open_fleet
from streamproc.progress import checkpoint
from tests.formats import samples
from tests.formats.added import bank
from tests.formats.test_going_on import (
    test_the_fixtures_name_no_folder_of_the_machine_that_wrote_them,  # noqa: F401
)
from tests.ops.shop import finish, invoke


def rows(site, topic, topology="bank"):
    return invoke(site, "tail", topic, "--until-done", "--json", "--topology", topology).rows


@pytest.mark.parametrize("local_state", ["kept", "newer"])
def test_every_kind_of_node_goes_on_to_the_right_results(stored, file, local_state, caplog):
    def values(topic):
        return [row["value"] for row in rows(stored, topic)]

    def pairs(topic):
        return sorted((each["left"]["n"], each["right"] and each["right"]["n"]) for each in values(topic))

    def table(topic):
        latest = {row["key"]: row["value"] for row in rows(stored, topic)}
        return {key: pair and (pair["left"]["branch"], pair["right"]) for key, pair in latest.items()}

    assert {row["change"] for row in invoke(stored, "plan", file, "--json").rows} == {"unchanged"}
    for folder in list(Path(".streamproc/state").glob("**/v2")) if local_state == "newer" else ():
        folder.rename(folder.with_name("v9"))
    caplog.set_level(logging.INFO, "streamproc")
    invoke(stored, "dlq", "retry", "--all", file)
    finish(stored, bank.bank(), flush=True, instance_id="worker")
    restored = re.findall(r"restored partition \d from (its local copy|[1-9]\d* changelog)", caplog.text)
    assert {how == "its local copy" for how in restored} == {local_state == "kept"}

    places = {each["n"]: f"entries:0:{each['n'] - 1}:{each['at']}000" for each in entries()}
    assert sorted(values("staged")) == [[n, f"bank.stage:{place}.0"] for n, place in places.items()]
    booked = values("booked")
    assert sorted(booked) == [[n, f"bank.book:{place}"] for n, place in places.items()]
    assert [n for n, _ in booked if n in (2, 3, 6)] == [2, 3, 6]
    assert values("alerts") == [["ann", 140, [1, 5, 4]], ["bob", 150, [2, 3]], ["bob", 300, [2, 3, 6]]]
    totals = [100, -5, 25, 107, 108, 27]
    assert [total for _, total in sorted(values("balances"))] == totals
    assert [each["value"] for each in values("sums")] == totals
    assert pairs("near") == [(1, None), (2, None), (3, 12), (4, 11), (5, 11), (6, None)]
    assert pairs("recent") == [(3, 12), (4, 11), (5, 11)]
    assert pairs("ever") == [(1, 11), (2, 12), (3, 12), (4, 11), (5, 11), (6, 12)]
    assert table("named") == {"ann": ("y", "Ann")}
    assert table("served") == {"ann": None, "bob": ("x", "Bergen")}
    assert pyarrow.dataset.dataset("lake").to_table().sort_by("n").to_pylist() == entries()
    accounts = {row["node"]: row for row in invoke(stored, "status", file, "--json").rows}
    for node in ("stage", "book"):
        assert [accounts[node][name] for name in ("processed", "dead_lettered")] == [6, 1]
    assert not any(row["late"] or row["lag"] for row in accounts.values())


def entries():
    return [value for _, _, value in bank.EARLIER["entries"] + bank.LATER["entries"]]


def test_exported_lines_are_those_of_the_state_and_can_be_imported(stored, file, exports):
    def exported():
        for node in exports:
            Path("out.jsonl").unlink(missing_ok=True)
            invoke(stored, "state", "export", file, "--node", node, "out.jsonl")
            yield node, Path("out.jsonl").read_text().splitlines()

    assert dict(exported()) == exports
    shutil.rmtree(".streamproc")
    bank.send(dict.fromkeys(bank.EARLIER, ()))
    for node, lines in exports.items():
        invoke(
            stored,
            "state",
            "import",
            file,
            "--node",
            node,
            stored.write("\n".join(lines), "in.jsonl"),
            "--yes",
        )
    assert dict(exported()) == exports


def test_a_backfill_keeps_its_start_and_its_end(stored):
    finish(stored, bank.backfill())
    assert [row["value"] for row in rows(stored, "copied", "backfill")] == [2]


def test_a_failure_is_still_shown(stored):
    assert "a negative amount" in invoke(stored, "status", "--topology", "broken", status=None).output


def test_rows_that_were_stored_but_not_committed_are_not_appended_again(stored, stored_database):
    bank.send({"entries": [bank.entry("ann", 7, 300, 3)]})
    finish(stored, bank.archive(stored_database.dsn))
    assert stored_database.column("SELECT n FROM entries ORDER BY n") == [1, 2, 3, 4, 5, 6, 7]


def test_redis_keeps_a_stop_and_an_operators_close(stored_redis, private_redis):
    with closing(open_fleet(private_redis.url, None)) as fleet:
        grant = fleet.store.lease_tokens(samples.STOPPED, wanted=1, batch=1, oldest=0)
        assert grant.stopped_for > samples.CENTURIES / 2
        mended = fleet.store.breakers()["mended"]
        assert (mended.state, mended.closed_at) == ("closed", mended.version)


def test_a_sign_in_lasts(fixtures, tmp_path):
    for name in json.loads((fixtures / "sessions.json").read_text()):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [Sessions(tmp_path).is_open(each) for each in ("a cookie", "another")] == [True, False]


def test_redis_keeps_each_steps_last_success(stored_redis, private_redis):
    with closing(open_fleet(private_redis.url, None)) as fleet:
        assert fleet.store.breakers()["witnessed"].steps == samples.STEPS


def test_a_checkpoint_comes_back_with_its_topic_and_its_unclean_starts(fixtures):
    metadata = (fixtures / "checkpoint.txt").read_text()
    assert checkpoint.decode(samples.LATER_CHECKPOINT.offset, metadata) == samples.LATER_CHECKPOINT

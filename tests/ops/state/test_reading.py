"""`state get`, `list` and `export`, and the console's view of a key."""

import json
from contextlib import closing

import pytest

from streamproc.broker.settings import Connection, open_broker
from streamproc.metadata.provision import partitions_of
from streamproc.ops.state import committed
from streamproc.runtime.state import changelog
from tests.console.serving import serve
from tests.ops.shop import invoke
from tests.ops.state import bank as topology
from tests.ops.state.support import Bank, events
from tests.support.waiting import wait_until
from tests.support.workers import Site

MARKUP = "<b>\x1b[31m"
TOTAL = {"$class": "Total", "count": 2, "amount": {"$Decimal": "0.03"}, "seen": {"$set": [0, 3]}}


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("bank"), "bank") as site:
        bank = Bank(site, "balance,timed,total,pair,visit,ever,slow,fixed,near,always,rows,linked,plain")
        bank.send([*events(range(6)), *events([8], [MARKUP])])
        bank.send(events([1], "a"), "other")
        bank.run()
        yield bank


def event(n, key="a", to=None):
    return {"k": key, "t": 1000 + n, "n": n, "to": to or "ca"[n % 2]}


def sides(rows):
    return sorted((row["side"], row["value"]["n"]) for row in rows)


def test_a_keys_state_is_shown_with_its_timers_and_its_stored_items(bank):
    state, item = bank.get("timed", "a")
    assert state["value"] == {"sum": 0, "last": {"$tuple": [0, {"$Decimal": "1.50"}]}}
    assert (state["timers"], state["clock_timers"]) == ({"quiet": 1030}, {"far": 4_000_000_000})
    assert (item["item"], item["time"]) == (event(3), 1003)
    text = bank.command("state get", "--node", "timed", "--key", "a").stdout
    assert 'timer "quiet": 1970-01-01 00:17:10Z' in text
    assert "an item that waits for the watermark" in text


def test_each_kind_of_aggregate_shows_its_accumulators(bank):
    def windows(node, key="a"):
        return [(row.get("start"), row.get("end"), row["value"]) for row in bank.get(node, key)]

    assert windows("total") == [(990, 1010, TOTAL), (1000, 1020, TOTAL)]
    assert windows("visit") == [(1000, 1007, 2)]
    assert windows("ever") == [(None, None, 2)]
    assert windows("pair", '{"z": "a", "a": 1.0}') == [(1000, 1100, 2)]
    assert bank.get("slow", "a")[0]["owed_update"] == 1003


def test_each_kind_of_join_shows_its_items(bank):
    once = [("left", 0), ("left", 3), ("right", 1)]
    assert sides(bank.get("fixed", "a")) == sorted(once * 2)
    assert sides(bank.get("near", "a")) == sides(bank.get("always", "a")) == once
    assert [row["matched"] for row in bank.get("near", "b")] == [False, False]
    assert sides(bank.get("rows", "a")) == [("left", 3), ("right", 1)]
    assert sides(bank.get("linked-match", "a")) == [("left", 3), ("left", 5), ("right", 1)]
    assert [bank.get("linked-subscribe", key)[0]["value"] for key in "ab"] == ["a", "c"]
    assert [bank.get("linked", key)[0]["value"] for key in "ab"] == [True, False]


@pytest.mark.parametrize(
    "node", ["timed", "total", "visit", "ever", "fixed", "near", "always", "linked-match"]
)
def test_a_key_looks_the_same_without_the_code(bank, node):
    found = invoke(bank.site, "state", "get", "--topology", "bank", "--node", node, "--key", "a", "--json")
    assert found.rows == bank.get(node, "a")


def test_keys_are_listed_in_order_and_stay_text(bank):
    rows = bank.command("state list", "--node", "total", "--json").rows
    assert [(row["key"], row["lines"]) for row in rows] == [(MARKUP, 2), ("a", 2), ("b", 2), ("c", 2)]
    table = bank.command("state list", "--node", "total", "--limit", 2)
    assert "<b>\\x1b[31m" in table.stdout
    assert "and 2 more" in table.stderr


def test_the_null_key_is_found_as_the_list_shows_it(embedded_site):
    bank = Bank(embedded_site, "ever")
    bank.load("ever", [{"key": None, "value": 3, "time": 1000}])
    shown = bank.command("state list", "--node", "ever").stdout.splitlines()[1].split()[0]
    assert [(row["key"], row["value"]) for row in bank.get("ever", shown)] == [(None, 3)]


def test_an_export_goes_to_a_file_whole(bank, tmp_path):
    said = bank.command("state export", "--node", "balance", path := tmp_path / "out.jsonl", "--json")
    assert said.rows[0]["lines"] == 4
    assert (path.read_text(), list(tmp_path.iterdir())) == (bank.export("balance"), [path])
    assert [json.loads(line)["value"]["sum"] for line in path.read_text().splitlines()] == [8, 3, 5, 7]


def test_an_export_replaces_a_file_only_when_told_to(bank, tmp_path):
    (path := tmp_path / "bank.py").write_text("mine")
    refused = bank.command("state export", "--node", "balance", path, status=2)
    assert ("add --yes" in refused.stderr, path.read_text()) == (True, "mine")
    bank.command("state export", "--node", "balance", path, "--yes")
    assert path.read_text() == bank.export("balance")


def test_an_export_fills_an_empty_file_and_leaves_it_private(bank, tmp_path):
    (path := tmp_path / "out").touch(0o600)
    bank.command("state export", "--node", "balance", path)
    assert (path.read_text(), path.stat().st_mode & 0o777) == (bank.export("balance"), 0o600)


def test_an_export_from_where_the_topology_has_never_run_does_not_pass_for_a_backup(bank, tmp_path):
    path, elsewhere = tmp_path / "backup.jsonl", f"--data-dir={tmp_path / 'elsewhere'}"
    refused = bank.command("state export", "--node", "balance", path, elsewhere, status=2)
    assert ("has never run" in refused.stderr, path.exists()) == (True, False)


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        ("get --node balance --key nobody", 1, 'has no state for the key "nobody"'),
        ("get --node plain --key a", 2, "keeps no state"),
        (f"list --node balance --limit {10**30}", 2, "is not in the range"),
        ("list --node nope", 2, 'has no node "nope"'),
        ("export --node balance /no/such/folder/out.jsonl", 1, "No such file or directory"),
    ],
)
def test_a_wrong_request_names_its_cause(bank, command, status, said):
    verb, *arguments = command.split()
    assert said in bank.command(f"state {verb}", *arguments, status=status).stderr


def test_state_is_not_read_by_code_with_another_window(bank, tmp_path):
    with open(topology.__file__) as source:
        (changed := tmp_path / "changed.py").write_text(source.read().replace("Session(4)", "Tumbling(4)"))
    refused = invoke(bank.site, "state", "list", changed, *bank.file[1:], "--node", "visit", status=2)
    assert "holds the state of aggregate over Session(4)" in refused.stderr


def test_the_console_shows_a_keys_state_without_the_code(bank):
    with serve(bank.site, "--topology", "bank") as console:
        assert 'href="/state"' in console.get("/").text
        page = console.get("/state", params={"node": "total", "key": "a"}).text
        assert page.count("&#34;0.03&#34;") == 2
        assert "1970-01-01 00:16:40Z to 1970-01-01 00:17:00Z" in page
        answer = console.get("/api/state", params={"node": "timed", "key": "a"}).json()
        assert answer == {"lines": bank.get("timed", "a"), "more": False}
        marked = console.get("/state", params={"node": "always", "key": MARKUP}).text
        assert "&lt;b&gt;" in marked and "<b>" not in marked
        assert "No state for this key" in console.get("/state?node=total&key=nobody").text
        assert [console.get(f"/api/state?{each}").status_code for each in ("node=plain&key=a", "key=a")] == [
            400,
            400,
        ]


def sums(bank):
    return {row["key"]: row["value"]["sum"] for row in map(json.loads, bank.export("balance").splitlines())}


def test_records_beyond_the_checkpoint_do_not_count_and_a_purge_under_the_reader_does_no_harm(
    embedded_site, monkeypatch
):
    bank = Bank(embedded_site, "balance")
    bank.send(events([1, 2]))
    bank.run()
    positions = committed._positions

    def and_a_worker_goes_on(*arguments):
        found = positions(*arguments)
        monkeypatch.setattr(committed, "_positions", positions)
        for _ in range(runs):
            bank.send(events([1, 2]))
            bank.run()
        return found

    runs = 1
    monkeypatch.setattr(committed, "_positions", and_a_worker_goes_on)
    assert sums(bank) == {"b": 1, "c": 2}
    runs = 2
    monkeypatch.setattr(changelog, "SWEEP_AFTER_BYTES", -1000)
    monkeypatch.setattr(committed, "_positions", and_a_worker_goes_on)
    assert sums(bank) == {"b": 4, "c": 8}


def test_a_gap_in_the_changelog_is_an_error_and_leaves_no_file(embedded_site):
    bank = Bank(embedded_site, "balance")
    for n in (1, 2):
        bank.send(events([n]))
        bank.run()
    with closing(open_broker(Connection.resolve(None, None, embedded_site.folder / ".streamproc"))) as broker:
        topic = f"{embedded_site.name}.balance.changelog"
        broker.purge(dict.fromkeys(partitions_of([topic], {topic: 1}), 1))
    (folder := embedded_site.folder / "exports").mkdir()
    assert "has a gap" in bank.command("state export", "--node", "balance", folder / "out", status=1).stderr
    assert not list(folder.iterdir())


def test_state_whose_checkpoint_is_gone_does_not_pass_for_none(embedded_site, monkeypatch):
    bank = Bank(embedded_site, "balance")
    bank.send(events([1]))
    bank.run()
    with closing(open_broker(Connection.resolve(None, None, embedded_site.folder / ".streamproc"))) as broker:
        broker.delete(f"{embedded_site.name}.balance", [])
    monkeypatch.setattr(committed, "MARKER_SECONDS", 0)
    assert (
        "the checkpoint that goes with it is gone"
        in bank.command("state export", "--node", "balance", status=1).stderr
    )


def test_state_is_read_on_kafka_while_a_worker_runs_and_after_it_is_killed(site):
    bank = Bank(site, "balance", partitions=3)
    worker = site.start(topology.__file__, params=bank.params)
    bank.send(events([1, 2, 3]))
    wait_until(lambda: bank.get("balance", "a", status=None))
    wait_until(lambda: sums(bank) == {"a": 3, "b": 1, "c": 2})
    bank.send({"k": f"k{n % 50}", "t": 1, "n": 1} for n in range(30_000))
    wait_until(lambda: len(sums(bank)) > 3)
    worker.kill()

    def agrees_with_the_checkpoints():
        """A commit that the broker had begun may still end."""
        return sum(sums(bank).values()) == bank.command("status", "--json").rows[0]["processed"] + 3

    wait_until(agrees_with_the_checkpoints)


def test_the_state_of_the_first_release_is_shown(stored):
    def get(node):
        return invoke(
            stored, "state", "get", "--topology", "shop", "--node", node, "--key", "a", "--json"
        ).rows

    assert get("rank")[0]["value"]["seen"][:3] == [8, 12, 16]
    assert {row["value"]["$class"] for row in get("total")} == {"Total"}
    assert all(row["end"] - row["start"] >= 60 for row in get("visit"))
    assert {row["value"]["shop"] for row in get("match") if row["side"] == "left"} == {"a"}

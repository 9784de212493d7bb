"""`state import`: of an export, and of files from elsewhere."""

import gzip
import json

import pytest

from tests.formats import test_going_on as going_on
from tests.formats.test_going_on import finish_shop, topic
from tests.ops.shop import invoke
from tests.ops.state import bank as topology
from tests.ops.state.support import Bank, events
from tests.support.waiting import wait_until
from tests.support.workers import Site

KINDS = "balance,timed,total,pair,visit,ever,fixed,near,always,lately,after,rows"


def in_any_order(outputs):
    return sorted(map(json.dumps, outputs))


@pytest.mark.parametrize("nodes", [KINDS, "linked"])
def test_a_topology_that_starts_from_an_export_goes_on_as_the_exported_one_does(tmp_path, nodes):
    names = ["linked-subscribe", "linked-match", "linked"] if nodes == "linked" else nodes.split(",")
    with Site(tmp_path / "old", "bank") as old_site, Site(tmp_path / "new", "bank") as new_site:
        old, new = Bank(old_site, nodes), Bank(new_site, nodes)
        old.send(events([*range(20), 25, 26, 27]))
        old.send(events(range(0, 28, 3), "ab"), "other")
        old.run()
        for node in names:
            new.load(node, exported := old.export(node))
            assert exported and new.export(node) == exported, node
        before = {node: len(old.outputs(node)) for node in nodes.split(",")}
        for bank in (old, new):
            bank.send(events(range(28, 40), "cab"), "other")
            if nodes != KINDS:  # Which of a table's changes comes first decides what is emitted.
                bank.run()
            bank.send(events(range(28, 40), "bc"))
            bank.run(flush=True)
        for node, count in before.items():
            later = old.outputs(node)[count:]
            if node in ("rows", "linked"):
                assert later and dict(new.outputs(node)) == dict(later), node
            else:
                assert later and in_any_order(new.outputs(node)) == in_any_order(later), node


def test_an_update_that_waits_for_the_clock_is_not_lost(embedded_site):
    bank = Bank(embedded_site, "slow")
    bank.send(events([0, 3]))
    bank.run()
    bank.load("slow", bank.export("slow"))
    bank.run()
    assert [(value["value"], value["final"]) for _, value in bank.outputs("slow")] == [(2, False)]


def test_a_fan_out_that_was_under_way_goes_on(embedded_site):
    bank = Bank(embedded_site, "linked")
    left = {"key": "r", "side": "left", "value": 1, "claim": 7}
    rows = [{**left, "left_key": "a"}, {**left, "left_key": "b", "owed_update": 1000}]
    bank.load("linked-match", [*rows, {"key": "r", "side": "right", "value": 2}])
    bank.load("linked", [{"key": key, "value": True, "claim": 7} for key in "ab"])
    assert [row.get("owed_update") for row in bank.get("linked-match", "r")] == [None, 1000, None]
    bank.run()
    assert bank.outputs("linked") == [("b", {"key": "b", "left": 1, "right": 2})]


def test_plain_lines_from_another_system_become_state_that_the_code_goes_on_with(embedded_site):
    bank = Bank(embedded_site, "timed,total,pair,fixed")
    bank.load(
        "timed",
        [
            {"key": "z", "value": {"sum": 5}, "timers": {"quiet": "1970-01-01T01:16:41+01:00"}},
            {"key": 7, "value": {"sum": 1}, "timers": None},
            {"key": 7, "item": {"n": 2, "t": 1000}, "time": 1000},
        ],
    )
    bank.load(
        "total", '{"key": "a", "start": 990, "value": {"amount": 0.1000000000000000000001, "seen": [9]}}'
    )
    bank.load("pair", [{"key": {"z": "a", "a": 1.0}, "end": 1100, "value": 41}])
    bank.load("fixed", [{"key": "a", "side": "right", "time": 1001, "value": "old"}])
    bank.send(events([3]))
    bank.run(flush=True)
    assert {("z", '{"quiet": 1001.0, "sum": 5}'), ("7", '{"n": 2, "sum": 3}')} < {
        (key, json.dumps(value)) for key, value in bank.outputs("timed")
    }
    assert [value["value"] for _, value in bank.outputs("total")] == [
        ["0.1300000000000000000001", [3, 9]],
        ["0.03", [3]],
    ]
    assert [(value["key"], value["value"]) for _, value in bank.outputs("pair")] == [
        ({"z": "a", "a": 1.0}, 42)
    ]
    assert [value["right"] for _, value in bank.outputs("fixed")] == ["old", "old"]


def test_state_is_replaced_or_merged_only_when_that_is_confirmed(embedded_site):
    bank = Bank(embedded_site, "timed")
    bank.send(events(range(20)))
    bank.run()
    before, line = bank.export("timed"), '{"key": "a", "value": {"sum": -1}}'
    refused = bank.command("state import", "--node", "timed", "-", stdin=line, status=2)
    assert "would lose all of its state" in refused.stderr
    assert "has no lines" in bank.load("timed", "\n", status=2).stderr
    assert bank.load("timed", line, "--dry-run", "--json").rows[0]["keys"] == 1
    assert bank.export("timed") == before
    bank.load("timed", line + '\n{"key": "b", "value": {}}', "--merge")
    first, *others = bank.export("timed").splitlines()
    assert json.loads(first)["value"] == {"sum": -1}
    assert others == [each for each in before.splitlines() if each.startswith('{"key":"c"')]
    bank.run(flush=True)
    assert [key for key, value in bank.outputs("timed") if "quiet" in value] == ["c"]
    bank.load("timed", line)
    assert len(bank.export("timed").splitlines()) == 1


def test_a_line_has_the_codes_version_unless_it_names_an_earlier_one_which_is_migrated(embedded_site):
    bank = Bank(embedded_site, "second")
    bank.load("second", [{"key": "a", "value": {"sum": 5}}, {"key": "b", "value": {"old": 7}, "version": 1}])
    assert [(row["version"], row["value"]) for key in "ab" for row in bank.get("second", key)] == [
        (2, {"sum": 5}),
        (1, {"old": 7}),
    ]
    unfit = bank.load("second", [{"key": "b", "value": {"sum": 7}, "version": 1}], status=2)
    assert "line 1: migrate from version 1 to 2 raised KeyError" in unfit.stderr
    bank.send(events([0, 1]))
    bank.run()
    assert bank.outputs("second") == [("a", 5), ("b", 8)]


def test_an_import_before_the_first_run_records_the_version_of_the_state(embedded_site):
    bank = Bank(embedded_site, "third")
    bank.load("third", [{"key": "a", "value": {"sum": 5}}])
    bank.send(events([3]))
    bank.run()
    assert bank.outputs("third") == [("a", 8)]


def test_state_that_has_outlived_its_ttl_is_not_shown(embedded_site):
    bank = Bank(embedded_site, "brief")
    bank.load(
        "brief", [{"key": "old", "value": {"sum": 1}, "time": 1000}, {"key": "new", "value": {"sum": 1}}]
    )
    assert [row["key"] for row in bank.command("state list", "--node", "brief", "--json").rows] == ["new"]


@pytest.fixture(scope="module")
def unused(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("unused"), "bank") as site:
        yield Bank(site, KINDS + ",linked")


GOOD = {
    "balance": {"key": "a", "value": {"sum": 1}},
    "timed": {"key": "a", "value": {"sum": 1}},
    "total": {"key": "a", "start": 0, "value": {}},
    "visit": {"key": "a", "start": 0, "end": 10, "value": 1},
    "ever": {"key": "a", "time": 0, "value": 1},
    "fixed": {"key": "a", "side": "left", "time": 0, "value": 1},
    "near": {"key": "a", "side": "right", "time": 0, "value": 1},
    "linked": {"key": "a", "value": True, "claim": 1},
}


@pytest.mark.parametrize(
    ("node", "fault", "said"),
    [
        ("balance", '{"key": "b", "value": {', "not JSON at column"),
        ("balance", '[{"key": "b"}]', "it begins a list"),
        ("balance", '{"key": "caf\udce9", "value": {}}', "not UTF-8"),
        ("balance", '{"value": {}}', 'there is no field "key"'),
        ("balance", {}, "line 1 has given the same key"),
        ("balance", {"key": None}, "nothing without a key"),
        ("balance", {"key": ["b"]}, 'cannot write the "key"'),
        ("balance", {"value": 5}, "has to be an object"),
        ("balance", {"value": {"x": {"$Decimal": "much"}}}, "cannot be read"),
        ("balance", {"value": {"x": {"$class": "os.system"}}}, 'declares no class "os.system"'),
        ("balance", {"value": {"x": "x" * 2_000_000}}, "the limit is"),
        ("balance", {"timer": {"t": 1}}, 'no use for the field "timer"'),
        ("balance", {"timers": {"t": 1}}, "has no on_timer"),
        ("balance", {"format": 2}, "upgrade streamproc"),
        ("balance", {"version": 2}, "code has version 1"),
        ("timed", {"timers": {"t": 1_700_000_000_000}}, "divide it by 1000"),
        ("timed", {"timers": {"t": "01/02/2024"}}, "ISO 8601"),
        ("total", {"start": 5}, "not those of a Sliding(20, 10) window"),
        ("total", {"start": None}, 'needs "start" or "end"'),
        ("total", {"value": {"ammount": 1}}, 'is no Total: field "ammount"'),
        ("visit", {"start": 9, "end": 20}, "overlaps that of line 1"),
        ("visit", {"start": 20, "end": 21}, "4 s after its last item"),
        ("ever", {"value": "1"}, "initial() gives a number"),
        ("ever", {"time": None}, 'needs the "time"'),
        ("fixed", {"start": 100}, "outside its window"),
        ("near", {"side": "left"}, '"matched" has to be true or false'),
        ("linked", {"claim": None}, "input topics"),
    ],
    ids=lambda value: f"{value!a:.30}",
)
def test_a_fault_names_its_line_and_cause_and_nothing_is_written(unused, node, fault, said):
    last = fault if isinstance(fault, str) else json.dumps(GOOD[node] | fault)
    data = f"{json.dumps(GOOD[node])}\n\n{last}\n".encode(errors="surrogateescape")
    refusal = unused.load(node, data, status=2).stderr
    assert "state.jsonl, line 3: " in refusal
    assert said in refusal
    assert "has never run" in unused.command("state list", "--node", node).stderr


TEXT = '{"key": "ä", "value": {"sum": 1}}\n{"key": "b\u2028", "value": {"sum": 2}}\n'
SAVED = {
    "windows.jsonl": f"\n{TEXT} \t\n".replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell.jsonl": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "joined.jsonl": b"".join(f"{line}\r".encode("utf-8-sig") for line in TEXT.split("\n")),
    "packed.jsonl.gz": gzip.compress(TEXT.rstrip().encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_is_read_as_people_save_it(embedded_site, name):
    bank = Bank(embedded_site, "balance")
    (path := embedded_site.folder / name).write_bytes(SAVED[name])
    bank.command("state import", "--node", "balance", path)
    assert [bank.get("balance", key)[0]["value"]["sum"] for key in ("ä", "b\u2028")] == [1, 2]


def test_on_kafka_an_import_waits_for_the_workers_to_stop_and_each_key_finds_its_state(site):
    bank, keys = Bank(site, "balance", partitions=3), [f"k{n}" for n in range(30)]
    worker = site.start(topology.__file__, params=bank.params)
    bank.send(events([1], ["kept"]))
    wait_until(lambda: bank.command("state list", "--node", "balance", "--json").rows)
    lines = [{"key": key, "value": {"sum": 100}} for key in keys]
    assert "worker" in bank.load("balance", lines, status=2).stderr
    assert worker.stop() == 0
    bank.send(events([1], ["kept"]))
    bank.load("balance", lines, "--merge")
    bank.send(events(range(30), keys))
    bank.run()
    assert dict(bank.outputs("balance")) == {"kept": 2} | {key: 100 + n for n, key in enumerate(keys)}


def test_an_import_that_is_killed_leaves_the_old_state_and_can_be_run_again(site):
    bank = Bank(site, "balance")
    bank.send(events([1]))
    bank.run()
    before = bank.export("balance")
    (path := site.folder / "many.jsonl").write_text(
        "".join(f'{{"key": {n}, "value": {{"sum": {n}}}}}\n' for n in range(2000))
    )
    doomed = site.write(f"""
        import os, signal
        from streamproc.repartition.state import ChangelogWriter
        from tests.ops.state import bank

        def write_and_die(*arguments, write=ChangelogWriter.write):
            write(*arguments)
            os.kill(os.getpid(), signal.SIGKILL)

        ChangelogWriter.write = write_and_die
        app = bank.build({bank.params})
    """)
    site.cli("state", "import", doomed, "--node", "balance", path, "--yes", status=-9)
    assert bank.export("balance") == before
    bank.load("balance", path.read_text())
    assert len(bank.export("balance").splitlines()) == 2000


@pytest.mark.parametrize("name", ["state.jsonl.gz", "state.ZIP"])
def test_an_export_under_a_compressed_name_can_be_imported(embedded_site, name):
    bank, path = Bank(embedded_site, "balance"), embedded_site.folder / name
    bank.send(events(range(6)))
    bank.run()
    before = bank.export("balance")
    bank.command("state export", "--node", "balance", path)
    bank.command("state import", "--node", "balance", path, "--yes")
    assert before and bank.export("balance") == before


def test_the_state_of_the_first_release_goes_through_an_export_and_an_import(stored):
    file = stored.write("from tests.formats import job\napp = job.shop(mended=True)")
    for node in ("total", "visit", "rank", "match"):
        exported = invoke(stored, "state", "export", file, "--node", node).stdout
        invoke(stored, "state", "import", file, "--node", node, "-", "--yes", stdin=exported)
        assert exported and invoke(stored, "state", "export", file, "--node", node).stdout == exported
    finish_shop(stored)
    assert sum(row["value"]["sales"] for row in topic(stored, "totals")) == len(going_on.GOOD)
    assert sorted(list(row.values()) for row in topic(stored, "visits")) == going_on.expected_visits()
    assert max(rank for _, rank in topic(stored, "ranks")) == 15
    assert {row["left"]["n"] for row in topic(stored, "matches")} == {sale.n for sale in going_on.GOOD}

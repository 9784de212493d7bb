"""This version goes on from each moment that `staging` has frozen."""

import json
from pathlib import Path

import pyarrow.parquet
import pytest

from streamproc import StreamprocError
from streamproc.ops.monitor import action_json
from tests.formats.added import logs, scenes
from tests.formats.added.bank import send
from tests.formats.test_newer import REFUSAL
from tests.ops.shop import finish, invoke, monitor_of


class Scene:
    def __init__(self, site, fixtures):
        self.site, self._fixtures = site, fixtures

    def load(self, name, old="", new=""):
        self.name, text = name, (self._fixtures / f"{name}.jsonl").read_text()
        assert old in text
        logs.load(text.replace(old, new))

    def load_newer(self, name, field):
        """With version 9 in each JSON object that has that field next to its version."""
        self.load(name, *(rf"{{\"v\":{version},\"{field}\"" for version in (1, 9)))

    def lay_files(self):
        for name, content in json.loads((self._fixtures / "files.json").read_text()).items():
            Path(name).write_bytes(bytes.fromhex(content))

    def finish(self, **options):
        finish(self.site, getattr(scenes, self.name)(), **options)

    def do(self, *arguments):
        return invoke(self.site, *arguments, "--topology", self.name, "--json", status=None).rows

    def values(self, topic):
        return [row["value"] for row in self.do("tail", topic, "--until-done")]

    def status(self, node):
        return next(row for row in self.do("status") if row["node"] == node)


@pytest.fixture
def scene(fixtures, embedded_site, monkeypatch):
    monkeypatch.chdir(embedded_site.folder)
    return Scene(embedded_site, fixtures)


def test_updates_that_wait_are_still_owed_and_come_out_once(scene):
    scene.load("updates")
    file = scene.site.write("from tests.formats.added.scenes import updates\napp = updates()")
    invoke(scene.site, "state", "export", file, "--node", "hourly", "out.jsonl")
    lines = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [(each["key"], each["start"], each["value"], each["owed_update"]) for each in lines] == [
        ("ann", 3600, 3, 3620),
        ("bob", 3600, 4, 3630),
    ]
    assert scene.values("ever") == []
    scene.finish(flush=True)
    assert sorted((each["key"], each["value"]) for each in scene.values("ever")) == [("ann", 11), ("bob", 4)]


def test_a_report_of_late_items_is_still_shown(scene):
    scene.load("updates")
    late = scene.status("hourly")["last_late"]
    assert late["item"] == {"partition": "rows[0]", "offset": 3, "event_time": 5}
    assert (late["watermark"], late["option"]) == (3630, "max_out_of_orderness")
    assert [late["moved_by"][name] for name in ("offset", "key", "event_time")] == [2, "bob", 3630]


def test_a_key_keeps_its_first_spelling_in_state_and_in_an_unread_item(scene):
    scene.load("spelling")
    scene.finish(flush=True)
    assert [(repr(each["key"]), each["value"]) for each in scene.values("sums")] == [("1.0", 3), ("2.0", 4)]


def test_a_table_join_finishes_its_fan_out_and_takes_a_failed_row_again(scene):
    scene.load("fan_out")
    scene.do("dlq", "retry", "--all")
    scene.finish()
    changes = {}
    for row in scene.do("tail", "served", "--until-done"):
        changes.setdefault(row["key"], []).append(row["value"] and row["value"]["right"])
    assert changes == {
        **{name: ["Oslo", "Bergen"] for name in ("ann", "bob", "dee")},
        "cy": ["Oslo", None],
        "eve": ["Bodo"],
        "fay": ["Bergen"],
    }


def test_a_pair_that_was_too_large_fails_in_the_last_node(scene):
    scene.load("too_large")
    scene.finish()
    [letter] = scene.do("dlq", "list")
    assert (letter["node"], letter["key"], scene.values("served")) == ("served", "ann", [])
    assert "a pair of 39 bytes" in letter["error_message"]


def test_moved_items_keep_their_state_and_their_idempotency_keys(scene):
    scene.load("moved")
    scene.finish()
    assert sorted(scene.values("counts")) == [
        [1, 1, "moved.count:rows:0:0:10000"],
        [2, 2, "moved.count:rows:0:1:20000"],
        [3, 1, "moved.count:rows:0:2:30000"],
    ]


def test_timers_and_windows_run_again_from_a_manual_retry_and_from_a_dead_letter(scene):
    scene.load("due")
    scene.do("dlq", "retry", "--all")
    scene.finish()
    assert scene.values("rings") == [
        ["ann", "ring", 15, "due.arm:timer:967277f4cbf23e34200329cfea4a1244"],
        ["bob", "ring", 15, "due.arm:timer:4ba3e2f1e3056dcf625a19e9dc93b705"],
    ]
    assert scene.values("sums") == [
        {"key": "ann", "start": 0, "end": 60, "value": 1},
        {"key": "bob", "start": 0, "end": 60, "value": 2},
    ]


def test_a_cancellation_releases_its_key_and_no_other(scene):
    scene.load("release")
    scene.finish()
    assert scene.values("checked") == [[2, "release.check:rows:0:1:20000"]]
    status = scene.status("check")
    assert [status[name] for name in ("held_keys", "parked", "dead_lettered")] == [1, 1, 2]


def test_actions_keep_what_was_asked_and_how_it_ended(scene):
    scene.load("actions")
    scene.site.name = scene.name
    with monitor_of(scene.site) as monitor:
        actions = [action_json(each) for each in reversed(monitor.index.actions(10))]
    names = "action", "by", "count", "matched", "rate", "ids", "corrected", "outcome"
    assert [[each[name] for name in names] for each in actions] == [
        ["retry", "operator@host", 1, 1, None, ["check-0-0"], '{"n":7}', "finished"],
        ["cancel", "operator@host", 1, 1, None, ["check-0-1"], None, "finished"],
        ["retry", "operator@host", 1, 3, 1, None, None, "stopped"],
        ["stop", "another@host", None, None, None, None, None, None],
    ]
    scene.finish()
    assert sorted(n for n, _ in scene.values("checked")) == [-3, 7]
    assert [each["id"] for each in scene.do("dlq", "list")] == ["check-0-3", "check-0-4"]


@pytest.mark.parametrize("recovered", [True, False])
def test_a_failure_is_over_once_it_has_a_recovery(scene, recovered):
    scene.load("recovered", "recovered/check", "recovered/check" if recovered else "recovered/another")
    failure = scene.status("check")["failure"]
    assert failure is None if recovered else "not yet" in failure["error"]


def test_a_renamed_node_keeps_its_name_in_idempotency_keys(scene):
    scene.load("renamed")
    send({"rows": [("ann", 20, {"n": 2})]})
    scene.finish()
    assert scene.values("checked")[1:] == [[2, "renamed.check:rows:0:1:20000"]]


def test_a_migration_is_told_the_fields_of_an_earlier_named_tuple(scene):
    scene.load("tuples")
    send({"rows": [("ann", 20, {"n": 9})]})
    scene.finish()
    assert scene.values("kept")[1:] == [{"low": 1, "high": 2}]


def test_a_join_by_interval_knows_which_of_its_items_are_sampled(scene):
    scene.load("partners")
    send({"receipts": [("ann", 15, {"n": 2})]})
    scene.finish()
    contributors = [
        each["contributors"] for each in scene.values("partners.lineage") if each.get("contributors")
    ]
    assert contributors == [["rows:0:0:10000"]]


def test_files_are_not_read_again_and_an_unreadable_row_keeps_its_reason(scene):
    scene.load("files")
    scene.lay_files()
    with Path("rows.csv").open("a") as file:
        file.write("\n4,2025-03-04\n")
    scene.finish()
    assert (scene.values("csv"), scene.values("parquet")) == ([1, 3, 4], [1, 2])
    [letter] = scene.do("dlq", "list")
    assert letter["error_type"].endswith("ItemError")
    assert "rows.csv" in letter["error_message"] and "day: " not in letter["error_message"]


def test_a_closed_parquet_file_is_published(scene):
    scene.load("lake")
    scene.finish(flush=True)
    files = sorted(Path("lake").glob("**/*.parquet"))
    assert sorted(pyarrow.parquet.read_table(file)["n"].to_pylist() for file in files) == [[1, 2], [3]]


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("moved", "moved"),
        ("due", "due"),
        ("release", "release"),
        ("spelling", "key"),
        ("fan_out", "subscriber"),
        ("fan_out", "answer"),
        ("files", "unreadable"),
        ("recovered", "failed_at"),
    ],
)
def test_a_worker_refuses_a_newer(scene, name, field):
    scene.load_newer(name, field)
    scene.lay_files()
    with pytest.raises(StreamprocError, match=REFUSAL):
        scene.finish()


def test_a_command_refuses_a_newer_action(scene):
    scene.load_newer("actions", "time")
    assert "format version 9" in invoke(scene.site, "dlq", "list", "--topology", "actions", status=1).stderr

import json
import logging
import shutil
import sys
from types import SimpleNamespace

from streamproc.telemetry.logs import (
    REPEATS_SHOWN,
    JsonFormatter,
    Line,
    Summariser,
    TextFormatter,
    warn_lazily,
)
from streamproc.telemetry.system import Shortages
from tests.support.waiting import wait_until

SKIPPING = """
    from streamproc import Topology

    def check(n, ctx):
        ctx.logger.info("saw %d", n)
        raise ValueError(f"bad {n}")

    def build(params):
        app = Topology(params["name"])
        app.topic("in").deliver("check", check, on_item_failure="skip")
        return app
"""
MIB = 2**20


class Kept(logging.Handler):
    def __init__(self):
        super().__init__()
        self.messages = []

    def emit(self, record):
        self.messages.append(record.getMessage())


def record(message, *args, **fields):
    return logging.makeLogRecord(
        {"name": "streamproc.topology.t", "levelno": 30, "levelname": "WARNING", "msg": message, "args": args}
        | fields
    )


def test_a_worker_writes_json_with_each_items_place_and_summarises_its_warnings(embedded_site):
    site = embedded_site
    file = site.write(SKIPPING)
    site.cli("produce", file, "in", params={}, stdin="".join(f"{n}\n" for n in range(200)))
    env = {"STREAMPROC_LOG_FORMAT": "json"}
    run = site.cli("run", file, "--until-done", "--log-dir", "kept", params={}, env=env)

    entries = [json.loads(line) for line in run.stderr.splitlines()]
    seen = [each for each in entries if each["message"].startswith("saw")]
    assert [(e["topology"], e["node"], e["partition"], e["offset"]) for e in seen] == [
        (site.name, "check", "in[0]", n) for n in range(200)
    ]
    skips = [each for each in entries if "skipped" in each["message"]]
    assert len(skips) < 100
    assert sum(each.get("repeats", 1) for each in skips) == 200
    for log, name in (("topology", f"topology.{site.name}"), ("engine", "engine"), ("system", "system")):
        lines = (site.folder / "kept" / f"{name}.log").read_text().splitlines()
        assert list(map(json.loads, lines)) == [each for each in entries if each["log"] == log]


def test_a_summary_comes_by_itself_and_each_node_has_its_own():
    kept = Kept()
    summariser = Summariser([kept], period=0.05)
    with summariser.lock:  # So that all fall into one period.
        for n in range(REPEATS_SHOWN + 5):
            summariser.handle(record("bad %d", n, node="a"))
        summariser.handle(record("bad %d", 99, node="b"))
    wait_until(lambda: len(kept.messages) == REPEATS_SHOWN + 2)
    summariser.close()
    assert kept.messages[-2:] == ["bad 99", "5 more like this; the last: bad 14"]


def test_librdkafkas_lines_all_pass_though_they_share_a_template():
    kept = Kept()
    summariser = Summariser([kept])
    for n in range(50):
        summariser.handle(record("%s", str(n), name="streamproc.kafka"))
    summariser.close()
    assert len(kept.messages) == 50


def test_a_users_text_cannot_forge_a_line_or_steer_a_terminal():
    hostile = "a\n2026 ERROR forged\x1b[2J\ud800"
    try:
        raise ValueError(hostile)
    except ValueError:
        failure = record("%s", hostile, node="a", offset=7, exc_info=sys.exc_info())
    first, *rest = TextFormatter().format(failure).split("\n")
    assert first.endswith("WARNING [node=a offset=7] a\\n2026 ERROR forged\\x1b[2J\\ud800")
    assert all(line.startswith("    ") and line.isprintable() for line in rest)
    assert json.loads(JsonFormatter().format(failure))["message"].startswith("a\n2026")


def test_a_urls_secrets_are_masked_in_messages_and_tracebacks():
    url = "https://me:hunter2@crm.example/x?token=hunter2"
    try:
        raise ValueError(url)
    except ValueError:
        failure = record("calling %s", url, exc_info=sys.exc_info())
    for formatter in (TextFormatter(), JsonFormatter()):
        text = formatter.format(failure)
        assert (text.count("crm.example"), text.count("hunter2")) == (2, 0)


def test_low_disk_is_warned_of_once_then_now_and_then_and_its_end_is_noted(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "streamproc.system")
    disk = SimpleNamespace(total=1000 * MIB, free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    shortages = Shortages([tmp_path / "not-yet-made"], root=tmp_path)
    for now, free in ((0, 101), (1, 99), (2, 50), (400, 40), (401, 500)):
        disk.free = free * MIB
        shortages.check(now)
    assert [message.partition(" is ")[2][:13] for message in caplog.messages] == [
        "low: 99.0 MiB",
        "low: 40.0 MiB",
        "no longer low",
    ]


def test_memory_is_low_near_the_containers_limit_not_counting_its_file_cache(tmp_path, caplog):
    group = tmp_path / "sys/fs/cgroup"
    group.mkdir(parents=True)
    (group / "memory.max").write_text(f"{500 * MIB}\n")
    (group / "memory.current").write_text(f"{490 * MIB}\n")
    for cache in (200, 10):
        (group / "memory.stat").write_text(f"anon 1\ninactive_file {cache * MIB}\n")
        Shortages([], root=tmp_path).check(0)
    (warning,) = caplog.records
    assert warning.name == "streamproc.system"
    assert warning.message.startswith("memory is low: 20.0 MiB of 500.0 MiB left")


def test_a_warning_that_is_only_counted_is_not_built_unless_a_users_handler_wants_it():
    root, logger, kept, built = logging.Logger("root"), logging.Logger("t"), Kept(), []
    logger.parent = root
    root.addHandler(summariser := Summariser([kept]))

    def warn(n):
        warn_lazily(logger, "a", "bad %d", lambda: built.append(n) or Line((n,), {"node": "a"}))

    for n in range(50):
        warn(n)
    summariser.close()
    assert built == [*range(REPEATS_SHOWN), 49]
    assert kept.messages[-2:] == ["bad 9", "40 more like this; the last: bad 49"]

    logger.addHandler(users := Kept())
    for n in range(50):
        warn(n)
    assert len(users.messages) == 50

"""Writes the fixtures of this version: `python -m tests.formats.write tests/formats/v2`.

A folder that has been released is never written again.
"""

import json
import os
import shutil
import sqlite3
import sys
import threading
from contextlib import chdir, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from unittest.mock import patch

import redis
from click.testing import CliRunner
from rocksdict import Options, Rdict

from streamproc import Incomplete, RunContext
from streamproc.cli import main
from streamproc.fleet import open_fleet
from streamproc.fleet.store import BreakerReport
from streamproc.progress import checkpoint
from tests.formats import samples, typed_values
from tests.support.waiting import wait_until

HERE = Path(__file__).absolute().parent
DATA = Path(".streamproc")
sys.path.append(str(HERE.parents[1] / "scripts"))


def load_job(file):
    """Under a bare file name, which is what the dead letters' stack traces then show."""
    job = sys.modules[file.stem] = ModuleType(file.stem)
    exec(compile(file.read_text(), file.name, "exec"), vars(job))
    return job


def cli(*arguments, stdin=None):
    with patch("signal.signal"):
        result = CliRunner().invoke(main, arguments, stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def operate(*arguments):
    return cli(*arguments, "--topology", "shop")


def wait_for(node, **expected):
    def reached():
        rows = map(json.loads, operate("status", "--json").splitlines())
        return any(row["node"] == node and expected.items() <= row.items() for row in rows)

    wait_until(reached, 60, f"{node} to reach {expected}")


def pause(node):
    operate("pause", "--node", node)
    wait_for(node, blocked="paused by operator@host")


@contextmanager
def worker(app):
    context = RunContext()
    thread = threading.Thread(target=app.run, kwargs={"context": context, "instance_id": "worker"})
    thread.start()
    try:
        wait_until(lambda: Path("charges.jsonl").exists())
        yield
    finally:
        context.cancellation.set()
        thread.join()


def halt_strict(job):
    Path("strict.py").write_text("from job import strict\napp = strict()\n")
    cli("produce", "strict.py", "numbers", stdin="1\n0\n0\n2\n0\n4\n")
    try:
        job.strict().run(until_done=True, instance_id="worker")
    except Incomplete:
        return
    raise AssertionError("it did not halt")


def leave_work_undone(job):
    """Paused nodes leave unread rows, marks and a manual retry in their topics."""
    wait_for("charge", read=20, dead_lettered=3, waiting_retry=3)
    wait_for("total", read=23)
    pause("charge")
    pause("total")
    job.write_sales(".", 35)
    for node, read in {"visit": 34, "rank": 34, "match": 46, "charges": 17, "rejects": 1}.items():
        wait_for(node, read=read)
    pause("parse")
    job.write_sales(".", 40)
    wait_for("rows", read=40)
    letters = map(json.loads, operate("dlq", "show", "--all", "--json").splitlines())
    ids = {letter["value"]["n"]: letter["id"] for letter in letters}
    operate("dlq", "retry", "--id", ids[3])
    operate("dlq", "cancel", "--id", ids[5])
    cli("breaker", "open", "held", "--create")


def write_log(target):
    job = load_job(HERE / "job.py")
    halt_strict(job)
    job.write_sales(".", 24)
    with worker(job.shop(mended=False)):
        leave_work_undone(job)
        # Copied under the running worker, the log is what a kill would leave.
        save_sqlite(target)
    for name in ("charges.jsonl", "rejects.csv"):
        shutil.copy(name, target)
    save_local_state(target)


def save_sqlite(target):
    for name in ("log.sqlite", "fleet.sqlite"):
        with closing(sqlite3.connect(DATA / name)) as live:
            live.execute("VACUUM INTO ?", (str(target / name),))


def save_local_state(target):
    """Entries only: RocksDB's files are its own format, and they name the host."""
    stores = {}
    for current in sorted(DATA.glob("state/**/CURRENT")):
        with closing(Rdict(str(current.parent), Options(raw_mode=True))) as store:
            entries = {key.hex(): value.decode("latin-1") for key, value in store.items()}
        stores[str(current.parent.relative_to(DATA))] = entries
    save(target / "local-state.json", stores)


def write_redis(target):
    from localservices import RedisServer

    with RedisServer(Path("redis").absolute()) as server, closing(open_fleet(server.url, None)) as fleet:
        quiet = dict.fromkeys(["version", "open_for", "successes", "proven", "probes"], 0)
        failure = BreakerReport(
            **quiet, changed=False, state="closed", forced=False, failures=1, streak=1, bid=None
        )
        fleet.store.sync_breaker(samples.TRIPPED, failure)
        fleet.store.force_breaker("held", opened=True)
        fleet.store.lease_tokens(samples.SPENT, wanted=1, batch=1, oldest=0)
        counts = fleet.error_counts("shop.parse")
        counts.publish("shop.parse.in[0]", samples.ERROR_COUNT)
        counts.sync()
        dump_redis(redis.Redis.from_url(server.url, decode_responses=True), target)


def dump_redis(client, target):
    read = {
        "string": client.get,
        "hash": client.hgetall,
        "set": lambda key: sorted(client.smembers(key)),
        "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
    }
    keys = {key: [client.type(key), read[client.type(key)](key)] for key in sorted(client.keys())}
    save(target / "redis.json", keys)


def save(path, value):
    path.write_text(json.dumps(value, indent=1) + "\n")


@contextmanager
def in_scratch():
    with (
        TemporaryDirectory() as scratch,
        chdir(scratch),
        patch("socket.gethostname", return_value="host"),
        patch("getpass.getuser", return_value="operator"),
        patch.dict("os.environ", {name: "" for name in os.environ if name.startswith("STREAMPROC_")}),
    ):
        yield


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir()
    with in_scratch():
        write_log(folder)
        write_redis(folder)
    (folder / "checkpoint.txt").write_text(checkpoint.encode(samples.CHECKPOINT))
    encoded = {name: samples.CODEC.encode(value).decode() for name, value in samples.VALUES.items()}
    save(folder / "state-values.json", encoded)
    save(folder / "typed-values.json", typed_values.written())

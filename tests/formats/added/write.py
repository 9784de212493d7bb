"""Writes the fixtures of this version: `python -m tests.formats.added.write tests/formats/added/v2`.

A folder that has been released is never written again.
"""

import sys
import uuid
from contextlib import closing, suppress
from pathlib import Path

import redis

from streamproc import NodeFailed
from streamproc.console.sessions import Sessions
from streamproc.fleet import open_fleet
from streamproc.fleet.store import BreakerReport
from streamproc.progress import checkpoint
from tests.formats import samples
from tests.formats.added import logs, staging
from tests.formats.write import (
    DATA,
    cli,
    dump_redis,
    in_scratch,
    load_job,
    save,
    save_local_state,
    save_sqlite,
)
from tests.support.postgres import Database
from tests.support.services import shared_postgres_dsn


def export(node):
    cli("state", "export", "app.py", "--node", node, f"{node}.jsonl")
    return Path(f"{node}.jsonl").read_text().splitlines()


def write_log(target, database):
    bank = load_job(Path(__file__).with_name("bank.py"))
    Path("app.py").write_text("from bank import bank\napp = bank()\n")
    database(bank.TABLE)
    bank.send(bank.EARLIER)
    for app in bank.bank(), bank.backfill(), bank.archive(database.dsn):
        app.run(until_done=True, instance_id="worker")
    with suppress(NodeFailed):
        bank.broken().run(until_done=True, instance_id="worker")
    cli("node", "repartition", "app.py", "--node", "balance", "--partitions", "3", "--yes")
    bank.bank().run(until_done=True, instance_id="worker")
    cli("breaker", "open", "mended", "--create")
    cli("breaker", "close", "mended")
    save(target / "exports.json", {node: export(node) for node in bank.EXPORTED})
    bank.send(bank.LATER)
    save_sqlite(target)
    save_local_state(target)
    # The database is ahead of the log, as after a kill between a write and its commit.
    bank.archive(database.dsn).run(until_done=True, instance_id="worker")
    tables = {name: database(f"SELECT * FROM {name}") for name in ("entries", "streamproc_positions")}
    save(target / "postgres.json", tables)


def write_redis(target):
    from localservices import RedisServer

    with RedisServer(Path("redis").absolute()) as server, closing(open_fleet(server.url, None)) as fleet:
        fleet.store.lease_tokens(samples.STOPPED, wanted=0, batch=1, oldest=0, stop_for=samples.CENTURIES)
        fleet.store.force_breaker("mended", opened=True)
        fleet.store.force_breaker("mended", opened=False)
        quiet = dict.fromkeys(
            ["version", "open_for", "successes", "failures", "streak", "proven", "probes"], 0
        )
        report = BreakerReport(
            **quiet, changed=False, state="closed", forced=False, bid=None, steps=samples.STEPS
        )
        fleet.store.sync_breaker(samples.WITNESSED, report)
        dump_redis(redis.Redis.from_url(server.url, decode_responses=True), target)


def write_sessions(target):
    Sessions(DATA).begin("a cookie")
    save(target / "sessions.json", [str(file.relative_to(DATA)) for file in DATA.glob("console/*/*")])


def write_scenes(target):
    scenes = load_job(Path(__file__).with_name("scenes.py"))
    for stage in staging.ALL:
        with in_scratch():
            stage(scenes, target)
            logs.dump(target / f"{stage.__name__}.jsonl")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir()
    write_scenes(folder)
    (folder / "checkpoint.txt").write_text(checkpoint.encode(samples.LATER_CHECKPOINT))
    database = Database(shared_postgres_dsn(), f"t{uuid.uuid4().hex}")
    database(f"CREATE SCHEMA {database.schema}")
    try:
        with in_scratch():
            write_log(folder, database)
            write_redis(folder)
            write_sessions(folder)
    finally:
        database(f"DROP SCHEMA {database.schema} CASCADE")

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import redis
from rocksdict import Options, Rdict

VERSIONS = sorted(Path(__file__).parent.glob("v[0-9]*"))


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def fixtures(request):
    return request.param


@pytest.fixture
def stored(fixtures, embedded_site, monkeypatch):
    """A site whose folder is as that version's worker left it."""
    monkeypatch.chdir(embedded_site.folder)
    Path(".streamproc").mkdir()
    for name in ("log.sqlite", "fleet.sqlite"):
        shutil.copyfile(fixtures / name, Path(".streamproc", name))
        with closing(sqlite3.connect(Path(".streamproc", name))) as copy:
            copy.execute("PRAGMA journal_mode = WAL")  # The writer's VACUUM INTO does not keep it.
    for file in [*fixtures.glob("*.jsonl"), *fixtures.glob("*.csv")]:
        shutil.copyfile(file, file.name)
    for directory, entries in json.loads((fixtures / "local-state.json").read_text()).items():
        with closing(Rdict(f".streamproc/{directory}", Options(raw_mode=True))) as store:
            for key, value in entries.items():
                store[bytes.fromhex(key)] = value.encode("latin-1")
    return embedded_site


@pytest.fixture
def stored_redis(fixtures, private_redis):
    with redis.Redis.from_url(private_redis.url, decode_responses=True) as client:
        write = {
            "string": client.set,
            "hash": lambda key, fields: client.hset(key, mapping=fields),
            "set": lambda key, members: client.sadd(key, *members),
            "zset": client.zadd,
        }
        for key, (kind, value) in json.loads((fixtures / "redis.json").read_text()).items():
            write[kind](key, value)
        yield client

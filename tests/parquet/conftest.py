import socket
import subprocess
import sys
from contextlib import suppress

import duckdb
import pytest

from tests.support.waiting import wait_until

HOUR = 3600
NOON = 1_700_049_600  # 2023-11-15T12:00:00Z


def files_in(folder):
    return sorted(folder.rglob("*.parquet"))


def query(folder, columns="id", rest="ORDER BY ALL"):
    """What DuckDB reads there, with `date` and `hour` from the folders."""
    if not (files := [str(path) for path in files_in(folder)]):
        return []
    source = "read_parquet(?, hive_partitioning = true, hive_types_autocast = false, union_by_name = true)"
    return duckdb.execute(f"SELECT {columns} FROM {source} {rest}", [files]).fetchall()


def ids_in(folder):
    return [id for (id,) in query(folder)]


class S3:
    """moto on loopback. Until `start`, nothing listens on its port."""

    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.endpoint = f"127.0.0.1:{self.port}"
        self.secret = "dummy-secret"
        options = f"endpoint_override={self.endpoint}&scheme=http&region=us-east-1"
        self.uri = f"s3://dummy:{self.secret}@lake/events?{options}"
        self.process = None

    def start(self):
        from pyarrow.fs import S3FileSystem

        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(self._listens, 60, "the S3 server")
        self.files = S3FileSystem(
            access_key="dummy",
            secret_key=self.secret,
            region="us-east-1",
            scheme="http",
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
        )
        self.files.create_dir("lake")

    def names(self):
        from pyarrow.fs import FileSelector

        found = self.files.get_file_info(FileSelector("lake", recursive=True))
        return sorted(each.path for each in found if each.is_file)

    def _listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True


@pytest.fixture
def s3(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = S3()
    yield server
    if server.process:
        server.process.kill()
        server.process.wait()


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"

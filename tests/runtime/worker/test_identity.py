"""A worker's id."""

import resource
import subprocess
import sys

from streamproc.runtime.worker.identity import worker_id

JOB = """
from streamproc import Topology

app = Topology("job")
app.topic("in").transform("copy").to_topic("out")
"""


def test_two_live_workers_differ_and_a_restarted_one_gets_its_id_back(unique):
    with worker_id(unique, None) as first, worker_id(unique, None) as second:
        assert first != second
    with worker_id(unique, None) as again:
        assert again == first


def test_a_worker_that_starts_on_a_full_disk_says_so(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    ended = subprocess.run(
        [sys.executable, "-m", "streamproc", "run", "job.py", "--until-done"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
    )
    assert ended.returncode == 1
    assert "the disk is full or read-only; free some space, or set TMPDIR" in ended.stderr

"""A node with state, as workers join it: new ones, and those of the first release."""

import subprocess
from pathlib import Path

import pytest

from localservices import run_tool
from tests.support.waiting import wait_until
from tests.support.workers import ROOT, TIMEOUT

FILE = Path(__file__).with_name("numbering.py")
RELEASE = "112796d"
PARTITIONS = 6


class Numbering:
    """Each partition has one key, and each round sends every key its next number."""

    def __init__(self, site):
        self.site = site
        self.group = f"{site.name}.number"
        self.input = site.topics.create(site.topic("in"), PARTITIONS)
        self._producer = site.topics.producer()
        self._rounds = 0

    def start(self, *arguments, **options):
        return self.site.start(FILE, f"--data-dir=disk{len(self.site.processes)}", *arguments, **options)

    def shared_by(self, *workers, assignor=None):
        """Keeps sending until each has an even share. Returns the process of each partition."""

        def shared():
            self._rounds += 1
            for number in range(PARTITIONS):
                event = f'{{"partition": {number}, "round": {self._rounds}}}'
                self._producer.produce(self.input, event, f"k{number}", number)
            assert self._producer.flush(TIMEOUT) == 0
            assert [each.returncode for each in workers] == [None] * len(workers)
            pids = {row["partition"]: row["pid"] for row in self._outputs() if row["round"] >= first}
            even = sorted([each.pid for each in workers] * (PARTITIONS // len(workers)))
            return sorted(pids.values()) == even and assignor in (None, self._assignor()) and pids

        first = self._rounds + 1
        return wait_until(shared, TIMEOUT, f"{len(workers)} workers to share the partitions")

    def assert_each_counted_once(self):
        wait_until(lambda: self.site.topics.lag(self.group, self.input) == 0, TIMEOUT, "the last round")
        self.site.topics.wait_for(self.site.topic("out"), self._rounds * PARTITIONS)
        outputs = self._outputs()
        for number in range(PARTITIONS):
            found = [(row["round"], row["seen"]) for row in outputs if row["partition"] == number]
            assert found == [(n, n) for n in range(1, self._rounds + 1)]

    def _outputs(self):
        return self.site.topics.values(self.site.topic("out"))

    def _assignor(self):
        answer = self.site.topics.admin.describe_consumer_groups([self.group])[self.group]
        return answer.result(TIMEOUT).partition_assignor


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The environment in which a worker runs that release's code."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE, "streamproc"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return {"PYTHONPATH": str(folder)}


def test_a_third_worker_takes_a_third_and_stops_nothing_else(site):
    site.kafka["session.timeout.ms"] = 30_000
    job = Numbering(site)
    two = job.start(), job.start()
    before = job.shared_by(*two)
    logged = [len(each.stderr) for each in two]
    third = job.start()
    after = job.shared_by(*two, third)
    assert [after[n] for n in before if after[n] != before[n]] == [third.pid] * 2
    for worker, start in zip(two, logged, strict=True):
        # A partition that is given up, if only for a moment, is restored when it comes back.
        assert "restored" not in worker.stderr[start:] and "goes back" not in worker.stderr[start:]
    assert third.stderr.count("restored partition") == 2
    job.assert_each_counted_once()
    described = run_tool(site.brokers, "kafka-consumer-groups", "--group", job.group, "--describe")
    lags = [line.split()[5] for line in described.splitlines() if f" {job.input} " in line]
    assert lags == ["0"] * PARTITIONS


def test_a_rolling_upgrade_from_the_release_counts_each_record_once_and_ends_sticky(site, release):
    job = Numbering(site)
    old, first = job.start(env=release), job.start(env=release)
    job.shared_by(old, first, assignor="range")
    new = job.start()
    assert first.stop() == 0
    job.shared_by(old, new, assignor="range")
    old.kill()
    last = job.start()
    job.shared_by(new, last, assignor="cooperative-sticky")
    late = job.start(env=release)
    assert late.wait() == 1 and "Inconsistent group protocol" in late.stderr
    job.assert_each_counted_once()


def test_static_members_are_upgraded_and_restarted_without_waiting_for_a_session(site, release):
    site.kafka["session.timeout.ms"] = 2 * TIMEOUT * 1000
    job = Numbering(site)
    pods = {pod: job.start("--instance-id", pod, env=release) for pod in "ab"}
    job.shared_by(*pods.values(), assignor="range")
    for pod, assignor in (("a", "range"), ("b", "cooperative-sticky"), ("a", "cooperative-sticky")):
        pods[pod].kill()
        pods[pod] = job.start("--instance-id", pod)
        job.shared_by(*pods.values(), assignor=assignor)
    job.assert_each_counted_once()


def test_under_the_consumer_protocol_workers_of_either_protocol_run_beside_the_release(site, release):
    site.kafka = {"group.protocol": "consumer"}
    job = Numbering(site)
    old, new = job.start(env=release), job.start()
    job.shared_by(old, new)
    classic = job.start(kafka={"group.protocol": "classic"})
    job.shared_by(old, new, classic, assignor="range")
    assert old.stop() == 0
    job.shared_by(new, classic)
    job.assert_each_counted_once()

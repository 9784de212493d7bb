"""A short schedule, on three real brokers."""

from itertools import islice

import pytest

from chaos.brokers import QUICK_START, three_brokers
from chaos.schedule import HAND, Fault, schedule
from chaos.soak import Soak

pytestmark = [pytest.mark.timeout(900), pytest.mark.alone]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in QUICK_START.items():
            patch.setenv(name, value)
        with three_brokers(tmp_path_factory.mktemp("kafka")) as cluster:
            yield cluster


def test_the_checker_fails_a_worker_that_commits_its_outputs_before_its_checkpoint(cluster, tmp_path):
    kills = [Fault("kill -9", target, 0) for target in (0, 0.9, 0.5, 0, 0.9)]
    report = Soak(cluster, tmp_path, seed=1, protocol="classic", break_commit=True, branches=()).run(kills)
    assert any(problem.startswith("enriched") and "doubled" in problem for problem in report.problems)


def test_every_kind_of_fault_loses_and_doubles_nothing(cluster, tmp_path):
    faults = {fault.kind: fault for fault in islice(schedule(1), HAND + 1)}
    soak = Soak(cluster, tmp_path, seed=1, protocol="consumer", branches=["holds"], most_snags=16)
    report = soak.run(faults.values())
    assert report.problems == []
    assert report.faults == dict.fromkeys(faults, 1)
    assert report.evidence.fated("stuck") and report.evidence.timeline
    assert all(report.evidence.held.values())

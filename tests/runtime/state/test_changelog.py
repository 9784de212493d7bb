import random
import threading
from dataclasses import replace

import pytest

from streamproc.broker.interface import TopicSpec
from streamproc.broker.sqlite import SqliteBroker
from streamproc.model.records import Partition
from streamproc.model.side_thread import SideThread
from streamproc.runtime.state import changelog as changelog_module
from streamproc.runtime.state.changelog import Changelog
from streamproc.runtime.state.local import FOLDER, LocalCopy, LocalState
from streamproc.runtime.state.restore import Restoration, Restorer
from streamproc.runtime.state.store import Store
from streamproc.windows.layout import DATA_END, DATA_START
from tests.support.waiting import wait_until

LOG = Partition("log", 0)


class Owner:
    """Takes the partition over again and again, as workers do."""

    def __init__(self):
        self.broker = SqliteBroker(None)
        self.broker.create_topics([TopicSpec(LOG.topic, 1, None, {})])
        self.producer = self.broker.producer("worker")
        self.checkpoint = self.changelog = self.local = None
        self.admin = SideThread("admin")

    def close(self):
        if self.local:
            self.local.close()

    def take_over(self, directory):
        self.close()
        self.local = directory and LocalState(directory)
        list(self.local.open() if directory else ())
        store = Store(directory and LocalCopy(self.local, 0))
        restorer = Restorer(self.broker, self.admin)
        restorer.add(Restoration(LOG, store, self.checkpoint and replace(self.checkpoint)))
        (restored,) = wait_until(lambda: list(restorer.advance()))
        self.changelog = Changelog(self.broker, self.admin, LOG, restored.store, restored.position, 200)
        return restored

    def commit(self, changes, *, fails=False, answered=True):
        self.changelog.store.update(changes)
        self.producer.write(LOG.topic, self.changelog.rows(), 0)
        if fails:
            self.producer.reset()
        else:
            self.producer.commit()
            self.checkpoint = replace(self.changelog.position)
            self.changelog.committed()
        if answered:
            self.admin.call(lambda: None)

    def state(self):
        return dict(self.changelog.store.scan(DATA_START, DATA_END))

    def bounds(self):
        return [self.broker.offsets([LOG], where)[LOG] for where in ("earliest", "end")]


@pytest.fixture
def owner():
    owner = Owner()
    yield owner
    owner.admin.close()
    owner.close()


def test_state_is_exact_through_failed_commits_moves_and_sweeps_and_the_log_stays_short(
    owner, tmp_path, monkeypatch
):
    monkeypatch.setattr(changelog_module, "SWEEP_AFTER_BYTES", 100)
    monkeypatch.setattr(changelog_module, "SWEEP_SLICE_BYTES", 10)
    chance, model = random.Random(5), {}
    owner.take_over(None)
    for step in range(1200):
        changes = {b"k%d" % chance.randrange(80): chance.choice([b"", b"%d" % step]) for _ in range(3)}
        fails = chance.random() < 0.02
        owner.commit(changes, fails=fails)
        model |= {} if fails else changes
        if fails or chance.random() < 0.05:
            owner.changelog.write_back()
        if fails or chance.random() < 0.02:
            assert owner.take_over(chance.choice([None, tmp_path / "a", tmp_path / "b"])).problem is None
            assert owner.state() == {key: value for key, value in model.items() if value}
    earliest, end = owner.bounds()
    assert end - earliest < 150 < earliest


@pytest.mark.parametrize("call", ["offsets", "purge"])
def test_commits_go_on_while_an_admin_call_hangs(owner, monkeypatch, call):
    monkeypatch.setattr(changelog_module, "SWEEP_AFTER_BYTES", 10)
    owner.take_over(None)
    asked, answer, real = threading.Event(), threading.Event(), getattr(owner.broker, call)

    def hang(*arguments):
        assert threading.current_thread() is not threading.main_thread()
        asked.set()
        answer.wait()
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner.broker, call, hang)
        wait_until(lambda: owner.commit({b"k": b"early"}, answered=False) or asked.is_set())
        for number in range(20):
            owner.commit({b"k": b"%d" % number}, answered=False)
        answer.set()
    for _ in range(10):
        owner.commit({b"other": b"v"})
    assert owner.bounds()[0] > 0
    assert owner.take_over(None).problem is None
    assert owner.state() == {b"k": b"19", b"other": b"v"}


def test_a_burst_is_swept_although_nothing_follows_it(owner, monkeypatch):
    monkeypatch.setattr(changelog_module, "SWEEP_AFTER_BYTES", 100)
    monkeypatch.setattr(changelog_module, "SWEEP_SLICE_BYTES", 10)
    owner.take_over(None)
    owner.commit({b"early": b"v"})
    owner.commit({b"k%d" % number: b"v" for number in range(100)})
    while owner.changelog.behind:
        owner.commit({})
    assert owner.bounds()[0] > 0
    assert owner.take_over(None).problem is None and len(owner.state()) == 101


def fill(owner, directory, commits=3):
    owner.take_over(directory)
    for number in range(commits):
        owner.commit({b"k%d" % number: b"v"})
    owner.changelog.write_back()


def test_local_state_is_reused_after_a_clean_stop_and_caught_up_after_a_crash(owner, tmp_path):
    fill(owner, tmp_path / "db")
    assert owner.take_over(tmp_path / "db").records == 0
    owner.commit({b"later": b"v"})
    assert owner.take_over(tmp_path / "db").records == 1
    assert len(owner.state()) == 4


def test_local_state_ahead_of_the_checkpoint_is_never_reused(owner, tmp_path):
    fill(owner, tmp_path / "db")
    owner.checkpoint.last -= 1
    owner.take_over(tmp_path / "db")
    assert list(owner.state()) == [b"k0", b"k1"]


def test_local_state_of_another_history_is_never_reused(owner, tmp_path):
    other = Owner()
    other.take_over(tmp_path / "db")
    other.commit({b"stranger": b"v"})
    other.changelog.write_back()
    other.close()
    fill(owner, None, commits=1)
    owner.take_over(tmp_path / "db")
    assert list(owner.state()) == [b"k0"]


def test_corrupt_local_state_is_restored_from_the_changelog(owner, tmp_path):
    fill(owner, tmp_path / "db")
    owner.take_over(None)
    (tmp_path / "db" / FOLDER / "CURRENT").write_text("nonsense")
    assert owner.take_over(tmp_path / "db").records == 3


@pytest.mark.parametrize(("purged", "missing"), [(1, "1 to 1"), (3, "1 to 3")])
def test_h22_a_changelog_cut_at_its_head_is_reported(owner, purged, missing):
    fill(owner, None)
    owner.broker.purge({LOG: purged})
    assert f"records {missing} of 3 are missing" in owner.take_over(None).problem


def test_h22_a_changelog_that_ends_before_the_checkpoint_is_reported(owner):
    fill(owner, None)
    owner.checkpoint.last += 1
    assert "records 4 to 4 of 4 are missing" in owner.take_over(None).problem


def test_h22_a_cut_changelog_is_written_again_by_a_worker_that_has_all_the_state(owner, tmp_path):
    fill(owner, tmp_path / "db")
    owner.broker.purge({LOG: 2})
    restored = owner.take_over(tmp_path / "db")
    assert restored.damaged
    owner.changelog.rewrite(restored.end)
    owner.commit({})
    assert owner.take_over(None).problem is None
    assert len(owner.state()) == 3


def test_a_changelog_without_its_checkpoint_is_reported(owner):
    fill(owner, None)
    owner.checkpoint = None
    assert "checkpoint that goes with it is gone" in owner.take_over(None).problem

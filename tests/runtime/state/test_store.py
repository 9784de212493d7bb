import random

import pytest

from streamproc.metadata import chunks
from streamproc.model.errors import NewerFormat
from streamproc.runtime.state import store as store_module
from streamproc.runtime.state.local import LocalCopy, LocalState
from streamproc.runtime.state.store import Store
from streamproc.windows.values import StateError


@pytest.mark.parametrize("on_disk", [True, False])
def test_a_store_reads_and_scans_as_a_sorted_dict_wherever_its_entries_are(tmp_path, monkeypatch, on_disk):
    monkeypatch.setattr(store_module, "_PAGE", 5)
    local = LocalState(tmp_path)
    for neighbour in 254, 256:
        LocalCopy(local, neighbour).write({b"\0": b"not ours", b"\xff": b"not ours"})
    chance, store, model = random.Random(3), Store(LocalCopy(local, 255) if on_disk else None), {}

    def any_key():
        return bytes(chance.choices(b"\0ab\xff", k=chance.randint(1, 4)))

    for step in range(1500):
        changes = {any_key(): chance.choice([b"", b"%d" % step]) for _ in range(3)}
        store.update(changes)
        model |= changes
        if chance.random() < 0.05:
            store.take_changes()
            store.write_back()
        key, stop = sorted([any_key(), any_key()])
        assert store.get(key) == model.get(key, b"")
        assert list(store.scan(key, stop)) == sorted(
            (k, v) for k, v in model.items() if v and key <= k < stop
        )
    local.close()


def test_reading_a_closed_store_is_an_error_and_never_an_absent_entry(tmp_path):
    store = Store(LocalCopy(LocalState(tmp_path), 0))
    store.load({b"k": b"v"})
    store.write_back()
    store.close()
    with pytest.raises(StateError):
        store.get(b"k")


def test_changes_are_split_into_numbered_records_that_fit():
    changes = {b"key %d" % n: b"v" * (n % 70) for n in range(300)}
    records = list(chunks.pack(changes, chunks.Head(9, 4), 80 + chunks.OVERHEAD))
    assert max(map(len, records)) <= 80 + chunks.OVERHEAD
    assert list(map(chunks.head_of, records)) == [(9, 4 + n) for n in range(len(records))]
    assert {key: value for record in records for key, value in chunks.unpack(record).items()} == changes


def test_a_changelog_record_of_a_later_release_is_refused():
    (record,) = chunks.pack({b"k": b"v"}, chunks.Head(1, 1), 1000)
    with pytest.raises(NewerFormat):
        chunks.head_of(record[:4] + b"\2" + record[5:])

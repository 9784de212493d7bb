from streamproc.progress.checkpoint import Checkpoint, Suspicion, decode, encode
from streamproc.progress.poison_pills import CrashGuard


def after_a_death(guard, offset):
    stored = encode(Checkpoint(offset, suspicion=guard.suspicion))
    return CrashGuard(decode(offset, stored), new_start=True)


def test_deaths_that_keep_moving_do_not_hold_a_partition_at_one_item_for_ever():
    guard = CrashGuard(Checkpoint(0, suspicion=Suspicion(starts=5)), new_start=True)
    for offset in range(512):
        assert guard.stride == 1
        guard.begin_stride(offset)
        if offset % 50 == 0:
            guard = after_a_death(guard, offset)
            assert not guard.is_killer(offset)
        guard.survived_stride()
    assert guard.stride is None


def test_two_deaths_at_an_item_that_runs_alone_convict_it():
    guard = CrashGuard(Checkpoint(7, suspicion=Suspicion(starts=2)), new_start=True)
    for stride in (256, 1, 1):
        assert guard.stride == stride and not guard.is_killer(7)
        guard.begin_stride(7)
        guard = after_a_death(guard, 7)
    assert guard.is_killer(7)


def test_deaths_while_none_of_its_items_run_do_not_slow_a_partition_to_one_item():
    guard = CrashGuard(Checkpoint(7), new_start=True)
    for _ in range(10):
        guard = after_a_death(guard, 7)
    assert guard.stride == 256

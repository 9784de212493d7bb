from streamproc.model.identity import FIRST_DUE
from streamproc.progress.checkpoint import Checkpoint, Suspicion, decode, encode
from streamproc.progress.poison_pills import PoisonPillDetector


def after_a_death(detector, offset):
    stored = encode(Checkpoint(offset, suspicion=detector.suspicion))
    return PoisonPillDetector(decode(offset, stored), new_start=True)


def test_deaths_that_keep_moving_do_not_hold_a_partition_at_one_item_for_ever():
    detector = PoisonPillDetector(Checkpoint(0, suspicion=Suspicion(starts=5)), new_start=True)
    for offset in range(512):
        assert detector.stride == 1
        detector.begin_stride(offset)
        if offset % 50 == 0:
            detector = after_a_death(detector, offset)
            assert not detector.is_poison_pill(offset)
        detector.survived_stride()
    assert detector.stride is None


def test_two_deaths_at_an_item_that_runs_alone_convict_it():
    detector = PoisonPillDetector(Checkpoint(7, suspicion=Suspicion(starts=2)), new_start=True)
    for stride in (256, 1, 1):
        assert detector.stride == stride and not detector.is_poison_pill(7)
        detector.begin_stride(7)
        detector = after_a_death(detector, 7)
    assert detector.is_poison_pill(7)


def test_deaths_while_none_of_its_items_run_do_not_slow_a_partition_to_one_item():
    detector = PoisonPillDetector(Checkpoint(7), new_start=True)
    for _ in range(10):
        detector = after_a_death(detector, 7)
    assert detector.stride == 256


def test_one_item_at_a_time_lasts_only_until_those_that_ran_at_the_death_have_settled():
    detector = PoisonPillDetector(Checkpoint(7, suspicion=Suspicion(starts=2)), new_start=True)
    for offset in (7, 19, 12):
        detector.begin_stride(offset)
    detector = after_a_death(detector, 7)
    detector.caught_up(1000)
    for offset, stride in (7, 1), (19, 1), (20, 256), (999, 256), (1000, None):
        detector.caught_up(1000 + offset)
        detector.acquit(offset, has_other_work=False)
        assert detector.stride == stride


def test_input_acquits_no_timer():
    detector = PoisonPillDetector(Checkpoint(7, suspicion=Suspicion(starts=2)), new_start=True)
    for offset in (FIRST_DUE + 5, 7):
        detector.begin_stride(offset)
    detector = after_a_death(detector, 7)
    detector.caught_up(10)
    detector.acquit(10, has_other_work=True)
    assert detector.stride == 1

import json

from streamproc.windows.watermarks import NEVER, Progress, Upstream, Watermark


def upstream(*partitions):
    marks = Upstream(["a"])
    for number, progress in enumerate(partitions):
        if progress:
            marks.note(Watermark("a", number, len(partitions), progress))
    return marks


def test_a_partition_that_has_not_spoken_holds_the_watermark_and_is_named():
    marks = upstream(Progress(50), None, Progress(70))
    assert (marks.progress().time, marks.slowest()) == (NEVER, ("a", 1))


def test_an_idle_partition_leaves_the_minimum_until_all_are_idle():
    assert upstream(Progress(50), Progress(10, idle=True)).progress() == Progress(50)
    assert upstream(Progress(90, idle=True), Progress(80, idle=True)).progress() == Progress(80, idle=True)


def test_the_marks_of_any_number_of_writers_fit_a_checkpoint():
    for writers, partitions in [(4, 50), (3, 2000), (100, 2)]:
        marks = Upstream(names := [f"writer-{number}" for number in range(writers)])
        for name in names:
            for number in range(partitions):
                marks.note(Watermark(name, number, partitions, Progress(1_700_000_000_000 + number)))
        assert len(saved := json.dumps(marks.save())) <= 800
        assert Upstream(names, json.loads(saved)).progress().time <= marks.progress().time


def test_the_marks_of_500_partitions_fit_a_checkpoint_and_never_come_back_ahead():
    start = 1_700_000_000_000
    saved = json.dumps(upstream(*(Progress(start + number) for number in range(500))).save())
    assert len(saved) < 1200
    restored = Upstream(["a"], json.loads(saved))
    for number in range(499):
        assert restored.progress().time <= start + number
        restored.note(Watermark("a", number, 500, Progress(2 * start)))
    assert start < restored.progress().time <= start + 499

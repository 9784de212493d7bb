import pytest

from streamproc.model.errors import NewerFormat, StreamprocError
from streamproc.model.records import Outcome
from streamproc.progress.checkpoint import (
    EXTRA_LIMIT,
    METADATA_LIMIT,
    SMALL_EXTRA,
    Checkpoint,
    ForeignMetadata,
    Suspicion,
    decode,
    encode,
)
from streamproc.progress.replay_window import ReplayWindow

HUGE = 2**62


@pytest.mark.parametrize("gap", [1, 2, 50, 10**9])
@pytest.mark.parametrize("room", [SMALL_EXTRA, EXTRA_LIMIT])
def test_the_fullest_window_fits_beside_the_largest_other_fields(gap, room):
    window, offset = ReplayWindow(10**6, Checkpoint(HUGE), room), HUGE
    while window.has_room_for(offset):
        window.enter(offset)
        offset += gap
    window.settle(offset - gap)
    span, unsettled = window.beyond_checkpoint()
    counts = dict.fromkeys(Outcome, HUGE)
    extra = {"x": "y" * (room - 8)}
    full = Checkpoint(
        HUGE,
        span,
        unsettled,
        counts,
        dict.fromkeys(unsettled, 9),
        Suspicion(9, HUGE, HUGE, 2, 511),
        extra,
        "i" * 22,
    )
    text = encode(full)
    assert len(text.encode()) <= METADATA_LIMIT
    found = decode(HUGE, text)
    assert (found.unsettled, found.span, found.counts, found.extra) == (unsettled, span, counts, extra)


def test_a_node_that_gains_watermarks_while_its_window_is_full_can_still_commit():
    unsettled = list(range(0, 67_000, 20))
    extra = {"marks": "y" * 800, "time": [5, 0]}
    text = encode(Checkpoint(0, 67_000, unsettled, extra=extra))
    assert len(text) <= METADATA_LIMIT
    assert (decode(0, text).unsettled, decode(0, text).extra) == (unsettled, {"time": [5, 0]})


def test_one_stuck_item_lets_any_number_pass():
    window = ReplayWindow(10, Checkpoint(0))
    window.enter(0)
    window.settle_through(10**12)
    assert window.has_room_for(10**12 + 1)


def test_an_offset_that_a_tool_has_moved_forgets_what_was_settled():
    text = encode(Checkpoint(10, 5, [10, 12], {Outcome.PROCESSED: 13}, {10: 2}))
    moved = decode(3, text)
    assert (moved.offset, moved.span, moved.unsettled, moved.attempts) == (3, 0, (), {})


@pytest.mark.parametrize(
    ("metadata", "error"),
    [("AQAAAYx", ForeignMetadata), ("streamproc/2 {}", NewerFormat), ("streamproc/1 {", StreamprocError)],
)
def test_metadata_that_is_not_ours_to_read(metadata, error):
    with pytest.raises(error):
        decode(0, metadata)

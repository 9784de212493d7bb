"""An attribute asked of a dict, or an item asked of a result, fails with what to write instead."""

import pytest

from streamproc import Joined, NodeFailed, Topology, Tumbling, batch
from streamproc.model.errors import describe
from streamproc.testing import Driver
from tests.support.driving import values

FOR_A_PAIR = (
    "'dict' object has no attribute 'left': without an annotation the Joined comes as a dict, "
    'so write ["left"], or annotate the parameter with Joined'
)
PAIRS = {
    "join": lambda app: app.topic("l").join("pair", app.topic("r"), window=Tumbling(10)),
    "lookup": lambda app: app.topic("l").lookup("pair", app.table("r")),
}


def send_a_pair(driver):
    driver.send("r", {"id": 2}, key="k")
    driver.send("l", {"id": 1}, key="k")


async def left_later(pair):
    return pair.left


@pytest.mark.parametrize("kind", PAIRS)
@pytest.mark.parametrize("chain", [False, True])
@pytest.mark.parametrize("step", [lambda j: j.left, left_later, batch(lambda js: [js[0].left], max_size=1)])
def test_the_dead_letter_and_the_log_say_what_to_write(kind, chain, step, caplog):
    app = Topology("t", chain=chain)
    PAIRS[kind](app).transform("use", step, on_item_failure="dead_letter")
    with Driver(app) as driver:
        send_a_pair(driver)
        (letter,) = driver.dead_letters("use")
    assert (letter.error_type, letter.error_message) == ("AttributeError", FOR_A_PAIR)
    assert FOR_A_PAIR in caplog.text


def test_the_nodes_failure_says_it_and_its_cause_is_untouched():
    app = Topology("t")
    PAIRS["join"](app).transform("use", lambda j: j.left)
    with pytest.raises(NodeFailed) as raised, Driver(app) as driver:
        send_a_pair(driver)
    assert FOR_A_PAIR in str(raised.value)
    assert raised.value.__cause__.args == ("'dict' object has no attribute 'left'",)


def test_both_ways_out_work():
    def annotated(pair: Joined):
        return pair.left

    app = Topology("t")
    pairs = PAIRS["join"](app)
    streams = pairs.transform("indexed", lambda j: j["left"]), pairs.transform("annotated", annotated)
    with Driver(app) as driver:
        send_a_pair(driver)
        assert [values(driver, stream) for stream in streams] == [[{"id": 1}]] * 2


def test_after_an_aggregate_the_error_row_names_the_window_result():
    app = Topology("t")
    counts = app.topic("in").aggregate("count", window=Tumbling(1), initial=int, fold=lambda n, _: n + 1)
    errors = counts.transform("use", lambda result: result.value).errors()
    with Driver(app) as driver:
        driver.send("in", 1)
        driver.flush()
        (row,) = values(driver, errors)
    assert row["error_description"].endswith('write ["value"], or annotate the parameter with WindowResult')


@pytest.mark.parametrize("use", ["condition", "key"])
@pytest.mark.parametrize(
    ("function", "hint"),
    [
        (lambda j: j["left"], "this function gets the Joined itself, so write .left or .right"),
        (lambda j: j.left.id, 'the value is a dict, so write ["id"], or name its class in the annotation'),
    ],
)
def test_a_condition_or_a_key_function_gets_the_pair_and_its_own_hints(use, function, hint):
    app = Topology("t")
    pairs = PAIRS["join"](app)
    if use == "condition":
        pairs.route("use", {"yes": function})
    else:
        pairs.aggregate("use", window=Tumbling(1), initial=int, fold=lambda n, _: n, key=function)
    with pytest.raises(NodeFailed) as raised, Driver(app) as driver:
        send_a_pair(driver)
    assert hint in str(raised.value)


@pytest.mark.parametrize("value", [{"id": 1}, None, [1]])
def test_other_missing_attributes_get_no_hint(value):
    with pytest.raises(AttributeError) as raised:
        _ = value.left
    assert describe(raised.value) == f"AttributeError: {raised.value}"

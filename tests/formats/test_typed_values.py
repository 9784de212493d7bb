"""Typed values as each released version wrote them."""

import json

import pytest

from streamproc import Topology
from streamproc.testing import Driver
from tests.formats.typed_values import STATE, VALUES, written

pytestmark = pytest.mark.parametrize("name", VALUES)


@pytest.fixture
def left(fixtures, name):
    return json.loads((fixtures / "typed-values.json").read_text())[name]


def test_what_was_left_in_a_nodes_topic_arrives_equal(left, name):
    got = []

    def second(value: type(VALUES[name])) -> None:
        got.append(value)

    app = Topology("t")
    app.topic("in").transform("first", lambda value: value).deliver("second", second)
    with Driver(app) as driver:
        driver.send("t.second.in", left["topic"].encode())
    assert got == [VALUES[name]]


def test_what_was_left_in_state_comes_back_equal(left, name):
    assert STATE.decode(left["state"].encode()) == VALUES[name]


def test_an_older_worker_gets_the_bytes_that_it_would_have_written(left, name):
    assert written()[name]["topic"] == left["topic"]

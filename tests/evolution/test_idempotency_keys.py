"""A rename changes no idempotency key."""

from contextlib import closing

import pytest

from streamproc import Topology
from streamproc.metadata import control
from streamproc.metadata.control import ControlView
from streamproc.metadata.deployment import Deployment
from streamproc.testing import Driver
from tests.evolution.test_plan import Cluster


def noting(keys, name, **options):
    app = Topology("t")
    app.topic("t-in").deliver(name, lambda _, ctx: keys.append(ctx.idempotency_key), **options)
    return app


@pytest.fixture
def cluster(tmp_path):
    with closing((made := Cluster(tmp_path)).broker):
        yield made


def name_in_keys(cluster, name, **options):
    cluster.send(1)
    noting(keys := [], name, **options).run(data_dir=cluster.folder, until_done=True)
    (key,) = keys
    return key.partition(":")[0]


def stored_layout(cluster):
    with closing(ControlView(cluster.broker, "t")) as view:
        view.catch_up()
        return view.entries[control.LAYOUT]


def test_keys_stay_through_two_renames_and_restarts(cluster):
    assert name_in_keys(cluster, "a") == "t.a"
    assert "key_names" not in stored_layout(cluster)
    assert [name_in_keys(cluster, name, renamed_from="a") for name in "bbcc"] == ["t.a"] * 4


def test_a_node_whose_keys_have_followed_a_rename_keeps_those(cluster):
    name_in_keys(cluster, "b", renamed_from="a")
    as_released = {key: value for key, value in stored_layout(cluster).items() if key != "key_names"}
    with closing(cluster.broker.producer(None)) as producer:
        producer.write("t.control", [control.control_row(control.LAYOUT, as_released)], control.STEERING)
        producer.commit()
    assert Deployment.of({control.LAYOUT: stored_layout(cluster)}).key_names == {}
    assert [name_in_keys(cluster, name, renamed_from="a") for name in "bcc"] == ["t.b"] * 3


def test_the_driver_gives_the_keys_of_the_first_name():
    keys = []
    for app in (noting(keys, "a"), noting(keys, "b", renamed_from="a")):
        with Driver(app) as driver:
            driver.send("t-in", 1)
    assert keys == ["t.a:t-in:0:0:1"] * 2

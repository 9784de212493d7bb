"""A node keeps the spelling of keys that it was first deployed with."""

from contextlib import closing

import pytest

from streamproc import RunContext, Topology, Tumbling
from streamproc.broker.settings import Connection, open_broker
from streamproc.metadata import control
from streamproc.metadata.deployment import Deployment, fingerprint
from streamproc.metadata.provision import create_missing, needed_topics
from streamproc.topology.plan import make_plan
from tests.ops.shop import finish


def counting(site, *names):
    app = Topology(site.name, partitions=4)
    for name in names:
        app.topic(site.topic("in")).aggregate(
            name, key=lambda e: e["k"], window=Tumbling(10**10), initial=int, fold=lambda n, _: n + 1
        ).to_topic(site.topic(name))
    return app


def deploy_with_no_word_on_keys(site, app):
    layout = make_plan(app._graph, RunContext()).layout
    with closing(open_broker(Connection.resolve(site.brokers, None, site.folder))) as broker:
        create_missing(broker, *needed_topics(broker, layout), allowed=True)
        with closing(broker.producer(None)) as producer:
            row = control.control_row(control.LAYOUT, Deployment(layout, fingerprint(layout)).to_json())
            producer.write(layout.control_topic, [row], control.STEERING)
            producer.commit()


def counts(site, name):
    return {result["key"]: result["value"] for result in site.topics.values(site.topic(name))}


@pytest.mark.parametrize(
    ("deployed_before", "expected"), [(True, {"1.0": 2, "1": 1, None: 8}), (False, {"1.0": 3, None: 8})]
)
def test_a_restart_and_a_new_layout_change_no_spelling(site, deployed_before, expected):
    site.topics.create(site.topic("in"))
    if deployed_before:
        deploy_with_no_word_on_keys(site, counting(site, "first"))
    site.topics.produce(site.topic("in"), [{"k": 1.0}, *[{"k": None}] * 4])
    finish(site, counting(site, "first"))
    site.topics.produce(site.topic("in"), [{"k": 1.0}, {"k": 1}, *[{"k": None}] * 4])
    finish(site, counting(site, "first", "second"), flush=True)
    assert counts(site, "first") == expected
    assert counts(site, "second") == {"1.0": 3, None: 8}

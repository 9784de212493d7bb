"""What a deploy may change while no worker runs."""

import json
import threading
from contextlib import closing

import pytest
from click.testing import CliRunner

from streamproc import DefinitionError, Files, RunContext, Topology
from streamproc.broker.interface import TopicSpec
from streamproc.broker.settings import Connection, open_broker
from streamproc.cli import main
from streamproc.metadata import deployment
from streamproc.ops.target import stored_layout
from streamproc.runtime.worker import rollout
from tests.evolution import shapes
from tests.support.waiting import wait_until


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.broker = open_broker(Connection.resolve(data_dir=folder))
        self.broker.create_topics([TopicSpec("t-in", 1, None, {})])

    def send(self, count):
        with closing(self.broker.producer(None)) as producer:
            producer.write("t-in", [(b'{"id": %d}' % n, b"k", 1000, None) for n in range(count)])
            producer.commit()

    def run(self, chain, *nodes, flush=False, **params):
        app = shapes.build({"name": "t", "chain": chain, **params})
        app.run(data_dir=self.folder, until_done=True, nodes=nodes, flush=flush)

    def cli(self, *arguments, status=0):
        result = CliRunner().invoke(main, [*arguments, "--data-dir", str(self.folder)])
        assert result.exit_code == status, result.output
        return result

    def plan(self, chain, status=0, **params):
        pairs = {"name": "t", "chain": chain, **params}.items()
        return self.cli(
            "plan", shapes.__name__, *(f"--param={k}={v}" for k, v in pairs), status=status
        ).output

    def drop(self, node, *arguments, status=0):
        return self.cli("node", "drop", "--topology", "t", "--node", node, *arguments, status=status).output

    def outputs(self):
        said = self.cli("tail", "--topology", "t", "t-out", "--until-done", "--json").stdout
        return [json.loads(line)["value"] for line in said.splitlines()]

    def deployed(self):
        return [node.name for node in stored_layout(self.broker, "t").nodes]


@pytest.fixture
def cluster(tmp_path):
    made = Cluster(tmp_path)
    made.send(5)
    with closing(made.broker):
        yield made


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_plan_before_the_first_run_creates_nothing(cluster):
    said = cluster.plan("a")
    assert "has never run" in said
    assert "a added" in lines(said)
    assert not cluster.broker.partition_counts(["t.control", "t.a.in"])


def test_plan_names_each_change(cluster):
    cluster.run("a,b,c,d")
    assert lines(cluster.plan("a,x<b,new,d"))[1:6] == [
        "a unchanged",
        'x renamed was "b"',
        "new added",
        "d changed reads: c -> new",
        "c removed",
    ]


def test_a_deploy_that_would_strand_items_is_refused_and_creates_nothing(cluster):
    cluster.run("a,b", "a")
    said = cluster.plan("a,x", status=2)
    assert 'node "b" is not in this code, but has 5 unread items' in said
    assert 'renamed_from="b"' in said
    assert "streamproc node drop --topology t --node b" in said
    with pytest.raises(DefinitionError, match="5 unread items"):
        cluster.run("a,x")
    assert cluster.deployed() == ["a", "b"]
    assert not cluster.broker.partition_counts(["t.x.in"])


def test_a_renamed_node_takes_over_the_unread_items(cluster):
    cluster.run("a,b", "a")
    cluster.run("a,x<b")
    assert cluster.outputs() == [{"id": n, "via": ["a", "x"]} for n in range(5)]


def test_a_renamed_aggregate_keeps_its_state_and_its_rekeying_node(cluster):
    cluster.run("sum")
    cluster.send(2)
    assert 'node "sum" is not in this code, but has state' in cluster.plan("sum2", status=2)
    cluster.run("sum2<sum", flush=True)
    assert [each["value"] for each in cluster.outputs()] == [7]


@pytest.mark.parametrize("chain", ["a,x", "a,y<x"])
def test_the_first_name_has_to_stay_in_the_code(cluster, chain):
    cluster.run("a,b")
    cluster.run("a,x<b")
    assert 'write renamed_from="b"' in cluster.plan(chain, status=2)
    cluster.plan("a,y<b")


@pytest.mark.parametrize("chain", ["x,b", "x,a,b", "b"])
def test_a_topic_that_changes_hands_is_not_read_twice(cluster, chain):
    cluster.run("a,b")
    assert 'would read topic "t-in" from its start, which node "a" has' in cluster.plan(chain, status=2)


def test_a_node_goes_before_the_first_by_taking_over_its_name(cluster):
    cluster.run("a")
    cluster.send(1)
    cluster.run("x<a,y")
    assert [each["via"] for each in cluster.outputs()] == [["a"]] * 5 + [["x", "y"]]


def test_an_empty_node_can_be_removed(cluster):
    cluster.run("a,b,c")
    cluster.run("a,c")
    assert "b retired" in lines(cluster.plan("a,c"))
    cluster.drop("b", "--yes")
    assert "retired" not in cluster.plan("a,c")


def test_a_rollback_is_checked_like_any_deploy(cluster):
    cluster.run("a")
    cluster.send(1)
    cluster.run("a,b", "a")
    with pytest.raises(DefinitionError, match="has 1 unread item;"):
        cluster.run("a")
    cluster.run("a,b")
    cluster.run("a")
    assert cluster.deployed() == ["a"]


def test_drop_asks_first_and_then_lets_the_deploy_through(cluster):
    cluster.run("a,b", "a")
    assert "would lose 5 unread items" in cluster.drop("b", status=2)
    assert 'no deployed node "z"; it has a, b' in cluster.drop("z", "--yes", status=2)
    cluster.plan("a", status=2)
    cluster.drop("b", "--yes")
    cluster.run("a")


def test_state_is_not_read_with_another_window_until_it_is_dropped(cluster):
    cluster.run("a,sum")
    assert "has the state of an aggregate by" in cluster.plan("a,sum", status=2, window=60)
    cluster.drop("sum", "--yes")
    cluster.send(2)
    cluster.run("a,sum", window=60, flush=True)
    assert [each["value"] for each in cluster.outputs()] == [2]


def test_unread_items_are_not_read_with_another_codec(cluster):
    cluster.run("a,b", "a")
    change = {"b_codec": "faust:json|binary"}
    assert "changes its codec from json to faust:json|binary" in cluster.plan("a,b", status=2, **change)
    cluster.run("a,b")
    cluster.plan("a,b", **change)


def test_a_source_under_a_new_name_does_not_read_its_files_again(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"id": 1}\n')

    def run(name, **options):
        app = Topology("t")
        app.source(name, Files(str(tmp_path / "*.jsonl")), **options).to_jsonl("out", tmp_path / "out.txt")
        app.run(data_dir=tmp_path / "data", until_done=True)

    run("files")
    with pytest.raises(DefinitionError, match="has a position in its input"):
        run("rows")
    run("rows", renamed_from="files")
    assert len((tmp_path / "out.txt").read_text().splitlines()) == 1


def test_a_rollback_beside_running_workers_is_published_once_they_have_gone(cluster, monkeypatch, caplog):
    monkeypatch.setattr(rollout, "PRESENCE_SECONDS", 0)
    monkeypatch.setattr(rollout, "_LOOK_SECONDS", 0)
    caplog.set_level("INFO", "streamproc")

    def start(chain):
        context = RunContext()
        app = shapes.build({"name": "t", "chain": chain})
        thread = threading.Thread(target=app.run, kwargs={"data_dir": cluster.folder, "context": context})
        thread.start()
        return lambda: (context.cancellation.set(), thread.join())

    cluster.run("a")
    stop_new = start("a,b")
    try:
        wait_until(lambda: cluster.deployed() == ["a", "b"])
        cluster.cli("pause", "--topology", "t", "--node", "b")
        wait_until(lambda: "paused by" in str(deployment.read_reports(cluster.broker, "t")))
        cluster.send(3)
        wait_until(lambda: "3 unread items" in CliRunner().invoke(main, _plan_of_a(cluster)).output)
        stop_old = start("a")
        wait_until(lambda: len(deployment.read_reports(cluster.broker, "t")) == 2)
        assert cluster.deployed() == ["a", "b"]
    finally:
        stop_new()
    try:
        wait_until(lambda: 'removed node "b" has 3 unread items' in caplog.text)
        assert cluster.deployed() == ["a"]
    finally:
        stop_old()


def _plan_of_a(cluster):
    return ["plan", shapes.__name__, "--param=name=t", "--param=chain=a", f"--data-dir={cluster.folder}"]


@pytest.mark.parametrize(
    ("chain", "problem"),
    [("x<a,a", 'node "a" would share them'), ("x<a.b", "the renamed_from= name 'a.b' is not allowed")],
)
def test_a_bad_former_name_is_a_build_error(chain, problem):
    with pytest.raises(DefinitionError, match=problem):
        shapes.build({"name": "t", "chain": chain}).check()

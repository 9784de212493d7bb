"""Which nodes chain, why the others do not, and how `check` and `graph` show it."""

from collections.abc import Iterator

import pytest

from streamproc import (
    Breaker,
    DefinitionError,
    ErrorLimits,
    Files,
    RateLimit,
    Record,
    RunContext,
    Topology,
    Tumbling,
    batch,
)
from streamproc.topology.plan import make_plan
from tests.ops.shop import invoke


def same(value):
    return value


async def awaited(value):
    return value


def rekeyed(value) -> Record[int]:
    return Record(value, key="new")


def maybe_rekeyed(value) -> Record[int] | None:
    return None


def many_rekeyed(value) -> Iterator[Record[int]]:
    yield Record(value, key="new")


def plan_of(app):
    return make_plan(app._graph, RunContext())


def headed(*steps, topology=None, **options):
    app = Topology("t", **{"chain": True, **(topology or {})})
    return app, app.topic("in", max_out_of_orderness=0).transform("head", *(steps or [same]), **options)


def counted(stream, name, **options):
    return stream.aggregate(name, window=Tumbling(5), initial=int, fold=lambda n, _: n + 1, **options)


def test_without_the_option_nothing_chains_and_the_layout_says_nothing_of_it():
    app, head = headed(topology={"chain": False})
    head.transform("next", same)
    layout = plan_of(app).layout
    assert (layout.chains(), layout.hop_reasons()) == ({}, {})
    assert "chain" not in str(layout.to_json())


def test_transforms_routes_delivers_lookups_and_readers_of_error_hops_chain_also_several_from_one_stream():
    app, head = headed(state=True)
    head.errors().deliver("report", same)
    head.lookup("look", app.table("table")).deliver("send", same)
    head.route("route", {"all": bool})["all"].transform("last", same)
    chains = plan_of(app).layout.chains()
    assert {head: set(stages) for head, stages in chains.items()} == {
        "head": {"report", "look", "send", "route", "last"}
    }


def test_a_chained_node_keeps_its_topics_and_its_group():
    def last(chain):
        app, head = headed(topology={"chain": chain})
        head.transform("next", same, on_item_failure="dead_letter")
        node = plan_of(app).layout.node("next")
        return node.group, node.topics, node.dead_letter_topic

    assert last(True) == last(False)


OWN_OPTIONS = {
    "it has state": {"state": True},
    "it has a breaker": {"breaker": Breaker("crm")},
    "it has a rate limit": {"rate_limit": RateLimit("crm", calls=5)},
    "it has error limits": {"error_limits": ErrorLimits(max_errors=1), "on_item_failure": "skip"},
    'its timeout= is not that of "head"': {"timeout": 5},
    'its partitions= is not that of "head"': {"partitions": 7},
    'its concurrency= is not that of "head"': {"concurrency": 2},
}


@pytest.mark.parametrize("reason", OWN_OPTIONS)
def test_an_option_keeps_a_nodes_hop_and_is_an_error_beside_chain_true(reason):
    app, head = headed()
    head.transform("next", same, **OWN_OPTIONS[reason])
    assert plan_of(app).layout.hop_reasons()["next"] == reason
    head.transform("asks", same, chain=True, **OWN_OPTIONS[reason])
    with pytest.raises(DefinitionError, match=f'node "asks": chain=True cannot be had, as {reason}'):
        plan_of(app)


@pytest.mark.parametrize("reason", ["it has a breaker", "it has a rate limit", "it has error limits"])
def test_an_inherited_option_keeps_the_hop_too(reason):
    app, head = headed(topology=OWN_OPTIONS[reason])
    head.transform("next", same)
    assert plan_of(app).layout.hop_reasons()["next"] == reason


@pytest.mark.parametrize("options", [{"timeout": 5}, {"partitions": 7}, {"concurrency": 2}])
def test_the_heads_own_timeout_partitions_or_concurrency_keep_no_hop(options):
    app, head = headed(**options)
    head.transform("next", awaited, **options)
    assert plan_of(app).layout.chains() == {"head": ["next"]}


def test_only_plain_steps_chain_one_at_a_time_behind_a_concurrent_head():
    app, head = headed(awaited, concurrency=8)
    head.transform("plain", same)
    head.transform("awaited", awaited)
    layout = plan_of(app).layout
    assert layout.chains() == {"head": ["plain"]}
    assert layout.hop_reasons() == {"awaited": 'its concurrency= is not that of "head"'}


def test_what_a_node_is_and_reads_can_keep_its_hop():
    app, head = headed(error_limits=ErrorLimits(max_errors=1))
    head.merge("merge", app.topic("other"))
    head.transform("batched", batch(same))
    head.errors().deliver("report", same)
    counted(head, "count")
    app.source("poll", Files("*.csv")).deliver("polled", same)
    assert plan_of(app).layout.hop_reasons() == {
        "head": 'it reads topic "in"',
        "merge": "it has several inputs",
        "batched": "it has a batch step",
        "report": 'the error limits of "head" have to count each error row at once',
        "count": "it has state",
        "poll": "it is a source",
        "polled": '"poll" is a source',
    }


@pytest.mark.parametrize("step", [rekeyed, maybe_rekeyed, many_rekeyed])
def test_a_step_annotated_to_return_a_record_ends_the_chain_but_for_its_errors(step):
    app, head = headed()
    moved = head.transform("move", step, same)
    moved.deliver("next", same)
    moved.errors().deliver("report", same)
    layout = plan_of(app).layout
    assert layout.chains() == {"head": ["move", "report"]}
    assert layout.hop_reasons() == {"next": 'a step of "move" returns a Record, and so may change keys'}


def test_a_node_that_says_chain_false_keeps_its_hop_and_heads_the_next_chain():
    app, head = headed()
    head.transform("a", same).transform("b", same, chain=False).transform("c", same)
    assert plan_of(app).layout.chains() == {"head": ["a"], "b": ["c"]}


def test_chain_true_on_a_node_asks_for_it_there_alone():
    app, head = headed(topology={"chain": False})
    head.transform("a", same, chain=True).transform("b", same)
    layout = plan_of(app).layout
    assert (layout.chains(), layout.hop_reasons()) == ({"head": ["a"]}, {"b": "it does not say chain=True"})


def test_chain_is_true_or_false():
    with pytest.raises(DefinitionError, match="chain must be True or False"):
        Topology("t", chain="yes")


def test_a_chain_ends_where_its_heads_checkpoint_has_no_room_for_more_counts():
    app, stream = headed(topology={"on_item_failure": "skip"})
    for number in range(20):
        stream = stream.transform(f"stage-{number:02}", same)
    chains = plan_of(app).layout.chains()
    assert {head: len(stages) for head, stages in chains.items()} == {"head": 12, "stage-12": 7}
    app, head = headed()
    for number in range(20):
        head.deliver(f"stage-{number:02}", same, chain=True)
    with pytest.raises(DefinitionError, match='the checkpoint of "head" has no room'):
        plan_of(app)


PROGRAM = """
from streamproc import Topology

app = Topology("t", chain=True)
parsed = app.topic("in").transform("parse", str).transform("clean", str)
parsed.deliver("send", print, timeout=5)
"""


@pytest.fixture
def shown(embedded_site):
    (file := embedded_site.folder / "chained_program.py").write_text(PROGRAM)
    return lambda command, *options: invoke(embedded_site, command, file, *options).stdout


def test_check_shows_the_chains_and_why_a_node_is_in_none(shown):
    assert shown("check").splitlines()[-2:] == [
        "chain: parse, clean",
        '"send" is in no chain, as its timeout= is not that of "parse"',
    ]


def test_graph_frames_each_chain_and_says_why_a_node_is_in_none(shown):
    def id_in(text, label):
        return next(line for line in text.splitlines() if label in line).split("[")[0].strip()

    text = shown("graph", "--format", "mermaid")
    parse, clean = id_in(text, '"parse<br>'), id_in(text, '"clean<br>')
    assert f'["chain"]\n    {parse}\n    {clean}\n  end' in text
    assert "in no chain#44; as its timeout#61; is not that of #34;parse#34;" in text
    text = shown("graph", "--format", "dot")
    parse, clean = id_in(text, '"parse\\n'), id_in(text, '"clean\\n')
    assert f'{{ label="chain"; {parse}; {clean} }}' in text
    assert 'in no chain, as its timeout= is not that of \\"parse\\"' in text

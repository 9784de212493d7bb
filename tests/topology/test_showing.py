"""Topologies and streams say what they are, and draw themselves, in whatever state they are."""

from dataclasses import dataclass
from xml.etree import ElementTree

import pytest

from streamproc import DefinitionError, Topology, Tumbling

SVG = "{http://www.w3.org/2000/svg}"


@dataclass
class Order:
    id: int


def check(order: Order) -> Order:
    return order


def drawn(thing):
    return ElementTree.fromstring(thing._repr_svg_())


def texts(thing):
    return [each.text for each in drawn(thing).iter(f"{SVG}text")]


def marked(thing):
    boxes = drawn(thing).iter(f"{SVG}g")
    return [box.find(f"{SVG}title").text for box in boxes if box.find(f"{SVG}rect").get("stroke-width")]


def test_each_thing_says_where_it_is():
    app = Topology("shop")
    assert repr(app) == '<Topology "shop": no nodes>'
    raw = app.topic("raw")
    orders = raw.transform("check", check)
    size = orders.route("size", {"large": bool}, otherwise="small")
    counts = size["small"].aggregate("count", window=Tumbling(1), initial=int, fold=lambda n, _: n + 1)
    counts.to_topic("counts")
    things = raw, orders, orders.errors(), size, size["large"], counts, counts.late(), raw.deliver("say", str)
    assert [repr(each).replace(' in topology "shop"', "") for each in things] == [
        '<Stream from topic "raw">',
        '<Stream[Order] from node "check" (transform)>',
        '<Stream from the errors of node "check" (transform)>',
        '<Routes of node "size" (route): branches large, small>',
        '<Stream[Order] from branch "large" of node "size" (route)>',
        '<Stream[WindowResult[Any]] from node "count" (aggregate)>',
        '<Stream[Order] from the late items of node "count" (aggregate)>',
        '<Delivery of node "say" (deliver)>',
    ]
    assert repr(app) == (
        '<Topology "shop": nodes check (transform), size (route), count (aggregate), say (deliver); '
        "reads raw; writes counts>"
    )
    names = ["raw", "check", "check", "size", "size", "count", "count", "say"]
    assert [marked(each) for each in things] == [[name] for name in names]
    assert marked(app) == []
    assert {"raw", "check", "transform", "small", "Tumbling(1)", "counts"} <= set(texts(app))


def test_a_long_topology_is_cut_short():
    app = Topology("t")
    for number in range(50):
        app.topic("in").transform(f"n{number}")
    assert repr(app).endswith("n11 (transform) and 38 more; reads in>")


def test_a_users_text_stays_text():
    app, name = Topology("</title><a/>"), "<b>&\x1b\ud800\uffff"
    routes = app.topic(name).route(name, {name: bool})
    routes[name].to_topic('"><i>')
    assert {each.tag.removeprefix(SVG) for each in drawn(app).iter()} == {
        *("svg", "title", "rect", "path", "g", "text")
    }
    assert {r"<b>&\x1b\ud800\uffff", '"><i>'} <= set(texts(app))
    assert all(repr(each).isprintable() for each in (app, routes, routes[name]))


def test_an_unfinished_topology_shows_what_there_is():
    app = Topology("t")
    assert app._repr_svg_() is None
    assert texts(app.topic("in")) == ["in"]


BROKEN = {
    "a cycle": lambda app: app.topic("in").transform("a").to_topic("in"),
    "a long cycle": lambda app: (
        app.topic("in").transform("a").to_topic("mid"),
        app.topic("mid").transform("b").to_topic("in"),
    ),
    "a name twice": lambda app: app.topic("in").transform("a").route("a", {"x": bool})["x"].transform("a"),
    "names that are no text": lambda app: app.topic(None).transform(5).transform("a").to_topic(1.5),
    "topic to topic": lambda app: (app.topic("in").to_topic("out"), app.topic("in").transform("a")),
}


@pytest.mark.parametrize("build", BROKEN.values(), ids=BROKEN)
def test_an_invalid_topology_still_shows(build):
    build(app := Topology("t"))
    with pytest.raises(DefinitionError):
        app.check()
    assert "a (transform)" in repr(app)
    assert "a" in texts(app)

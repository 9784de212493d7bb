from itertools import combinations

import pytest

from streamproc import RunContext, Topology
from streamproc.topology.diagram import diagram_of, dot, mermaid
from streamproc.topology.picture import draw
from streamproc.topology.plan import make_plan


@pytest.fixture
def diagram():
    app = Topology("t")
    first = app.topic("in").transform("first", str)
    routes = first.route("split", {'a"]|<b>': bool}, otherwise="rest")
    routes['a"]|<b>'].transform("slow", str).merge("all", routes["rest"], first.errors()).to_topic("out")
    return diagram_of(make_plan(app._graph, RunContext()).layout)


def test_mermaid_draws_the_error_hop_alone_in_red(diagram):
    lines = list(mermaid(diagram))
    links = [line for line in lines if "-->" in line]
    (style,) = (line.split() for line in lines if "linkStyle" in line)
    assert '|"errors"|' in links[int(style[1])]
    assert style[2] == "stroke:red,color:red"


def test_dot_draws_the_error_hop_alone_in_red(diagram):
    assert ['label="errors"' in line for line in dot(diagram) if "color=red" in line] == [True]


def test_a_branchs_name_stays_text(diagram):
    assert any('|"a#34;#93;#124;#60;b#62;"|' in line for line in mermaid(diagram))
    assert any('[label="a\\"]|<b>"]' in line for line in dot(diagram))


def test_in_the_picture_no_boxes_overlap_and_every_arrow_points_right(diagram):
    picture = draw(diagram)
    for a, b in combinations(picture.boxes, 2):
        assert a.x + a.width <= b.x or b.x + b.width <= a.x or a.y + a.height <= b.y or b.y + b.height <= a.y
    left = {each.box: each.x for each in picture.boxes}
    assert all(left[arrow.start] < left[arrow.end] for arrow in diagram.arrows)
    assert all(e.x + e.width <= picture.width and e.y + e.height <= picture.height for e in picture.boxes)

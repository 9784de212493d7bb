from itertools import combinations

from streamproc import RunContext
from streamproc.topology.diagram import diagram_of
from streamproc.topology.picture import draw
from streamproc.topology.plan import make_plan
from tests.console import depot


def test_a_long_topology_is_folded_and_no_box_covers_another_or_leaves_the_picture():
    app = depot.build({"name": "t", "folder": "."})
    picture = draw(diagram_of(make_plan(app._graph, RunContext()).layout))
    assert 1 < picture.width / picture.height < 3
    for _, x, y, width, height in picture.boxes:
        assert 0 < x < x + width < picture.width and 0 < y < y + height < picture.height
    for a, b in combinations(picture.boxes, 2):
        assert a.x + a.width < b.x or b.x + b.width < a.x or a.y + a.height < b.y or b.y + b.height < a.y

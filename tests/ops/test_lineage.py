import json
from unittest.mock import Mock

from streamproc.ops.lineage import _Records
from streamproc.ops.text import json_line


def test_a_path_of_many_hops_can_be_written_as_json():
    def message(n):
        record = {"v": 1, "id": "a", "hop": str(n), "parent": str(n - 1), "node": "loop", "terminal": False}
        return Mock(key=lambda: b"a", value=lambda: json.dumps(record).encode())

    (records := _Records(["a"])).read(map(message, range(300)))
    line = json_line({"paths": [{"hops": [hop.to_json() for hop in records.roots("a")]}]})
    assert line.count('"node":"loop"') == 300

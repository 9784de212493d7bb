from pathlib import Path

import pytest

from tests.ops.shop import invoke
from tests.test_tutorial import blocks, shell


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")


def test_the_new_projects_readme_leads_to_all_five_orders(embedded_site):
    invoke(embedded_site, "new", "my-shop")
    project = Path("my-shop")
    (_, first), (_, second) = blocks((project / "README.md").read_text())
    shell(f"{first}\npytest -q", project)
    code = project / "topology.py"
    assert 'Topology("my-shop", chain=True)' in code.read_text()
    code.write_text(code.read_text().replace('"FR": 20', '"FR": 20, "ES": 21'))
    assert "no tax rate for ES" in shell(second, project)
    assert len((project / "out/orders.jsonl").read_text().splitlines()) == 5


@pytest.mark.parametrize(
    ("name", "said"),
    [("taken", "exists"), ("file", "exists"), ("../up", "is not allowed"), ('a"b', "is not allowed")],
)
def test_a_name_that_is_taken_or_illegal_changes_nothing(embedded_site, name, said):
    Path("taken").mkdir()
    for path in ("taken/topology.py", "file"):
        Path(path).write_text("mine")
    before = set(Path("..").rglob("*"))
    assert said in invoke(embedded_site, "new", name, status=2).stderr
    assert set(Path("..").rglob("*")) == before
    assert Path("taken/topology.py").read_text() == Path("file").read_text() == "mine"

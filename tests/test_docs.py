"""The manual's code runs, and its links lead somewhere."""

import base64
import re
import runpy
import time
from pathlib import Path

import pytest

import streamproc
from streamproc import Topology, testing

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S), 1)
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_runs_and_its_topologies_build(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sample.py").write_text(SAMPLES[name])
    names = runpy.run_path("sample.py", run_name="sample")
    for value in [*names.values(), names["build"]({}) if "build" in names else None]:
        if isinstance(value, Topology):
            value.check()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_reference_has_every_public_name():
    named = re.findall(r"`(\w+)`", (ROOT / "docs/reference.md").read_text())
    assert {*streamproc.__all__, *testing.__all__} <= set(named)


def test_the_msk_sample_gives_a_signed_token_that_expires_in_minutes(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-word")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    [code] = [code for code in SAMPLES.values() if "MSKAuthTokenProvider" in code]
    (tmp_path / "msk.py").write_text(code)
    token, expires_at = runpy.run_path(str(tmp_path / "msk.py"))["fetch"]("eu-west-1")
    assert base64.urlsafe_b64decode(token + "==").startswith(b"https://kafka.eu-west-1.amazonaws.com")
    assert 0 < expires_at - time.time() <= 900

"""The console as its users meet it, in headless Chromium."""

import json
import re
import time
from urllib.parse import quote

import httpx
import pytest
from playwright.sync_api import expect

from streamproc import Incomplete, NodeFailed
from streamproc.ops.text import moment
from tests.console import depot, fragile
from tests.console.browsing import click, state, tile
from tests.console.serving import serve
from tests.ops.shop import Shop, finish, invoke
from tests.support.waiting import wait_until
from tests.support.workers import Site

MARKUP = '</pre></textarea><b id="injected">bold</b>"\u202e'


def test_every_button_does_what_it_says(embedded_site, page):
    shop = Shop(embedded_site)
    shop.fail("Declined", "Declined", "KeyError", "ValueError")
    with serve(shop.site, "--topology", shop.site.name) as console:
        page.goto(str(console.base_url))
        for button, result in [
            ("Pause send", "paused by"),
            ("Resume send", "Resumed node"),
            ("Hold open", "held by an operator"),
            ("Close", "is closed"),
            ("Pause topology", "Paused by"),
            ("Resume", "Lifted the topology's pause"),
        ]:
            click(page, button)
            expect(page.locator("main")).to_contain_text(result)

        page.goto(f"{console.base_url}/requests/send-0-3")
        page.get_by_text("Correct the value").click()
        page.get_by_label("Corrected value").fill('{"n": 3,\n')
        click(page, "Retry with this value")
        expect(page.get_by_role("alert")).to_contain_text("not JSON")
        expect(page.get_by_label("Corrected value")).to_have_value('{"n": 3,\n')
        page.get_by_label("Corrected value").fill('{\n"n": 3\n}')
        click(page, "Retry with this value")
        expect(page.locator("#history")).to_contain_text('{"n":3}')

        page.goto(f"{console.base_url}/requests")
        page.get_by_label("Select send-0-0").check()
        click(page, "Cancel selected")
        click(page, "Cancel 1 letter")
        page.locator("select[name=error]").select_option("KeyError")
        click(page, "Retry all 1")
        click(page, "Retry 1 letter")
        expect(page.locator("main")).to_contain_text("No dead letter matches")
    assert shop.statuses() == ["cancelled", "waiting", "queued", "queued"]


def test_every_page_fits_a_phone_and_shows_markup_as_text_empty_and_full(embedded_site, page):
    shop = Shop(embedded_site, lineage=1)
    paths = ["/", "/requests", "/requests?status=all", "/workers", "/activity", "/lineage"]

    def visit_all(console, paths):
        for path in paths:
            assert page.goto(f"{console.base_url}{path}").status == 200
            assert not page.locator("#injected").count()
            assert "\u202e" not in page.locator("main").inner_text()
            for width in (360, 1280):
                page.set_viewport_size({"width": width, "height": 700})
                assert page.evaluate("document.documentElement.scrollWidth") <= width, path

    with serve(shop.site, *shop.file) as console:
        visit_all(console, paths)
        shop.order(*({"n": key, "fail": "Declined", "why": key} for key in (MARKUP, "long" * 500)))
        shop.finish()
        console.post("/api/pause", json={}, headers={"Streamproc-Operator": '<b id="injected">'})
        assert console.get("/api/letters").json()["total"] == 2
        search = str(httpx.QueryParams(search=MARKUP))
        traces = [f"/lineage?{httpx.QueryParams(key=key)}" for key in (MARKUP, "long" * 200)]
        visit_all(
            console, [*paths, *traces, f"/requests?{search}", "/requests/send-0-1", "/requests/send-0-0"]
        )
        expect(page.locator(".message")).to_have_text(MARKUP.replace("\u202e", "\\u202e"))

        console.process.stop()
        expect(page.locator("#pulse")).to_have_text("offline")


def feed(site, job, topic, values, *options):
    lines = "".join(json.dumps(value) + "\n" for value in values)
    params = [f"--param=name={site.name}", f"--param=folder={site.folder}"]
    invoke(site, "produce", job.__file__, *params, site.topic(topic), *options, stdin=lines)


def wait_for_nodes(console):
    wait_until(lambda: all(each["workers"] for each in console.get("/api/status").json()["nodes"]), 60)


def breaker_row(page, name):
    return page.locator("#breakers tr", has=page.get_by_text(name.strip(), exact=True))


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A console on the depot, whose worker has finished 1,000 orders. Each test leaves it running."""
    with Site(tmp_path_factory.mktemp("depot"), "depot") as site:
        params = {"folder": site.folder}
        feed(site, depot, "parcels", [{}, {}, {"hang": True}])  # It ages while other tests run.
        for topic in ("in", "odd"):
            feed(site, depot, topic, [])
        worker = site.start(depot.__file__, params=params)
        with serve(site, depot.__file__, params=params) as console:
            wait_for_nodes(console)
            feed(site, depot, "in", ({"n": n, "shop": "a"} for n in range(1, 1001)), "--key", "shop")
            console.site, console.worker, console.orders = site, worker, 1000
            yield console


def test_an_order_finishes_once_and_a_healthy_window_and_the_charts_say_so(busy, page):
    page.goto(str(busy.base_url))
    expect(page.locator("#node-send [data-label=Read]")).to_have_text(f"{busy.orders:,}")
    expect(tile(page, "Finished")).to_have_text(f"{busy.orders + 2:,}")
    report = wait_until(lambda: busy.get("/api/status").json()["nodes"][1]["workers"]).popitem()[1]
    assert report["watermark_note"].startswith("windows wait for")
    expect(page.locator("#node-sums .wide")).to_have_text("running")

    expect(page.locator(".chart.rate footer")).to_contain_text("peak")
    expect(page.locator(".chart .curve")).to_have_count(3)
    page.locator("#node-scan .lead a").click()
    expect(page.locator(".chart.lag figcaption")).to_have_text(re.compile(r"Lag of scan · all\s+[01]\s*$"))


def test_thirty_nodes_fit_and_zoom_and_their_chains_are_drawn(busy, page):
    def boxes():
        return page.locator("#picture").bounding_box(), page.locator("#picture svg").bounding_box()

    page.goto(str(busy.base_url))
    expect(page.locator("#picture .node")).to_have_count(30)
    expect(page.locator("#picture .chain rect")).to_have_count(22)
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 700})
        frame, fitted = boxes()
        assert fitted["width"] <= frame["width"] <= width and fitted["height"] <= frame["height"] <= 700
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        click(page, "Zoom in")
        assert boxes()[1]["width"] == pytest.approx(1.5 * fitted["width"], abs=2)
        click(page, "Fit")
        assert boxes()[1]["width"] == fitted["width"]

    page.locator("#picture .node", has_text="step21").click()
    expect(page.locator("#picture .node", has_text="step21")).to_be_in_viewport(ratio=0.2)
    place = "[picture.scrollLeft, picture.scrollTop, picture.firstElementChild.clientWidth]"
    zoomed = page.evaluate(place)
    page.evaluate("picture.firstElementChild.id = 'old'")
    expect(page.locator("#old")).to_have_count(0)  # A refresh has replaced it.
    assert page.evaluate(place) == zoomed and zoomed[2] > 1000


def test_a_hold_pauses_a_failing_breaker_comes_first_and_its_notice_ends_with_it(busy, page):
    page.goto(str(busy.base_url))
    breaker_row(page, depot.BREAKER).get_by_role("button", name="Hold open").click()
    expect(page.get_by_role("status")).to_contain_text(f'Breaker "{depot.BREAKER}" is open')
    first = page.locator("#attention li").first
    expect(first).to_contain_text(re.compile(r"blocked\s+send\s+breaker .* is held open"))
    expect(first).to_be_in_viewport(ratio=1)

    busy.orders += 149
    feed(busy.site, depot, "in", ({"n": n, "shop": "a"} for n in range(1001, 1150)), "--key", "shop")
    expect(page.locator("#node-send [data-label=Lag]")).to_have_text("149")
    page.get_by_role("button", name="Pause check").focus()
    page.keyboard.press("Shift")  # Only the keyboard's focus is shown.
    invoke(busy.site, "breaker", "close", depot.BREAKER)
    expect(page.get_by_role("status")).to_have_count(0)
    expect(page.locator("#node-send [data-label=Read]")).to_have_text("1,149")
    expect(page.get_by_role("button", name="Pause check")).to_be_focused()
    assert busy.worker.returncode is None


def test_any_name_can_be_steered_and_on_a_phone_no_button_covers_it(busy, page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(str(busy.base_url))
    for name in [depot.BREAKER, *depot.ODD_BREAKERS]:
        path = quote(name, safe="").replace(".", "%2E")
        assert name in busy.post(f"/api/breakers/{path}/open", json={}).json()["message"]
    for name in [depot.BREAKER, *depot.ODD_BREAKERS]:
        close = breaker_row(page, name).get_by_role("button", name="Close")
        expect(close).to_be_visible()
        beside = "row => row.querySelector('strong').getBoundingClientRect().right <= " + (
            "row.querySelector('button').getBoundingClientRect().left"
        )
        assert breaker_row(page, name).evaluate(beside)
        close.click()
        expect(page.get_by_role("status")).to_contain_text(f'Breaker "{name}" is closed')
    for node in depot.ODD_NODES:
        busy.post("/api/pause", json={"node": node})
    for node in depot.ODD_NODES:
        expect(page.locator("#attention").get_by_role("link", name=node, exact=True)).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not page.locator("#injected").count()
    said = busy.post("/api/resume", json={}).json()["message"]
    assert all(f'the pause of node "{node}" by' in said for node in depot.ODD_NODES)


def test_a_call_that_hangs_within_a_record_batch_shows_its_age(busy, page):
    page.goto(str(busy.base_url))
    expect(state(page, "scan")).to_have_text("slow call")
    expect(page.locator("#attention")).to_contain_text(
        re.compile(r"scan\s+its oldest call .* for \d+ (s|min)")
    )
    assert (
        "scan: its oldest call has been running" in invoke(busy.site, "status", "--topology", "depot").stdout
    )
    page.goto(f"{busy.base_url}/workers")
    expect(page.locator("tr", has_text="scan")).to_contain_text("slow call")
    (busy.site.folder / "released").touch()
    expect(page.locator("tr", has_text="scan").locator("[data-label='Oldest call']")).to_have_text(
        "\N{EN DASH}"
    )


def test_a_failure_outlives_its_worker_and_resuming_a_halt_lifts_nothing_else(embedded_site, page):
    site, shop = embedded_site, Shop(embedded_site)
    feed(site, fragile, "in", [0])
    began = time.time()
    with pytest.raises(NodeFailed):
        finish(site, fragile.build({"name": site.name}))
    failure = shop.do("status", "--json").rows[0]["failure"]
    assert failure["error"].startswith("ZeroDivisionError") and began <= failure["time"] <= time.time()
    said = f"failed in worker {failure['worker']} at {moment(failure['time'])}: ZeroDivisionError"
    assert f"divide: {said}" in shop.do("status").stdout
    with serve(site, "--topology", site.name) as console:
        for path in ("/workers", "/"):
            page.goto(f"{console.base_url}{path}")
            expect(page.locator("#attention, #workers")).to_contain_text(f"divide {said}")
        expect(state(page, "divide")).to_have_text("failed")

        with pytest.raises(Incomplete):
            finish(site, fragile.build({"name": site.name, "limit": 1}))
        shop.do("pause", "--node", "keep")
        shop.do("pause")
        expect(state(page, "divide")).to_have_text("halted")  # That run did not fail.
        page.locator(".banner", has_text="Halted").get_by_role("button").click()
        expect(page.get_by_role("status")).to_contain_text(
            re.compile(r'Lifted the halt .*still in force: the topology.s pause .*pause of node "keep"')
        )
        page.locator(".banner", has_text="Paused by").get_by_role("button").click()
        expect(state(page, "keep")).to_have_text("paused")
        assert [row["blocked"] is None for row in shop.do("status", "--json").rows] == [True, False]
        assert 'lifted the pause of node "keep" by' in shop.do("resume").stdout
        expect(page.get_by_role("status")).to_have_count(0)

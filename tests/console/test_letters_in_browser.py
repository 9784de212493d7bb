"""Finding dead letters, acting on the right ones once, and signing in, in headless Chromium."""

import base64
import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from playwright.sync_api import expect

from localservices.ports import free_port
from streamproc.connectors.registry import SchemaRegistry
from streamproc.ops.letters import Selection
from streamproc.ops.resolving import Order, Resolution
from tests.connectors.registry_stub import registry_stub
from tests.console import desk as topology
from tests.console.browsing import click, tile
from tests.console.serving import TOKEN, client_of, hidden_fields, launch
from tests.console.tls_proxy import tls_proxy
from tests.ops.shop import finish, invoke, monitor_of
from tests.support.workers import Site


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("desk"), "desk") as site, registry_stub() as (registry, _):
        params = {"name": "desk", "registry": registry}
        file = [topology.__file__, *(f"--param={name}={value}" for name, value in params.items())]
        for topic in (*topology.NODES, "bytes", "payments", "sales", "entries"):
            invoke(site, "produce", *file, topic, "--partitions=1", stdin="")

        def run(**options):
            finish(site, topology.build(params), **options)

        starting = launch(site, *file)
        run()
        with client_of(starting) as console, monitor_of(site) as monitor:

            def add(*arguments, **options):
                topology.add_letters(monitor.target, *arguments, **options)
                console.get("/api/groups")  # It answers once it has read them.

            def keys(node, status):
                found = console.get("/api/letters", params={"node": node, "status": status, "limit": 1000})
                return sorted(each["key"] for each in found.json()["letters"])

            url = str(console.base_url)
            yield SimpleNamespace(
                site=site,
                file=file,
                console=console,
                monitor=monitor,
                url=url,
                registry=registry,
                run=run,
                add=add,
                keys=keys,
            )


def ticked(page):
    return sorted(box.get_attribute("value") for box in page.locator("[name=ids]:checked").all())


def filter_by(page, **boxes):
    page.locator(".filters input:visible").evaluate_all("all => all.forEach((box) => (box.value = ''))")
    for name, text in boxes.items():
        page.locator(f".filters [name={name}]").fill(text)
    with page.expect_navigation():
        click(page, "Filter")
    return sorted(page.locator("#letters .key").all_inner_texts())


def test_ticks_stay_with_their_letters_and_the_confirm_page_names_them(desk, page):
    keys = [f"tenant/eu-west/customer/{n}/orders/2025/invoices" for n in range(4)]
    ids = ["ticks-0-0", "ticks-0-1", "ticks-0-3"]
    desk.add("ticks", keys)
    page.goto(f"{desk.url}/requests?node=ticks&search=wrong")
    assert sorted(page.locator("#letters .key").all_inner_texts()) == keys
    for each in ids:
        page.get_by_label(f"Select {each}").check()
    click(page, "Cancel selected")
    expect(page.locator("#touched tbody td:first-child")).to_have_text(ids[::-1])
    expect(page.locator("#touched .key")).to_have_text([keys[3], keys[1], keys[0]])

    desk.add("ticks", ["new-1", "new-2"])
    page.go_back()
    expect(page.locator("#letters tbody tr")).to_have_count(6)
    assert ticked(page) == ids

    click(page, "Retry all 6")
    page.get_by_role("link", name="Go back").click()
    click(page, "Cancel selected")
    desk.add("ticks", range(50))  # A whole page.
    page.get_by_role("link", name="Go back").click()
    expect(page.get_by_role("searchbox")).to_have_value("wrong")
    assert ticked(page) == ids
    click(page, "Cancel selected")
    click(page, "Cancel 3 letters")
    expect(page.get_by_role("status")).to_contain_text("Cancelled 3")
    assert desk.keys("ticks", "cancelled") == [keys[0], keys[1], keys[3]]
    assert not ticked(page)

    page.go_back()
    expect(page.locator("main")).to_contain_text("no longer waiting: cancel by")


def send_twice(page, name):
    """As a double click does when its first request has already left: the browser shows the second answer."""
    page.get_by_role("button", name=name, exact=True).evaluate(
        """async (button) => {
            const body = new URLSearchParams(new FormData(button.form));
            fetch(button.form.action, { method: "POST", body, keepalive: true, redirect: "manual" });
            await new Promise((resolve) => setTimeout(resolve, 30));
            setTimeout(() => button.click());
        }"""
    )


def test_a_double_click_acts_once_and_activity_has_the_rate_and_the_stop(desk, page):
    desk.add("twice", range(4))
    page.goto(f"{desk.url}/requests/twice-0-0")
    send_twice(page, "Retry")
    expect(page.get_by_role("status")).to_contain_text("Retried 1 dead letter.")

    page.goto(f"{desk.url}/requests?node=twice")
    click(page, "Retry all 3")
    page.get_by_label("At most").fill("0.001")
    send_twice(page, "Retry 3 letters")
    expect(page.locator("#banners")).to_contain_text("Retrying 1 of 3")
    page.go_back()
    expect(page.locator("main")).to_contain_text("This is under way")
    page.goto(f"{desk.url}/activity")
    rows = page.locator("#actions tbody tr")
    expect(rows.first).to_contain_text(re.compile(r"at most 0\.001 a second\s+running"))
    send_twice(page, "Stop")  # There is one such button.
    expect(rows.first).to_contain_text(re.compile(r'stop\s+the retry of node "twice".*\(console\)', re.S))
    expect(rows.nth(1)).to_contain_text(re.compile(r"stopped\s+1\s+of 3"))
    rows.nth(1).get_by_role("link").click()
    expect(page.locator("#letters .key")).to_have_text(["1"])
    assert desk.keys("twice", "waiting") == ["2", "3"]


def test_any_form_acts_once_and_the_same_button_on_a_later_page_acts_again(desk):
    def pauses():
        return [each["action"] for each in desk.console.get("/api/actions").json()["actions"]].count("pause")

    for count in (1, 2):
        form = hidden_fields(desk.console.get("/"), "/pause")
        with ThreadPoolExecutor() as pool:
            answers = list(pool.map(lambda each: desk.console.post("/pause", data=each), [form] * 3))
        assert len({answer.headers["Location"] for answer in answers}) == 1
        assert pauses() == count
        desk.console.post("/api/resume", json={})
        desk.console.get("/api/status")  # The next page shows that.


def test_a_groups_retry_takes_one_librarys_class_and_none_that_came_later(desk, page):
    for error in ("ConnectionError", "redis.ConnectionError", "vendored.redis.ConnectionError"):
        desk.add("classes", [error], error)
    page.goto(f"{desk.url}/requests?node=classes")
    smallest = page.get_by_role("button", name="Retry vendored.redis.ConnectionError in classes")
    smallest.focus()
    desk.add("classes", ["more"], "vendored.redis.ConnectionError")  # Its group moves to the top.
    expect(page.locator("#groups tbody tr").first).to_contain_text("vendored")
    expect(smallest).to_be_focused()
    page.locator("select[name=error]").select_option("redis.ConnectionError")
    expect(page.locator("#letters .key")).to_have_text(["redis.ConnectionError"])
    page.goto(f"{desk.url}/requests?node=classes&since=1970-01-01")
    click(page, "Retry ConnectionError in classes")
    expect(page.locator("#touched .key")).to_have_text(["ConnectionError"])
    desk.add("classes", ["failed long ago, committed late"], "ConnectionError", at=1000)
    click(page, "Retry 1 letter")
    expect(page.get_by_role("status")).to_contain_text("Retried 1")
    assert desk.keys("classes", "retried") == ["ConnectionError"]


def test_a_letter_is_found_by_its_key_its_id_and_the_time_that_it_shows(desk, page):
    desk.add("search", ["42"], at=1_740_839_407.6)
    desk.add("search", ["142", "420", "42 b", "7 "])
    page.goto(f"{desk.url}/requests?node=search")
    expect(page.get_by_label("Until (UTC)")).to_be_visible()
    assert filter_by(page, key="42 ") == filter_by(page, key=" search-0-0 ") == ["42"]
    assert filter_by(page, key="7 ") == ["7 "]
    assert filter_by(page, search="420 ") == ["420"]
    for until in ("2025-03-01 14:30:07Z", "2025-03-01 14:30", "2025-03-01"):
        assert filter_by(page, until=until) == ["42"]
        listed = invoke(
            desk.site, "dlq", "list", "--topology=desk", "--node=search", "--json", "--until", until
        )
        assert [each["key"] for each in listed.rows] == ["42"]
    assert filter_by(page, until="2025-03-01 14:30:06") == []
    assert filter_by(page, key="search-0-2") == ["420"]
    click(page, "Cancel all")
    expect(page.locator("#touched .key")).to_have_text(["420"])
    exact = ["--node=search", "--key=42", "--error-type=ValueError", "--dry-run", "--json"]
    assert invoke(desk.site, "dlq", "cancel", "--topology=desk", *exact).rows[0]["matched"] == 1


def test_cancelling_the_last_page_leads_to_the_one_before_and_activity_has_every_id(desk, page):
    desk.add("pages", range(240))
    page.goto(f"{desk.url}/requests?node=pages")
    click(page, "Cancel all")
    page.get_by_role("link", name="Older").click()
    expect(page.locator("#touched .key")).to_have_count(40)
    page.goto(f"{desk.url}/requests?node=pages&page=5")
    page.get_by_label("Select all on this page").check()
    page.reload()
    click(page, "Cancel selected")
    click(page, "Cancel 40 letters")
    expect(page.locator("#letters .pager")).to_contain_text("151 to 200 of 200")
    page.goto(f"{desk.url}/activity")
    assert set(page.locator(".ids").first.inner_text().split(", ")) == {f"pages-0-{n}" for n in range(40)}


def test_activity_shows_a_job_that_was_cut_off(desk, page):
    desk.add("jobs", range(3))
    desk.monitor.refresh()
    resolution = Resolution(desk.monitor, Order("cancel", Selection("jobs"), "tester", rate=1))
    with pytest.raises(ZeroDivisionError):
        resolution.run(lambda done: 1 / 0)
    newest = desk.console.get("/api/actions").json()["actions"][0]
    assert (newest["outcome"], newest["count"], newest["matched"]) == ("unfinished", 1, 3)
    page.goto(f"{desk.url}/activity")
    expect(page.locator("#actions tbody tr").first).to_contain_text(re.compile(r"unfinished.*1\s+of 3", re.S))


def test_bytes_are_corrected_as_base64_and_avro_as_json(desk, page):
    avro = SchemaRegistry(desk.registry).avro(topology.PAYMENT).for_topic("payments", False)
    topology.write(desk.monitor.target, "payments", [(avro.encode({"cents": -1}), b"p", 0, None)])
    topology.write(desk.monitor.target, "bytes", [(each, b"b", 0, None) for each in (b"\xff\0", b"\0\1")])
    desk.run()
    editor = page.get_by_label("Corrected value")
    for letter, shown, wrong, refusal, right in [
        ("binary-0-0", "/wA=", "/w!", "not base64", base64.b64encode(b"\xfe\0").decode()),
        ("binary-0-1", "AAE=", "A", "not base64", "AAI="),
        ("avro-0-0", '{\n  "cents": -1\n}', '{"cents": "many"}', "cannot take that value", '{"cents": 1250}'),
    ]:
        page.goto(f"{desk.url}/requests/{letter}")
        page.get_by_text("Correct the value").click()
        expect(editor).to_have_value(shown)
        editor.fill(wrong)
        click(page, "Retry with this value")
        expect(page.get_by_role("alert")).to_contain_text(refusal)
        editor.fill(right)
        click(page, "Retry with this value")
        expect(page.get_by_role("status")).to_contain_text("Retried 1")
        page.go_back()  # To what was the answer to a form.
        expect(page.locator("#history")).to_contain_text("with a corrected value")
    desk.run()
    assert sorted(topology.received, key=repr) == [b"\0\2", b"\xfe\0", {"cents": 1250}]

    page.goto(f"{desk.url}/lineage")
    page.get_by_label("Id", exact=True).fill("avro-0-0 ")
    click(page, "Trace id")
    expect(page.locator(".timeline")).to_contain_text("consumed on manual retry 1")


def test_lineage_says_where_it_stops_what_it_leaves_out_and_when_the_key_changes(desk, page):
    rows = [(b"1", b"early", 0, None)] * 1000 + [(b"1", b"last", 0, None)]
    topology.write(desk.monitor.target, "sales", rows)
    desk.run(flush=True)
    page.goto(f"{desk.url}/lineage?key=early+")
    expect(page.get_by_role("note")).to_contain_text("Only the latest 20 items")
    expect(page.locator(".timeline").first).to_contain_text("new key: DE")
    expect(page.locator("main")).not_to_contain_text("may go on")
    page.get_by_role("link", name="Show more").click()
    expect(page.locator(".timeline")).to_have_count(100)

    page.goto(f"{desk.url}/lineage?key=last")
    said = page.locator(".timeline").inner_text()
    result = re.search(r"may go on in (\S+), which names only the first 1,000 of its 1,001", said)[1]
    assert not page.get_by_role("note").count()
    page.get_by_label("Id", exact=True).fill(result)
    click(page, "Trace id")
    expect(page.locator(".timeline")).to_contain_text("emitted to totals")
    with patch("streamproc.ops.lineage.MOST_RECORDS", 3):
        said = invoke(desk.site, "trace", "--topology=desk", "--key=early").stderr
    assert "only the latest 20 items" in said
    assert "only the first 3 records" in said


def test_held_keys_need_attention_lead_to_their_letters_and_what_is_parked_has_not_finished(desk, page):
    def figures():
        desk.console.get("/api/status")
        page.goto(desk.url)
        return [
            int(tile(page, each).inner_text().replace(",", "")) for each in ("Queued", "Parked", "Finished")
        ]

    queued, _, finished = figures()
    keys = [b"42", b"142", b"\xff\0", b"long" * 100 + b"1", b"long" * 100 + b"2"]
    rows = [(cents, key, 0, None) for cents in (b"1", b"-1", b"2") for key in keys]
    topology.write(desk.monitor.target, "entries", rows)
    worker = desk.site.spawn("run", *desk.file, "--node=enter", "--node=book")
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("#attention")).to_contain_text(re.compile(r"book\s+5 held keys and 5 parked items"))
    links = page.locator("#held-keys").get_by_role("link", name="Dead letter")
    expect(links).to_have_count(5)
    assert len(set(page.locator("#held-keys .key").all_inner_texts())) == 5
    expect(page.get_by_role("link", name="Activity")).to_be_in_viewport(ratio=1)
    found = set()
    for address in links.evaluate_all("links => links.map((each) => each.search)"):
        (letter,) = desk.console.get(f"/api/letters{address}").json()["letters"]
        found.add(letter["id"])
    assert len(found) == 5
    page.locator("#held-keys tr", has=page.get_by_text("42", exact=True)).get_by_role("link").click()
    page.locator("#letters").get_by_text("a negative amount").click()
    expect(page.locator("#heading")).to_contain_text("This letter holds its key")
    assert worker.stop() == 0

    click(page, "Cancel")
    expect(page.get_by_role("note")).to_contain_text("releases the keys that they hold in book")
    click(page, "Cancel 1 letter")
    expect(page.get_by_role("status")).to_contain_text("Cancelled 1")
    assert figures() == [queued, 5, finished + 5]
    page.goto(f"{desk.url}/lineage?key=42")
    notes = [each.count('may be parked in "book"') for each in page.locator(".timeline").all_inner_texts()]
    assert notes == [0, 0, 1]


def sign_in(page, url, *slips):
    page.goto(f"{url}/activity")
    page.get_by_label("Your name").fill("on-call")
    for token in (*slips, TOKEN):
        page.get_by_label("Token").fill(token)
        click(page, "Sign in")
    expect(page.get_by_role("heading", name="Activity")).to_be_visible()


def test_sign_out_ends_one_consoles_session_for_good_and_sign_in_works_behind_tls(desk, page):
    def start(port):
        return launch(desk.site, "--topology=desk", port=port, env={"STREAMPROC_CONSOLE_TOKEN": TOKEN})

    def status_with(console, cookie):
        headers = {"Cookie": f"{cookie['name']}={cookie['value']}"}
        return console.get("/api/graph", headers=headers).status_code

    port, context = free_port(), page.context
    first, second = map(client_of, [start(port), start(0)])
    with first, second, tls_proxy(second.base_url.port) as secure:
        sign_in(page, first.base_url)
        (copy,) = context.cookies()
        sign_in(page, secure, "a slip")
        assert [each["secure"] for each in context.cookies() if each != copy] == [True]
        page.go_back()  # To the answer to the slip.
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()

        page.goto(f"{first.base_url}/activity")
        assert status_with(first, copy) == 200
        click(page, "Sign out")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        assert status_with(first, copy) == 401
        sign_in(page, first.base_url)
        (kept,) = (each for each in context.cookies() if each["name"] == copy["name"])
        assert first.process.stop() == 0
        with client_of(start(port)) as again:
            assert (status_with(again, copy), status_with(again, kept)) == (401, 200)
            again.process.kill()

        desk.add("jobs", ["by TLS"])
        page.goto(f"{secure}/requests?key=by+TLS")
        click(page, "Cancel all")
        click(page, "Cancel 1 letter")
        expect(page.get_by_role("status")).to_contain_text("Cancelled 1")
        assert page.url.startswith(secure)
        second.process.kill()

"""One console on a Kafka of its own. In this order, the tests use a worker, stop it, and kill the broker."""

import uuid
from collections import Counter
from contextlib import ExitStack
from socket import create_connection

import pytest
from playwright.sync_api import expect

from localservices import KafkaCluster
from tests.console.browsing import click, state, tile
from tests.console.desk import add_letters
from tests.console.serving import serve
from tests.ops.shop import Shop, monitor_of
from tests.support.waiting import wait_until
from tests.support.workers import Site

LETTERS = 60


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")  # It starts twice, and does little else.
        with KafkaCluster(tmp_path_factory.mktemp("kafka")) as cluster:
            yield cluster


@pytest.fixture(scope="module")
def shop(kafka, redis_url, tmp_path_factory):
    """Its console has Redis, and its worker has none."""
    with Site(tmp_path_factory.mktemp("shop"), f"t{uuid.uuid4().hex[:12]}", kafka.brokers) as site:
        shop = Shop(site, lineage=1)
        shop.order({"n": 1})
        shop.worker = shop.start()
        site.env["STREAMPROC_REDIS_URL"] = redis_url
        with serve(site, *shop.file) as shop.console:
            shop.url = str(shop.console.base_url)
            yield shop


def test_find_a_failure_read_it_fix_the_cause_retry_and_watch_it_finish(shop, page):
    page.goto(shop.url)
    expect(page.locator(".line.hop path")).to_have_css("stroke", "rgb(200, 40, 58)")
    shop.order({"n": 2, "fail": "Declined", "why": "the card has expired"})
    page.locator("#picture").get_by_text("1 dead letter").click()  # It appears with no reload.
    page.locator("#letters").get_by_text("the card has expired").click()
    expect(page.locator("#value")).to_contain_text('"fail": "Declined"')
    expect(page.locator(".trace")).to_contain_text("in send")
    page.locator("#heading").get_by_text("Lineage").click()
    expect(page.locator(".timeline")).to_contain_text("dead-lettered")
    page.go_back()

    shop.fix()
    click(page, "Retry")
    expect(page.get_by_role("status")).to_contain_text("Retried 1 dead letter.")
    expect(page.locator("#status")).to_have_text("finished")
    expect(page.locator("#history")).to_contain_text("(console)")
    assert [call["manual"] for call in shop.calls("send")] == [False, False, True]


def test_a_worker_that_a_hold_misses_is_named_and_markers_are_no_items(shop, page):
    site, name = shop.site, shop.site.name
    wait_until(lambda: any(each["breakers"] for each in shop.console.get("/api/workers").json()["workers"]))
    warned = shop.do("breaker", "open", name).stderr
    assert f'does not share breaker "{name}": it runs without --redis' in warned
    page.goto(shop.url)
    expect(page.locator("#attention")).to_contain_text("it runs without --redis")
    assert shop.worker.stop() == 0

    producer = site.topics.producer({"transactional.id": name})
    producer.init_transactions()

    def write(end):
        producer.begin_transaction()
        producer.produce(site.topic("in"), b"{}")
        producer.flush()
        end()

    def lag_and_notes():
        row = shop.do("status", "--json").rows[0]
        return row["lag"] - before, row["notes"]

    before = shop.do("status", "--json").rows[0]["lag"]
    write(producer.abort_transaction)
    wait_until(lambda: lag_and_notes() == (2, []))
    for _ in range(7):
        write(producer.commit_transaction)
    wait_until(lambda: lag_and_notes() == (16, ["input is waiting, and no worker is running this node"]))
    assert shop.do("status", "--requests", "--json").rows[0]["queued"] == 7
    expect(tile(page, "Queued")).to_have_text("7")


def test_the_console_outlives_a_broker_that_is_killed_amid_a_retry_and_sends_each_letter_once(
    kafka, shop, page
):
    site, console, keys = shop.site, shop.console, [f"k{n}" for n in range(LETTERS)]
    assert shop.worker.stop() == 0
    with monitor_of(site) as monitor:
        add_letters(monitor.target, "send", keys)
    page.goto(shop.url)
    started = console.post("/api/retry", json={"all": True, "rate": 15}).json()

    def job():
        return console.get(f"/api/jobs/{started['job']}").json()

    wait_until(lambda: job()["count"])
    kafka.kill()
    assert job()["count"] < LETTERS
    with ExitStack() as calls:  # These wait for the broker, and no page may wait for them.
        for _ in range(40):
            call = calls.enter_context(create_connection(("127.0.0.1", console.base_url.port)))
            call.sendall(b"GET /api/status HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        expect(page.locator("#banners")).to_contain_text(f"{kafka.brokers} has given no reading")
        expect(state(page, "send")).to_have_text("unknown")
        page.goto(f"{shop.url}/workers")
        expect(page.locator("#workers")).to_contain_text("Which workers are running is not known")

    kafka.properties["broker.session.timeout.ms"] = 2000  # It starts once its old session has expired.
    kafka.start()
    expect(page.locator("#workers")).to_contain_text("No worker is running")
    expect(page.locator("#banners .bad")).to_have_count(0)
    wait_until(lambda: not job()["running"], 180)
    if job()["error"]:  # The restart took longer than a job waits.
        assert job()["error"].count(f"of {LETTERS}")
        wait_until(lambda: console.post("/api/retry", json={"all": True}).status_code == 200, 120)
    actions = wait_until(lambda: console.get("/api/actions").json().get("actions"), 120)
    assert sum(each["count"] for each in actions if each["what"] == "all nodes") == LETTERS
    assert console.get("/api/letters").json()["total"] == 0
    sent = Counter(each.key().decode() for each in site.topics.read(f"{site.name}.send.in"))
    assert [sent[key] for key in keys] == [1] * LETTERS

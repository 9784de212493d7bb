from collections import Counter

from tests.console.serving import serve
from tests.ops.shop import Shop
from tests.support.waiting import wait_until
from tests.support.workers import Site

LETTERS = 60


def test_a_broker_that_is_killed_amid_a_retry_loses_no_letter_and_sends_none_twice(private_kafka, tmp_path):
    with Site(tmp_path, "shop", private_kafka.brokers) as site:
        shop = Shop(site)
        shop.fail(*["Declined"] * LETTERS)
        with serve(site, "--topology", "shop") as console:
            started = console.post("/api/retry", json={"all": True, "rate": 15}).json()

            def job():
                return console.get(f"/api/jobs/{started['job']}").json()

            wait_until(lambda: job()["count"])
            private_kafka.kill()
            assert job()["count"] < LETTERS
            private_kafka.start()
            wait_until(lambda: not job()["running"], 180)
            if job()["error"]:  # The restart took longer than a job waits.
                assert job()["error"].count(f"of {LETTERS}")
                wait_until(lambda: console.post("/api/retry", json={"all": True}).status_code == 200, 120)
            actions = wait_until(lambda: console.get("/api/actions").json().get("actions"), 120)
            assert sum(each["count"] for each in actions) == LETTERS
            assert console.get("/api/letters").json()["total"] == 0
        sent = Counter(each["n"] for each in site.topics.values("shop.send.in"))
        assert sent == dict.fromkeys(range(LETTERS), 2)  # When it first came, and one retry.

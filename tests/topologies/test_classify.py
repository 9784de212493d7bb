import json
from http import HTTPStatus

import pytest
import redis

from localservices.ports import free_port
from tests.console.serving import serve
from tests.support.waiting import wait_until
from tests.support.workers import ROOT
from tests.telemetry.support import metric

FILE = ROOT / "topologies" / "classify.py"
COUNT, CUT = 400, 300


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(FILE.parent)
    import classify
    import classify_service

    return list(classify.sample_reviews(COUNT)), classify_service


def test_a_killed_backfill_and_a_live_job_label_each_review_once_within_one_quota(site, redis_url, example):
    reviews, stand_in = example
    source = site.topics.create(site.topic("reviews"), 2, {"retention.ms": "-1"})
    rows = (
        {"value": json.dumps(each), "key": each["product"], "timestamp": 1000 + 1000 * (each["id"] >= CUT)}
        for each in reviews
    )
    site.topics.produce_raw(source, rows)
    site.env["STREAMPROC_REDIS_URL"], cut = redis_url, "1970-01-01T00:00:02Z"
    with stand_in.serving(40, 4000) as service:
        shared = {"source": source, "service": service.url, "account": site.name, "requests": 40}
        old, new = {**shared, "end": cut}, {**shared, "start": cut, "name": f"{site.name}-live"}
        first, live = site.start(FILE, params=old), site.start(FILE, "--until-done", params=new)
        wait_until(
            lambda: sum(call.status is HTTPStatus.UNPROCESSABLE_ENTITY for call in service.calls) > 1, 60
        )
        first.kill()
        counts = site.finish(FILE, params=old)["classify"]
        assert live.wait() == 0
    assert (counts["processed"], counts["dead_lettered"]) == (CUT - 2, 2)
    labelled = [each for name in (site.name, new["name"]) for each in site.topics.values(f"{name}.labelled")]
    assert sorted((each["id"], each["label"]) for each in labelled) == [
        (each["id"], stand_in.label_of(each["text"])) for each in reviews if each["id"] not in (100, 123, 350)
    ]


def test_a_retry_after_stops_another_jobs_calls_and_operators_see_why(site, redis_url, example):
    reviews, stand_in = example
    site.topics.produce(site.topics.create(f"{site.name}.reviews"), reviews[:3])
    site.env["STREAMPROC_REDIS_URL"], limit, port = redis_url, f"{site.name}-requests", free_port()
    with stand_in.serving(40, 0.01) as service:
        params = {"service": service.url, "account": site.name}
        other = {**params, "name": f"{site.name}-other", "source": f"{site.name}.reviews"}
        refused = site.start(FILE, params=other)
        wait_until(lambda: service.calls, 60)
        with redis.Redis.from_url(redis_url) as client:
            wait_until(lambda: client.hget(f"streamproc:rate:{limit}", "stopped"))
        refused.kill()
        calls = len(service.calls)
        site.start(FILE, "--http", port, params=params)
        wait_until(lambda: site.status()["classify"]["waits_for_limits"] == [limit], 60)
        said = f'classify: waits for rate limit "{limit}", which a Retry-After has stopped until'
        assert said in site.cli("status", "--topology", site.name).stdout
        assert metric(port, "streamproc_rate_limit_waiting", limit=limit) == 1
        console = serve(site, "--topology", site.name)
        wait_until(lambda: "rate limited" in console.get("/").text)
        assert len(service.calls) == calls

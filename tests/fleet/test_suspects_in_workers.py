"""Suspects in real processes, which only the end of input or an operator can decide."""

from tests.support.waiting import wait_until

JOB = """
from streamproc import Backoff, Breaker, ItemRetry, Topology, Transient

def call(number):
    if number < 0:
        raise Transient("503")
    return number

def build(params):
    app = Topology(params["name"])
    app.topic(f"{app.name}-in").transform(
        "call",
        call,
        item_retry=ItemRetry(max_retries=2, backoff=Backoff.constant(0.2)),
        breaker=Breaker(app.name, when_open="pause", max_pause=None, open_duration=600),
        on_item_failure="dead_letter",
    ).to_topic(f"{app.name}-out")
    return app
"""


def test_until_done_gives_up_what_failed_amid_successes_and_waits_for_an_operator_for_the_rest(
    site, redis_url
):
    file, site.env["STREAMPROC_REDIS_URL"] = site.write(JOB), redis_url
    site.topics.create(site.topic("in"), partitions=1)
    site.topics.produce(site.topic("in"), [1, -2, 3], key=str)
    assert site.finish(file)["call"]["dead_lettered"] == 1

    site.topics.produce(site.topic("in"), [4, -5], key=str)
    run = site.start(file, "--until-done")
    run.wait_for_log('--until-done waits for node "call": 1 item is out of retries')
    status = wait_until(lambda: (node := site.status()["call"])["suspects"] and node)
    assert (status["dead_lettered"], [item["suspect"] for item in status["waiting"]]) == (1, [True])
    assert f"streamproc breaker close {site.name}" in status["notes"][0]
    site.cli("breaker", "close", site.name)
    assert run.wait() == 0
    assert [site.status()["call"][name] for name in ("processed", "dead_lettered")] == [3, 2]

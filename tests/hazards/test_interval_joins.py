"""An interval join on Kafka, through a kill."""

from collections import Counter
from pathlib import Path

from tests.support.waiting import wait_until

NEAR = Path(__file__).with_name("near.py")
COUNT = 6000


def send(site, numbers):
    """Each right item comes 100 s after the left one of its number. One in ten has no partner."""
    for side, delay in (("left", 0), ("right", 100)):
        events = [{"n": n, "t": 1 + n // 10 + delay, "k": f"{n}{side * (n % 10 == 0)}"} for n in numbers]
        site.topics.produce(site.topic(side), events, key=lambda event: str(event["n"] % 7))


def lefts_read(site):
    commits = site.topics.commits(f"{site.name}.near-left", site.topic("left"))
    return sum(each.offset for each in commits.values())


def test_pairs_and_unmatched_items_come_once_though_the_worker_is_killed(site):
    for side in ("left", "right"):
        site.topics.create(site.topic(side), 2)
    send(site, range(COUNT // 2))
    worker = site.start(NEAR)
    site.topics.wait_for(site.topic("out"), 1)
    send(site, range(COUNT // 2, COUNT))
    wait_until(lambda: lefts_read(site) > COUNT // 2, 60, "work on the second half")
    worker.kill()
    counts = site.finish(NEAR, "--flush")
    rows = site.topics.values(site.topic("out"))
    found = Counter(tuple(row[side] and row[side]["n"] for side in ("left", "right")) for row in rows)
    expected = [pair for n in range(COUNT) for pair in ([(n, n)] if n % 10 else [(n, None), (None, n)])]
    assert found == Counter(expected)
    assert (counts["near"]["processed"], counts["near"]["late"]) == (2 * COUNT, 0)

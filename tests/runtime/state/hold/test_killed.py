"""Held keys on Kafka, in workers that are killed as they park and as they release."""

import json
from collections import defaultdict

from tests.runtime.state.hold import ledger
from tests.support.waiting import wait_until

USERS, ENTRIES = 6, 12_000
BAD = {6, 7, 8, 6000}  # Three users are held from the start, and one of them again as it is released.


def test_order_is_kept_through_taking_hold_on_kills_and_rebalances(site):
    file, slow = ledger.__file__, {"pause": 0.01}
    source, target = site.topics.create(site.topic("in"), partitions=3), site.topic("out")

    def send(numbers):
        entries = [{"user": f"u{n % USERS}", "n": n, "bad": n in BAD} for n in numbers]
        site.topics.produce(source, entries, key=lambda entry: entry["user"])

    def written():
        return sum(site.topics.ends(target).values())

    send(range(USERS))
    site.finish(file, params={"failure": "dead_letter"})
    assert site.topics.partitions(f"{site.name}.book.in") == [0]
    send(range(USERS, ENTRIES // 2 + 1))
    worker = site.start(file, params=slow)
    wait_until(lambda: written() > 500, 60)
    worker.kill()
    workers = [site.start(file, params=slow) for _ in range(2)]
    wait_until(lambda: site.status()["book"]["parked"] == ENTRIES // 4 - 5, 60)

    before = written()
    site.cli("dlq", "cancel", "--topology", site.name, "--all")
    send(range(ENTRIES // 2 + 1, ENTRIES))
    wait_until(lambda: written() > before + 500, 60)
    for worker in workers:
        worker.kill()
    ended = site.cli("run", file, "--until-done", params={})
    assert 'node "book" ends with 1 held key and 999 parked items' in ended.stderr
    (letter,) = site.cli("dlq", "list", "--topology", site.name, "--json").rows
    site.cli(
        "dlq", "retry", "--topology", site.name, "--id", letter["id"], "--value", json.dumps({"n": 6000})
    )
    assert site.finish(file)["book"]["processed"] == ENTRIES - 3

    found = defaultdict(list)
    # A killed worker's open transaction hides what follows it, until it times out.
    for number in site.topics.wait_for(target, ENTRIES - 3):
        found[number % USERS].append(number)
    assert found == {
        user: [n for n in range(user, ENTRIES, USERS) if n not in (6, 7, 8)] for user in range(USERS)
    }

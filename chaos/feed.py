"""The input: orders, a little out of order in time, and payments for most of them."""

import json
import random
from itertools import cycle, islice
from typing import Any

from confluent_kafka import KafkaError, Producer

from chaos.background import SoakFailed
from chaos.checker import HOLDERS

PARTITIONS = 4
WINDOW_MS = 2000
DISORDER_MS = 1000
QUIET_MS = 500
FATES = {"plain": 85, "flaky": 6, "invalid": 3, "void": 3, "stuck": 2, "hopeless": 1}

# The node that refuses an order, and what the operator does about it. Each correction takes a command of its
# own, so those are few, or the operator would never catch up.
_IN_BULK = (
    "ledger retry",
    "latest cancel",
    "lake cancel",
    "post retry",
    "latest retry",
    "ledger cancel",
    "post cancel",
)
_SNAGS = [snag for node in HOLDERS for snag in (f"{node} correct", *_IN_BULK)]
_SNAG_EVERY = 60
_SNAG_AGAIN = 0.25  # The chance that a later order of the key fails too, while it is being released.
_CUSTOMERS = 48
_REGIONS = 9
_FIRST_MS = 1_700_000_000_000
_STEP_MS = 10
_AT_A_TIME = 15
_MOST_WAITING = 600
_SHARE_ENRICHED = 0.9  # A little under the truth, or the feed would dry up.


class Feed:
    def __init__(self, settings: dict[str, Any], name: str, seed: int, most_snags: int | None) -> None:
        self._name = name
        self._random = random.Random(seed)
        self._errors: list[KafkaError] = []
        patient = {"enable.idempotence": True, "message.timeout.ms": 0, "linger.ms": 50}
        reports = {"delivery.report.only.error": True, "on_delivery": lambda e, _: self._errors.append(e)}
        self._producer = Producer(settings | patient | reports)
        self.orders = 0
        self._payments = 0
        self._snags = islice(cycle(_SNAGS), most_snags)
        self._snag_again: dict[int, str] = {}  # By customer.

    def top_up(self, enriched: int) -> None:
        """A few more orders, unless many are waiting: on a slow machine the backlog would never end."""
        pick = self._random
        waiting = self.orders * _SHARE_ENRICHED - enriched
        for _ in range(_AT_A_TIME if waiting < _MOST_WAITING else 0):
            now = _FIRST_MS + self.orders * _STEP_MS
            fate = pick.choices(list(FATES), list(FATES.values()))[0]
            self._order(pick.randrange(_CUSTOMERS), fate, now - pick.randrange(DISORDER_MS))
            for _ in range(pick.choice((0, 1, 1, 2))):
                self._payment(pick.randrange(PARTITIONS), now - pick.randrange(DISORDER_MS))
        self._producer.poll(0)

    def close_windows(self) -> None:
        """Ends each partition with a much later record that has no result of its own."""
        later = _FIRST_MS + self.orders * _STEP_MS + 10 * WINDOW_MS
        for partition in range(PARTITIONS):
            self._order(partition, "void", later)
            self._payment(partition, later, last=True)
        if self._producer.flush(120) or self._errors:
            raise SoakFailed(f"the input could not be written: {self._errors[:3]}")

    def _order(self, customer: int, fate: str, time: int) -> None:
        self.orders += 1
        order = {"id": self.orders, "customer": f"c{customer}", "fate": fate, "time": time}
        order |= {"region": f"r{self._random.randrange(_REGIONS)}", "cents": self._random.randrange(1, 10**6)}
        snag = self._snag(customer) if fate == "plain" else ""
        order |= {"snag": snag, "weight": 0.5 if snag.startswith("lake") else 1}  # Its column takes integers.
        self._produce("orders", customer % PARTITIONS, f"c{customer}", order, time)

    def _snag(self, customer: int) -> str:
        if self.orders % _SNAG_EVERY:
            return self._snag_again.pop(customer, "")
        snag = next(self._snags, "")
        if self._random.random() < _SNAG_AGAIN:
            self._snag_again[customer] = snag
        return snag

    def _payment(self, partition: int, time: int, *, last: bool = False) -> None:
        self._payments += 1
        payment = {"id": self._payments, "order": self.orders, "time": time, "last": last}
        self._produce("payments", partition, None, payment, time)

    def _produce(self, topic: str, partition: int, key: str | None, value: object, time: int) -> None:
        self._producer.produce(f"{self._name}-{topic}", json.dumps(value), key, partition, timestamp=time)

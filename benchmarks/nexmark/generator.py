"""Seeded events of an auction site, in the order of their arrival.

Run as `python -m benchmarks.nexmark.generator COUNT`, it prints them as JSON Lines.
"""

import heapq
import random
import string
import sys
from collections.abc import Iterator

import orjson

from benchmarks.nexmark.site import DISORDER, LONGEST_AUCTION, SIDE_KEYS, Row

RATE = 1000  # Events in a second of event time.
MIDNIGHT_MS = 1_735_689_600_000  # The start of 2025 in UTC.

_ROUND = ("person", *["auction"] * 3, *["bid"] * 46)  # Nexmark's proportions.
_STATES = ("AZ", "CA", "ID", "OR", "WA", "WY")
_CHANNELS = ("Apple", "Baidu", "Facebook", "Google")


def events(count: int, *, seed: int = 0, rate: float = RATE) -> Iterator[Row]:
    """`seq` counts them as they happen. They begin a minute before midnight, so that there are two days."""
    chance = random.Random(seed)
    market = _Market(chance)
    makers = {"person": market.person, "auction": market.auction, "bid": market.bid}
    on_the_way: list[tuple[float, int, Row]] = []
    for seq in range(count):
        now, kind = MIDNIGHT_MS - 60_000 + int(seq * 1000 / rate), _ROUND[seq % len(_ROUND)]
        event = {"type": kind, "seq": seq, "ts": now, **makers[kind](now)}
        # The power makes most delays short, and leaves a few that come near the bound.
        heapq.heappush(on_the_way, (now + chance.random() ** 8 * DISORDER * 1000, seq, event))
        while on_the_way and on_the_way[0][0] < now:
            yield heapq.heappop(on_the_way)[-1]
    yield from (event for *_, event in sorted(on_the_way))


def side_table() -> dict[int, str]:
    """What q13 looks up. It has gaps, so that some bids find nothing."""
    return {key: f"note {key}" for key in range(SIDE_KEYS) if key % 5 != 2}


class _Market:
    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._letters = "".join(chance.choices(string.ascii_lowercase, k=1 << 16))
        self._persons = 0
        self._auctions = 0

    def person(self, now: int) -> Row:
        self._persons += 1
        return {
            "id": self._persons,
            "name": f"{self._text(5)} {self._text(8)}".title(),
            "email": f"{self._text(9)}@example.org",
            "card": str(self._chance.randrange(10**15, 10**16)),
            "city": self._text(7).title(),
            "state": self._chance.choice(_STATES),
            "extra": self._text(60),
        }

    def auction(self, now: int) -> Row:
        self._auctions += 1
        opening = self._price()
        return {
            "id": self._auctions,
            "item": self._text(16),
            "description": self._text(80),
            "initial_bid": opening,
            "reserve": opening + self._price(),
            # On a whole second, so that some auctions of one seller close together.
            "expires": now - now % 1000 + 1000 * self._chance.randint(1, LONGEST_AUCTION),
            "seller": self._one_of(self._persons, active=1000, hot=0.75),
            "category": self._chance.randrange(10, 15),
            "extra": self._text(200),
        }

    def bid(self, now: int) -> Row:
        url = f"https://example.org/{self._text(5)}/{self._text(5)}/{self._text(5)}/item?view=full"
        if self._chance.random() < 0.5:
            channel = self._chance.choice(_CHANNELS)
        else:
            number = self._chance.randrange(10_000)
            channel = f"partner-{number}"
            url += f"&channel_id={number}" if self._chance.random() < 0.9 else ""
        return {
            "auction": self._one_of(self._auctions, active=100, hot=0.5),
            "bidder": self._one_of(self._persons, active=1000, hot=0.75),
            "price": self._price(),
            "channel": channel,
            "url": url,
            "extra": self._text(30),
        }

    def _one_of(self, latest: int, *, active: int, hot: float) -> int:
        """The id that is in fashion, or else an active one. A few are of things that are yet to come."""
        if self._chance.random() < hot:
            return max(latest - latest % 32, 1)
        return self._chance.randint(max(latest - active, 1), latest + 8)

    def _price(self) -> int:
        """From 100 to 99 million cents, with so few digits that bids tie."""
        return self._chance.randrange(10, 100) * int(10 ** self._chance.randint(1, 6))

    def _text(self, length: int) -> str:
        start = self._chance.randrange(len(self._letters) - length)
        return self._letters[start : start + length]


if __name__ == "__main__":
    sys.stdout.buffer.writelines(orjson.dumps(event) + b"\n" for event in events(int(sys.argv[1])))

"""Random input, crashes, retries and cancellations, against a plain model of held keys."""

from collections import Counter, defaultdict, deque
from contextlib import nullcontext
from random import Random

import pytest

from streamproc import Backoff, ItemRetry, NodeRestart, Record, Transient
from streamproc.testing import Driver
from tests.runtime.state.hold.support import KINDS, build, positive

KEYS = 6  # A value's key is its remainder.


class Model:
    def __init__(self):
        self.outputs, self.parked, self.letters = defaultdict(list), defaultdict(deque), {}

    def send(self, value):
        self.parked[key := abs(value) % KEYS].append(value)
        self.run(key)

    def resolve(self, key, *again):
        del self.letters[key]
        self.parked[key].extendleft(again)
        self.run(key)

    def run(self, key):
        while self.parked[key] and key not in self.letters:
            if (value := self.parked[key].popleft()) < 0:
                self.letters[key] = value
            else:
                self.outputs[key].append(value)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(2))
def test_each_key_comes_out_as_in_the_model(kind, seed, monkeypatch):
    chance, model, calls = Random(f"{kind} {seed}"), Model(), Counter()
    monkeypatch.setattr("streamproc.runtime.state.hold.manager._MOST_RELEASED", chance.choice([3, 2000]))
    monkeypatch.setattr("streamproc.runtime.state.hold.ledger._MOST_KNOWN", [1, 2000][seed % 2])

    def check(value):
        calls[value] += 1
        if value % 11 == 0 and calls[value] == 1 and kind not in ("sink", "lookup"):
            raise Transient("once")
        return positive(value)

    options = {
        "item_retry": ItemRetry(max_retries=20, backoff=Backoff.constant(1)),
        "node_restart": NodeRestart(max_replay_window=chance.choice([4, 10_000])),
    }
    app, outputs = build(kind, check, **({} if kind == "sink" else options))
    numbers = iter(range(1, 10_000))
    with Driver(app, partitions=2) as driver:

        def resolve(key):
            value = model.letters[key]
            letter = [each for each in driver.dead_letters("work") if int(each.value) == value][-1]
            again = chance.choice([(), (value,), (-value,), (-value,)])
            model.resolve(key, *again)
            return driver.retry(letter, value=again[0]) if again else driver.cancel(letter)

        for _ in range(12):
            with driver.crash_before_commit() if chance.random() < 0.2 else nullcontext():
                sent = [next(numbers) * chance.choice([1] * 9 + [-1]) for _ in range(chance.randint(1, 25))]
                waiting = [key for key in model.letters if chance.random() < 0.6]
                for value in sent:
                    model.send(value)
                driver.send("in", *(Record(value, key=f"k{abs(value) % KEYS}") for value in sent))
                for key in waiting:
                    resolve(key)
            if chance.random() < 0.3:
                driver.crash()
            driver.advance(100)
            found = defaultdict(list)
            for value in outputs(driver):
                found[value % KEYS].append(value)
            assert found == model.outputs
            parked = sum(map(len, model.parked.values()))
            assert driver.held("work") == {"held_keys": len(model.letters), "parked": parked}
            assert driver.counts("work")["processed"] == sum(map(len, found.values()))

"""Labels reviews through a metered API, as a language model's is: so many requests, and so many tokens.

    python topologies/classify_service.py &
    python topologies/classify.py | streamproc produce topologies/classify.py classify.reviews --key product
    streamproc run topologies/classify.py --until-done
    streamproc dlq list topologies/classify.py --node classify --group-by error

Run as a program, this file prints 1,000 reviews. The service rejects four, and one is too long for it.

Parameters:
    name      the topology's name (classify); it writes the topic <name>.labelled
    source    the topic to read (<name>.reviews)
    service   its address (http://127.0.0.1:8099)
    account   names the limits and the breaker; jobs with the same one share them (model)
    requests  the account's quota, for each second (20)
    tokens    likewise (4000)
    start     a time such as 2026-01-01T00:00:00Z, for a backfill or for the live job beside it
    end       likewise, for a backfill
    after     a consumer group to take over from, in place of start
"""

import json
import random
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import aiohttp

from streamproc import Backoff, Breaker, Context, Group, ItemRetry, RateLimit, Topology, batch

CACHED_TEXTS = 10_000


@dataclass
class Review:
    id: int
    product: str
    text: str


@dataclass
class Labelled:
    id: int
    label: str


def likely_tokens(review: Review) -> float:
    return len(review.text) / 4 + 1


def build(params: Mapping[str, str]) -> Topology:
    app = Topology(params.get("name", "classify"), on_item_failure="dead_letter")
    account = params.get("account", "model")
    requests = RateLimit(f"{account}-requests", calls=int(params.get("requests", 20)), obey_retry_after=True)
    tokens = RateLimit(f"{account}-tokens", calls=int(params.get("tokens", 4000)), cost=likely_tokens)

    @asynccontextmanager
    async def open_session() -> AsyncIterator[aiohttp.ClientSession]:
        address = params.get("service", "http://127.0.0.1:8099")
        async with aiohttp.ClientSession(address, raise_for_status=True) as session:
            yield session

    # Made here, so that it outlasts the fresh resources that a breaker's probe gets.
    remembered: OrderedDict[str, str] = OrderedDict()
    model, cache = app.resource(open_session), app.resource(lambda: nullcontext(remembered))

    async def classify(reviews: list[Review], ctx: Context) -> list[Labelled]:
        known = ctx[cache]
        labels = {each.text: known[each.text] for each in reviews if each.text in known}
        if texts := list({each.text: None for each in reviews if each.text not in labels}):
            # A 429 or a 503 is retried. A 422 is permanent: the batch is halved until its cause stands alone.
            async with ctx[model].post("/classify", json={"texts": texts}) as response:
                answer = await response.json()
            ctx.spent(tokens.name, answer["tokens"])
            labels |= zip(texts, answer["labels"], strict=True)
            known.update(labels)
            while len(known) > CACHED_TEXTS:
                known.popitem(last=False)
        else:
            ctx.spared_call()
        return [Labelled(each.id, labels[each.text]) for each in reviews]

    bounds: dict[str, Any] = {
        at: datetime.fromisoformat(params[at]) for at in ("start", "end") if at in params
    }
    if "after" in params:
        bounds["start"] = Group(params["after"])
    app.topic(params.get("source", f"{app.name}.reviews"), **bounds).transform(
        "classify",
        batch(classify, max_size=20, max_wait=0.1),
        concurrency=8,
        timeout=30,
        rate_limit=[requests, tokens],
        breaker=Breaker(account, open_duration=2, when_open="pause", max_pause=None),
        item_retry=ItemRetry(max_retries=5, backoff=Backoff.exponential(0.2, max_delay=10)),
    ).to_topic(f"{app.name}.labelled")
    return app


def sample_reviews(count: int) -> Iterator[dict[str, Any]]:
    chance = random.Random(1)
    words = ("arrived", "quickly", "and", "it", "works", "well", "the", "lid", "was", "broken", "lovely")
    for number in range(count):
        text = " ".join([f"#{number}", *chance.choices(words, k=chance.randint(3, 40))])
        if number % 250 == 100:
            text += " \N{REPLACEMENT CHARACTER}"
        elif number % 1000 == 123:
            text = "very " * 20_000
        elif number % 5 == 4:
            text = "as described"
        yield {"id": number, "product": f"p{number % 97}", "text": text}


if __name__ == "__main__":
    for review in sample_reviews(1000):
        print(json.dumps(review))

"""The queries about winning bids. The highest bid within an auction's time wins, and of equals the first."""

from collections.abc import Iterator

from benchmarks.nexmark.site import LONGEST_AUCTION, Row, Site, is_a, select
from streamproc import Context, Joined, State, Stream, Timer, Update, Within


def q4(site: Site) -> Stream[Row]:
    """The average winning price in each category, so far."""

    def add(sold: tuple[int, int], sale: Row) -> tuple[int, int]:
        return sold[0] + sale["price"], sold[1] + 1

    def as_row(average: Update[int]) -> Row:
        return {"category": int(average.key), "average": average.value}

    averages = _sales(site, "q4").aggregate(
        "q4-average",
        key=lambda sale: sale["category"],
        window=None,
        emit="updates",
        initial=lambda: (0, 0),
        fold=add,
        result=lambda sold: sold[0] // sold[1],
    )
    return averages.transform("q4", as_row)


def q6(site: Site) -> Stream[Row]:
    """At each sale, the average price of its seller's last ten."""

    # Auctions that close together count by their ids. The timer runs once all of them are in.
    def gather(sale: Row, ctx: Context) -> None:
        ctx.state.setdefault("closing", []).append((sale["auction"], sale["price"]))
        ctx.timers["closed"] = ctx.event_time

    def average(_: Timer, ctx: Context) -> Iterator[Row]:
        for auction, price in sorted(ctx.state.pop("closing")):
            prices = ctx.state["prices"] = [*ctx.state.get("prices", []), price][-10:]
            yield {"seller": int(ctx.key), "auction": auction, "average": sum(prices) // len(prices)}

    return _sales(site, "q6").transform(
        "q6", gather, key=lambda sale: sale["seller"], order="event_time", state=State(on_timer=average)
    )


def q9(site: Site) -> Stream[Row]:
    """Each auction's winning bid so far, whenever it changes."""
    state = State(ttl=2 * LONGEST_AUCTION, ttl_time="event")
    return _offers(site, "q9").transform("q9", _lead, state=state)


def _sales(site: Site, query: str) -> Stream[Row]:
    """Each auction's winning bid, when it closes."""

    def watch(offer: Joined[Row, Row], ctx: Context) -> None:
        if leader := _lead(offer, ctx):
            ctx.timers["close"] = leader["expires"] / 1000

    def close(_: Timer, ctx: Context) -> Row:
        return dict(ctx.state.pop("leader"))

    return _offers(site, query).transform(f"{query}-sales", watch, state=State(on_timer=close))


def _offers(site: Site, query: str) -> Stream[Joined[Row, Row]]:
    """Each auction with each bid that may have come in time, under the auction's id."""
    kinds = site.timed_events().route(f"{query}-kinds", {"bids": is_a("bid"), "auctions": is_a("auction")})
    bids = kinds["bids"].transform(f"{query}-bids", select("bid", "auction", "bidder", "price", "ts", "seq"))
    auctions = kinds["auctions"].transform(
        f"{query}-auctions", select("auction", "id", "seller", "category", "expires")
    )
    return auctions.join(
        f"{query}-join",
        bids,
        window=Within(0, LONGEST_AUCTION),
        key=lambda auction: auction["id"],
        right_key=lambda bid: bid["auction"],
    )


def _lead(offer: Joined[Row, Row], ctx: Context) -> Row | None:
    """The bid with its auction's terms, if it takes the lead."""
    auction, bid, leader = offer.left, offer.right, ctx.state.get("leader")
    if bid["ts"] > auction["expires"]:
        return None
    if leader and (leader["price"], -leader["seq"]) > (bid["price"], -bid["seq"]):
        return None
    bid |= {name: auction[name] for name in ("seller", "category", "expires")}
    ctx.state["leader"] = bid
    return bid

"""The queries that give a result when a window of bids ends."""

from collections.abc import Callable, Iterator
from operator import add

from benchmarks.nexmark.site import Row, Site, ms, select
from streamproc import Context, Session, Sliding, State, Stream, Timer, Tumbling, WindowResult


def q5(site: Site) -> Stream[Row]:
    """Every 2 s, the auctions with the most bids in the last 10 s."""

    def as_row(count: WindowResult[int]) -> Row:
        return {"auction": int(count.key), "bids": count.value, "until_ms": ms(count.end)}

    return (
        site.timed_events()
        .transform("q5-bids", select("bid", "auction"))
        .aggregate(
            "q5-count", key=lambda bid: bid["auction"], window=Sliding(10, 2), initial=int, fold=_count
        )
        .transform("q5-counts", as_row)
        .aggregate(
            "q5-most",
            key=lambda row: row["until_ms"],
            window=Tumbling(2),
            initial=list,
            fold=_highest("bids"),
        )
        .transform("q5", _each)
    )


def q7(site: Site) -> Stream[Row]:
    """The highest bids of each 10 s."""
    return (
        site.timed_events()
        .transform("q7-bids", select("bid", "auction", "bidder", "price", "ts", "extra"))
        .aggregate(
            "q7-highest", key=lambda _: "all", window=Tumbling(10), initial=list, fold=_highest("price")
        )
        .transform("q7", _each)
    )


def q11(site: Site) -> Stream[Row]:
    """How many bids each bidder makes in a session, which 10 s without one end."""

    def as_row(bids: WindowResult[int]) -> Row:
        bounds = {"since_ms": ms(bids.start), "until_ms": ms(bids.end)}
        return {"bidder": int(bids.key), "bids": bids.value, **bounds}

    return (
        site.timed_events()
        .transform("q11-bids", select("bid", "bidder"))
        .aggregate(
            "q11-count",
            key=lambda bid: bid["bidder"],
            window=Session(10),
            initial=int,
            fold=_count,
            merge=add,
        )
        .transform("q11", as_row)
    )


def q12(site: Site) -> Stream[Row]:
    """How many bids each bidder makes in each 10 s by the worker's clock."""

    def count(bid: Row, ctx: Context) -> None:
        start = int(ctx.now() // 10 * 10)
        ctx.state[str(start)] = ctx.state.get(str(start), 0) + 1
        ctx.clock_timers[str(start)] = start + 10

    def report(timer: Timer, ctx: Context) -> Row:
        return {"bidder": int(ctx.key), "bids": ctx.state.pop(timer.name), "since_ms": ms(int(timer.name))}

    bids = site.events().transform("q12-bids", select("bid", "bidder"))
    return bids.transform("q12", count, key=lambda bid: bid["bidder"], state=State(on_timer=report))


def _count(bids: int, _: Row) -> int:
    return bids + 1


def _highest(field: str) -> Callable[[list[Row], Row], list[Row]]:
    """A fold that keeps all the rows that tie for the highest value."""

    def fold(best: list[Row], row: Row) -> list[Row]:
        if not best or row[field] > best[0][field]:
            return [row]
        return [*best, row] if row[field] == best[0][field] else best

    return fold


def _each(window: WindowResult[list[Row]]) -> Iterator[Row]:
    yield from window.value

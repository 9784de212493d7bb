"""The queries that keep some of the bids, and revise their choice as more come."""

from bisect import bisect
from collections.abc import Iterator

from benchmarks.nexmark.site import Row, Site, select
from streamproc import Context, Stream, Update

_bid = select("bid", "auction", "bidder", "price", "ts", "seq")


def q18(site: Site) -> Stream[Row]:
    """Each bidder's latest bid on each auction."""

    def later(last: Row, bid: Row) -> Row:
        return last if last and last["seq"] > bid["seq"] else bid

    def as_row(latest: Update[Row]) -> Row:
        return latest.value

    bids = site.events().transform("q18-bids", _bid)
    latest = bids.aggregate(
        "q18-latest",
        key=lambda bid: f"{bid['auction']}/{bid['bidder']}",
        window=None,
        emit="updates",
        initial=dict,
        fold=later,
    )
    return latest.transform("q18", as_row)


def q19(site: Site) -> Stream[Row]:
    """The ten highest bids on each auction. A bid that gets in gives a row for each place that changes."""

    def rank(bid: Row, ctx: Context) -> Iterator[Row]:
        top = ctx.state.setdefault("top", [])
        entry = [-bid["price"], bid["seq"], bid["bidder"], bid["ts"]]  # It sorts by rank.
        ahead = bisect(top, entry)
        top.insert(ahead, entry)
        del top[10:]
        for place, (price, _, bidder, ts) in enumerate(top[ahead:], ahead + 1):
            yield {"auction": bid["auction"], "bidder": bidder, "price": -price, "ts": ts, "place": place}

    bids = site.events().transform("q19-bids", _bid)
    return bids.transform("q19", rank, key=lambda bid: bid["auction"], state=True)

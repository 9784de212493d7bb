"""The queries that report on a day's bids while the day goes on."""

from collections.abc import Callable
from datetime import UTC, datetime

from benchmarks.nexmark.site import DAY, Row, Site, ms, select
from streamproc import Context, State, Stream, Tumbling, Update

_COUNTS = [
    f"{band}{what}" for what in ("bids", "bidders", "auctions") for band in ("", "low_", "middle_", "high_")
]


def q15(site: Site) -> Stream[Row]:
    """The day's bids, bidders and auctions, in all and by band of price."""

    def as_row(day: Update[Row]) -> Row:
        return {"day_ms": ms(day.start)} | {name: day.value[name] for name in _COUNTS}

    return _activity(site, "q15", lambda _: "all").transform("q15", as_row)


def q16(site: Site) -> Stream[Row]:
    """The same for each channel, with the minute of its last bid."""

    def as_row(day: Update[Row]) -> Row:
        last = datetime.fromtimestamp(day.value.pop("last_ms") // 1000, UTC)
        return {"channel": day.key, "day_ms": ms(day.start), "minute": f"{last:%H:%M}", **day.value}

    return _activity(site, "q16", lambda bid: bid["channel"]).transform("q16", as_row)


def q17(site: Site) -> Stream[Row]:
    """The day's bids on each auction: how many in each band of price, and the prices' range, mean and sum."""

    def nothing() -> Row:
        return {"bids": 0, "low": 0, "middle": 0, "high": 0, "least": None, "most": 0, "total": 0}

    def add(day: Row, bid: Row) -> Row:
        price = bid["price"]
        day["least"] = min(day["least"], price) if day["bids"] else price
        day["most"] = max(day["most"], price)
        day["total"] += price
        day["bids"] += 1
        day[_band(price)] += 1
        return day

    def as_row(day: Update[Row]) -> Row:
        average = day.value["total"] // day.value["bids"]
        return {"auction": int(day.key), "day_ms": ms(day.start), "average": average, **day.value}

    bids = site.timed_events().transform("q17-bids", select("bid", "auction", "price"))
    days = bids.aggregate(
        "q17-days",
        key=lambda bid: bid["auction"],
        window=Tumbling(DAY),
        emit="updates",
        initial=nothing,
        fold=add,
    )
    return days.transform("q17", as_row)


def _activity(site: Site, query: str, group: Callable[[Row], str]) -> Stream[Update[Row]]:
    """Each bid learns which counts it adds to. Sets of a day's ids would outgrow an accumulator."""

    def begin(bid: Row) -> Row:
        return {**bid, "adds_to": ["bids", f"{_band(bid['price'])}_bids"]}

    def note_first(bids: Stream[Row], field: str) -> Stream[Row]:
        def note(bid: Row, ctx: Context) -> Row:
            for count in (f"{field}s", f"{_band(bid['price'])}_{field}s"):
                if count not in ctx.state:
                    ctx.state[count] = True
                    bid["adds_to"].append(count)
            return bid

        return bids.transform(
            f"{query}-{field}s",
            note,
            key=lambda bid: f"{group(bid)}/{bid['ts'] // ms(DAY)}/{bid[field]}",
            state=State(ttl=DAY, ttl_time="event"),
        )

    def add(day: Row, bid: Row) -> Row:
        for count in bid["adds_to"]:
            day[count] += 1
        day["last_ms"] = max(day["last_ms"], bid["ts"])
        return day

    fields = select("bid", "auction", "bidder", "price", "channel", "ts")
    bids = site.timed_events().transform(f"{query}-bids", fields, begin)
    return note_first(note_first(bids, "bidder"), "auction").aggregate(
        f"{query}-days",
        key=group,
        window=Tumbling(DAY),
        emit=1,
        initial=lambda: dict.fromkeys([*_COUNTS, "last_ms"], 0),
        fold=add,
    )


def _band(price: int) -> str:
    return "low" if price < 10_000 else "middle" if price < 1_000_000 else "high"

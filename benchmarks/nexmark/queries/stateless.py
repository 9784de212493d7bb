"""The queries that look at one bid at a time."""

from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

from benchmarks.nexmark.site import Row, Site, select
from streamproc import Stream, Tumbling

MILLI_EUROS_A_DOLLAR = 908
CHANNEL_IDS = {"apple": "0", "google": "1", "facebook": "2", "baidu": "3"}

_plain_bid = select("bid", "auction", "bidder", "price", "ts", "extra")
_bid_with_origin = select("bid", "auction", "bidder", "price", "channel", "url")


def q0(site: Site) -> Stream[Row]:
    """Every bid."""
    return site.events().transform("q0", _plain_bid)


def q1(site: Site) -> Stream[Row]:
    """Every bid, in euros."""
    return site.events().transform("q1", _plain_bid, _in_euros)


def q2(site: Site) -> Stream[Row]:
    """The bids on a few auctions."""
    return site.events().transform(
        "q2", select("bid", "auction", "price"), lambda bid: bid if bid["auction"] % 123 == 0 else None
    )


def q10(site: Site) -> None:
    """Every bid, in files by the minute. Its date is its folder's."""
    columns = {"minute": str, "auction": int, "bidder": int, "price": int, "ts": int, "extra": str}
    bids = site.timed_events().transform(
        "q10-bids", _plain_bid, lambda bid: {"minute": f"{_time_of(bid):%H:%M}", **bid}
    )
    bids.to_parquet("q10", site.folder, window=Tumbling(60), schema=columns)


def q14(site: Site) -> Stream[Row]:
    """Bids of between 1 and 50 million euros, with the time of day and a count of letters."""

    def describe(bid: Row) -> Row | None:
        if not 1_000_000_000 < bid["milli_euros"] < 50_000_000_000:
            return None
        hour = _time_of(bid).hour
        part = "dayTime" if 8 <= hour <= 18 else "nightTime" if hour <= 6 or hour >= 20 else "otherTime"
        return {**bid, "time_of_day": part, "letters_c": bid["extra"].count("c")}

    return site.events().transform("q14", _plain_bid, _in_euros, describe)


def q21(site: Site) -> Stream[Row]:
    """The bids whose channel has an id, by its name or in the URL."""

    def identify(bid: Row) -> Row | None:
        in_url = parse_qs(urlsplit(bid.pop("url")).query).get("channel_id", [None])[0]
        found = CHANNEL_IDS.get(bid["channel"].lower(), in_url)
        return {**bid, "channel_id": found} if found else None

    return site.events().transform("q21", _bid_with_origin, identify)


def q22(site: Site) -> Stream[Row]:
    """Every bid, with the first three folders of its URL."""

    def split(bid: Row) -> Row:
        _, first, second, third, *_ = urlsplit(bid.pop("url")).path.split("/")
        return {**bid, "dir1": first, "dir2": second, "dir3": third}

    return site.events().transform("q22", _bid_with_origin, split)


def _in_euros(bid: Row) -> Row:
    bid["milli_euros"] = bid.pop("price") * MILLI_EUROS_A_DOLLAR
    return bid


def _time_of(bid: Row) -> datetime:
    return datetime.fromtimestamp(bid["ts"] // 1000, UTC)

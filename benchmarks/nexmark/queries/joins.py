"""The queries that put two kinds of row side by side."""

from benchmarks.nexmark.site import SIDE_KEYS, Row, Site, is_a, ms, select
from streamproc import Joined, Stream, Tumbling, WindowResult


def q3(site: Site) -> Stream[Row]:
    """Who in Oregon, Idaho or California sells something in category 10."""

    def is_local(event: Row) -> bool:
        return event["type"] == "person" and event["state"] in ("OR", "ID", "CA")

    def as_row(pair: Joined[Row, Row]) -> Row:
        auction, person = pair.left, pair.right
        return {name: person[name] for name in ("name", "city", "state")} | {"auction": auction["id"]}

    kinds = site.events().route("q3-kinds", {"auctions": _is_in_category_10, "persons": is_local})
    pairs = kinds["auctions"].join(
        "q3-join",
        kinds["persons"],
        window=None,
        key=lambda auction: auction["seller"],
        right_key=lambda person: person["id"],
    )
    return pairs.transform("q3", as_row)


def q8(site: Site) -> Stream[Row]:
    """Who joins the site and opens an auction in the same 10 s."""

    def as_row(pair: Joined[Row, WindowResult[int]]) -> Row:
        return {"person": pair.left["id"], "name": pair.left["name"], "since_ms": ms(pair.right.start)}

    kinds = site.timed_events().route("q8-kinds", {"auctions": is_a("auction"), "persons": is_a("person")})
    sellers = kinds["auctions"].aggregate(
        "q8-sellers",
        key=lambda auction: auction["seller"],
        window=Tumbling(10),
        initial=int,
        fold=lambda auctions, _: auctions + 1,
    )
    pairs = kinds["persons"].join(
        "q8-join",
        sellers,
        window=Tumbling(10),
        key=lambda person: person["id"],
        right_key=lambda seller: int(seller.key),
    )
    return pairs.transform("q8", as_row)


def q13(site: Site) -> Stream[Row]:
    """The bids that have a note in a side table, with that note."""

    def as_row(pair: Joined[Row, str]) -> Row:
        return {**pair.left, "note": pair.right}

    notes = site.app.table(site.side_topic)
    return (
        site.events()
        .transform("q13-bids", select("bid", "auction", "bidder", "price", "ts"))
        .lookup("q13-notes", notes, key=lambda bid: bid["auction"] % SIDE_KEYS, how="inner")
        .transform("q13", as_row)
    )


def q20(site: Site) -> Stream[Row]:
    """Each bid in category 10, with its auction, however far apart the two are."""

    def as_row(pair: Joined[Row, Row]) -> Row:
        return pair.left | {name: pair.right[name] for name in ("item", "seller", "expires")}

    kinds = site.events().route("q20-kinds", {"bids": is_a("bid"), "auctions": _is_in_category_10})
    bids = kinds["bids"].transform("q20-bids", select("bid", "auction", "bidder", "price", "ts"))
    auctions = kinds["auctions"].transform(
        "q20-auctions", select("auction", "id", "item", "seller", "expires")
    )
    pairs = bids.join(
        "q20-join",
        auctions,
        window=None,
        key=lambda bid: bid["auction"],
        right_key=lambda auction: auction["id"],
    )
    return pairs.transform("q20", as_row)


def _is_in_category_10(event: Row) -> object:
    return event["type"] == "auction" and event["category"] == 10

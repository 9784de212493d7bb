"""W4 in streamproc. `shape` is "chained", "unchained" or "one_node", which has no route."""

from collections.abc import Mapping

from w4_logic import enrich, is_large, price, screen, validate

from streamproc import Topology


def build(params: Mapping[str, str]) -> Topology:
    target, shape = params["target"], params["shape"]
    app = Topology(params["name"], dead_letters=f"{target}-failed", chain=shape == "chained")
    orders = app.topic(params["source"])
    steps = (validate, price, enrich, screen) if shape == "one_node" else (validate,)
    if params["failures"] == "error_row":
        valid = orders.transform("validate", *steps)
        valid.errors().to_topic(f"{target}-failed")
    else:
        valid = orders.transform("validate", *steps, on_item_failure="dead_letter")
    if shape == "one_node":
        valid.to_topic(f"{target}-kept")
        return app
    kept = valid.transform("price", price).transform("enrich", enrich).transform("screen", screen)
    sizes = kept.route("size", {"large": is_large}, otherwise="small")
    for size in ("large", "small"):
        sizes[size].to_topic(f"{target}-{size}")
    return app

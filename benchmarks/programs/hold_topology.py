"""One node that holds the keys of negative values, until `--param mended=1`."""

from collections.abc import Mapping
from typing import Any

from streamproc import ItemError, Topology


def build(params: Mapping[str, str]) -> Topology:
    mended = "mended" in params

    def check(row: dict[str, Any]) -> int:
        if row["n"] < 0 and not mended:
            raise ItemError("it is negative")
        return int(row["n"])

    app = Topology(params["name"])
    app.topic(params["source"]).transform("work", check, on_item_failure="hold").to_topic(params["target"])
    return app

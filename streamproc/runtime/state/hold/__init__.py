"""`on_item_failure="hold"`: the held keys of a node, their parked items, and releasing those."""

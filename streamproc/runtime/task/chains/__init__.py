"""A chain: the nodes that run in one stream task, behind its own."""

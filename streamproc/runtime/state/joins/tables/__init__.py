"""The operators of `join_table`."""

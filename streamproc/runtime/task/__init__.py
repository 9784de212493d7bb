"""A stream task: the loop that polls, dispatches, settles and commits for one node."""

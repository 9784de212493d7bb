"""The control topic's record of each node's last failure, which outlives the worker that it ended."""

from collections.abc import Mapping

from streamproc.metadata.control import Entry


def failed_key(stored_name: str) -> str:
    """{"time", "error", "worker", "life"}"""
    return f"failed/{stored_name}"


def recovered_key(stored_name: str) -> str:
    """{"failed_at"}: that failure is over. Deleting it instead could delete one that has just replaced it."""
    return f"recovered/{stored_name}"


def standing_failure(entries: Mapping[str, Entry], stored_name: str) -> Entry | None:
    failure, recovery = entries.get(failed_key(stored_name)), entries.get(recovered_key(stored_name))
    return None if failure and recovery and recovery["failed_at"] == failure["time"] else failure

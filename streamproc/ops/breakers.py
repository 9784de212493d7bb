"""Listing, opening and closing the breakers that workers share."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Final

from streamproc.broker.settings import Connection
from streamproc.fleet import open_fleet
from streamproc.fleet.store import FleetStore
from streamproc.metadata.control import Entry
from streamproc.model.errors import DefinitionError
from streamproc.ops.status import Status

_HEARING_SECONDS: Final = 3  # By then, a worker on the same store reports an operator's hold.


@dataclass(frozen=True)
class BreakerStatus:
    name: str
    state: str  # "closed", "open" or "half-open".
    forced: bool  # An operator holds it open.
    open_for: float | None  # Seconds since it last opened, unless it is closed.

    @property
    def held_for(self) -> float:
        return (self.open_for or 0) if self.forced else 0


def are_shared(connection: Connection) -> bool:
    """On Kafka without Redis, each worker keeps its breakers to itself."""
    return bool(connection.redis_url or not connection.brokers)


def list_breakers(connection: Connection) -> list[BreakerStatus]:
    """All that a worker or an operator has named, by name."""
    with _store(connection) as store:
        return [
            BreakerStatus(name, view.state, view.forced, None if view.state == "closed" else view.open_for)
            for name, view in store.breakers().items()
        ]


def open_breaker(connection: Connection, name: str, *, create: bool = False) -> str:
    """Refuse every call, probes too, until it is closed. `create` allows a name that is not yet known."""
    from streamproc.resilience.checks import shared_name

    shared_name(name, "a breaker's name")
    with _store(connection) as store:
        if not create:
            _require(store, name)
        store.force_breaker(name, opened=True)
    return f'breaker "{name}" is open, and stays so until it is closed'


def close_breaker(connection: Connection, name: str) -> str:
    with _store(connection) as store:
        _require(store, name)
        store.force_breaker(name, opened=False)
    return f'breaker "{name}" is closed'


def views_of(name: str, status: Status) -> dict[str, Entry]:
    """By worker, for those that have the breaker: whether it is `shared`, and `forced` open there."""
    workers = status.workers.items()
    return {worker: view for worker, each in workers if (view := each.get("breakers", {}).get(name))}


def outsiders(name: str, status: Status | None, held_for: float = 0) -> list[str]:
    """A sentence on each worker that opening or closing the breaker does not reach."""
    if status is None:
        return []
    found = []
    for worker, view in views_of(name, status).items():
        report_age = time.time() - status.workers[worker]["time"]
        if not view["shared"]:
            why = "it cannot reach its Redis" if view["has_store"] else "it runs without --redis"
        elif not view["forced"] and held_for > max(report_age, 0) + _HEARING_SECONDS:
            why = "it has not heard of the hold, so it uses another Redis"
        else:
            continue
        found.append(f'worker {worker} does not share breaker "{name}": {why}')
    return found


def _require(store: FleetStore, name: str) -> None:
    if name not in (known := store.breakers()):
        listed = ", ".join(f'"{each}"' for each in known) or "none"
        raise DefinitionError(f'no worker has used a breaker "{name}"; the known ones are: {listed}')


@contextmanager
def _store(connection: Connection) -> Iterator[FleetStore]:
    if not are_shared(connection):
        raise DefinitionError(
            "without Redis, each worker keeps its breakers to itself; "
            "pass --redis or set STREAMPROC_REDIS_URL, here and for the workers"
        )
    with closing(open_fleet(connection.redis_url, connection.data_dir)) as fleet:
        assert fleet.store
        yield fleet.store

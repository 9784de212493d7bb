"""Listing, opening and closing the breakers that workers share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from streamproc.broker.settings import Connection
from streamproc.fleet import open_fleet
from streamproc.fleet.store import FleetStore
from streamproc.model.errors import DefinitionError


@dataclass(frozen=True)
class BreakerStatus:
    name: str
    state: str  # "closed", "open" or "half-open".
    forced: bool  # An operator holds it open.
    open_for: float | None  # Seconds since it last opened, unless it is closed.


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

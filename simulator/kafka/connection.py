"""The way from a process to the brokers, on which a request or its answer can be delayed or lost."""

from collections.abc import Callable
from contextlib import suppress
from typing import Final, TypeVar

from simulator.kafka.cluster import Cluster
from simulator.world.process import Process
from streamproc.broker.interface import BrokerError

T = TypeVar("T")

_LATEST_ARRIVAL: Final = 1.0


class Connection:
    def __init__(self, cluster: Cluster, process: Process) -> None:
        self.cluster = cluster
        self.process = process
        self.scheduler = cluster.scheduler

    @property
    def cut_for(self) -> float:
        return max(self.process.cut_until - self.scheduler.now, 0)

    def request(self, name: str, action: Callable[[], T], failure: type[BrokerError]) -> T:
        """Passes the steps "before NAME" and "after NAME". With no answer in time, it raises `failure`."""
        self.process.step(f"before {name}")
        if not self._gets_through():
            if name == "commit":
                self.scheduler.after(
                    self.scheduler.chance.random() * _LATEST_ARRIVAL, lambda: _unheard(action)
                )
            raise failure(f"the request to {name} got no answer")
        answer = action()
        self.process.step(f"after {name}")
        if not self._gets_through():
            raise failure(f"the request to {name} got no answer")
        return answer

    def _gets_through(self) -> bool:
        if self.process.connection_broke:
            self.process.connection_broke = False
            return False
        if self.cut_for:
            self.scheduler.wait(min(self.cut_for, self.cluster.settings.transaction_timeout) + 0.001)
        return not self.cut_for


def _unheard(action: Callable[[], object]) -> None:
    """A request arrives after its sender has given it up."""
    with suppress(BrokerError):
        action()

"""All that the console knows of a topology and can do to it, for the pages and the API alike."""

import base64
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Final, Literal

from streamproc.broker.interface import BrokerUnavailable
from streamproc.console.inputs import Cancel, Retry
from streamproc.console.jobs import Jobs
from streamproc.console.polling import Poller
from streamproc.console.sessions import Sessions
from streamproc.metadata import control
from streamproc.metadata.generations import as_deployed
from streamproc.model.errors import DefinitionError
from streamproc.ops import breakers, steering
from streamproc.ops.actions import Action, record
from streamproc.ops.corrections import corrected_value
from streamproc.ops.letters import Letter, NoSuchLetter
from streamproc.ops.lineage import MOST_ITEMS, Found, find_paths
from streamproc.ops.monitor import Monitor
from streamproc.ops.rates import Rates
from streamproc.ops.requests import count_requests
from streamproc.ops.resolving import Order, Resolution
from streamproc.ops.status import NodeStatus, Status, StatusReader
from streamproc.ops.target import Target
from streamproc.ops.totals import count_topology
from streamproc.topology.layout import Layout

BUTTON_SECONDS: Final = 3  # What takes longer shows up on the page by itself.
_POLL_SECONDS: Final = 1.5
_PATIENCE_SECONDS: Final = 45
_CLOSING_SECONDS: Final = 3


def _bytes_of(text: str, is_base64: bool) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True) if is_base64 else text.encode()
    except ValueError as error:
        raise DefinitionError(f"the corrected value is not base64 ({error})") from None


class Service:
    """Any thread may use it."""

    def __init__(self, target: Target) -> None:
        self.monitor = Monitor(target)
        self.status: Status | None = None
        self.breakers: list[breakers.BreakerStatus] = []
        self.rates = Rates()
        self.jobs = Jobs()
        self.sessions = Sessions(target.connection.data_dir)
        self._reader = StatusReader(target)
        self._notices: deque[tuple[str, tuple[str, Callable[[], bool]]]] = deque(maxlen=100)
        self.status_poller = Poller("status", self._read_status, _POLL_SECONDS)
        self.letter_poller = Poller("letters", lambda: self.monitor.refresh(), _POLL_SECONDS)
        self.breaker_poller = Poller("breakers", self._read_breakers, _POLL_SECONDS)
        self.pollers = self.status_poller, self.letter_poller, self.breaker_poller

    @property
    def target(self) -> Target:
        return self.monitor.target

    @property
    def nodes(self) -> list[NodeStatus]:
        return list(self.status.nodes) if self.status else []

    def requests(self, node: str | None = None) -> Counter[str]:
        nodes = [each for each in self.nodes if node in (None, each.node.name)]
        found = {each.node.name: count_requests(each, self.monitor) for each in nodes}
        return Counter(found.get(node)) if node else count_topology(self.target.layout, found)

    def hurry(self) -> None:
        """Read everything again now, so that the next page shows a change."""
        deadline = time.monotonic() + BUTTON_SECONDS
        for poller, round_ in [(poller, poller.ask()) for poller in self.pollers]:
            poller.wait_for(round_, max(deadline - time.monotonic(), 0))

    def require_fresh(self, *pollers: Poller) -> None:
        for poller, round_ in [(poller, poller.ask()) for poller in pollers]:
            if not poller.wait_for(round_, _PATIENCE_SECONDS):
                raise BrokerUnavailable(poller.trouble or "the console is still reading; try again shortly")

    def prepare(
        self, verb: Literal["retry", "cancel"], asked: Cancel, by: str, last_seq: int | None = None
    ) -> Resolution:
        selection = replace(asked.selection(), last_seq=last_seq)
        if asked.all and selection.ids:
            raise DefinitionError("give all or ids, not both")
        if not asked.all and not selection.is_narrowed:
            raise DefinitionError("say which dead letters: all, ids, key, error, since, until or search")
        self.require_fresh(self.letter_poller)
        order = Order(verb, selection, by, asked.rate if isinstance(asked, Retry) else None)
        if isinstance(asked, Retry) and asked.value is not None:
            order = replace(order, corrected=(data := _bytes_of(asked.value, asked.base64)))
            letter = self.monitor.letter(selection.ids[0]).content
            raw = asked.raw or asked.base64
            order = replace(order, corrected=corrected_value(self.target, letter, data, raw=raw))
        return Resolution(self.monitor, order)

    def trace(self, key: str | None, id: str | None, limit: int = MOST_ITEMS) -> Found:
        """A dead letter's id stands for its item's correlation id."""
        if id is not None:
            with suppress(NoSuchLetter):
                id = self.letter(id).content.correlation_id
        return find_paths(self.target, key=key, id=id, limit=limit)

    def letter(self, letter_id: str) -> Letter:
        """Waits for the broker only if the letter is not known yet."""
        if self.monitor.index.get(letter_id) is None:
            self.require_fresh(self.letter_poller)
        return self.monitor.letter(letter_id)

    def steer(self, verb: str, node: str | None, by: str) -> str:
        return (steering.pause if verb == "pause" else steering.resume)(self.target, node, by)

    def force_breaker(self, verb: str, name: str, by: str) -> str:
        connection = self.target.connection
        if name not in self.breaker_names:
            raise DefinitionError(f'topology "{self.target.layout.name}" has no breaker "{name}"')
        if verb == "open":
            said = breakers.open_breaker(connection, name, create=True)
        else:
            said = breakers.close_breaker(connection, name)
        if self.target.exists(self.target.layout.control_topic):
            record(self.target, Action(by, verb, f'breaker "{name}"'))
        return "; ".join([said, *breakers.outsiders(name, self.status)])

    @property
    def breaker_names(self) -> list[str]:
        return sorted({node.breaker for node in self.target.layout.nodes if node.breaker})

    def keep_notice(self, text: str, is_true: Callable[[], bool] = lambda: True) -> str:
        """A link carries only the id, so that nobody can craft one that puts words on the page."""
        self._notices.append((notice_id := uuid.uuid4().hex, (text, is_true)))
        return notice_id

    def notice(self, notice_id: str) -> str | None:
        text, is_true = dict(self._notices.copy()).get(notice_id, (None, bool))
        return text if is_true() else None

    def close(self) -> bool:
        """Returns whether every thread has ended. If not, the clients that they use must stay open."""
        ended = [each.close(_CLOSING_SECONDS) for each in (self.jobs, *self.pollers)]
        if all(ended):
            self._reader.close()
            self.monitor.close()
        return all(ended)

    def _read_status(self) -> None:
        self.status = self._reader.read()
        self.rates.add(self.status)
        stored = self.status.steering.get(control.LAYOUT)
        plan, layout = self.target.plan, Layout.from_json(stored) if stored else self.target.layout
        if plan:
            plan = as_deployed(plan, self.status.steering)
            layout = plan.layout
        if layout != self.target.layout:  # A deploy or a repartition has changed the graph.
            target = replace(self.target, layout=layout, plan=plan)
            self._reader.close()
            self._reader, self.monitor = StatusReader(target), Monitor(target)
            self.letter_poller.has_succeeded = False
            self._read_status()

    def _read_breakers(self) -> None:
        if self.breaker_names and breakers.are_shared(self.target.connection):
            known = {each.name: each for each in breakers.list_breakers(self.target.connection)}
            self.breakers = [
                known.get(name) or breakers.BreakerStatus(name, "closed", False, None)
                for name in self.breaker_names
            ]

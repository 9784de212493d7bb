"""Asks a source for one chunk after another, and commits each with the position that follows it."""

from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Final

from streamproc.broker.interface import BrokerUnavailable
from streamproc.connectors.protocols import Source
from streamproc.metadata.dead_letters import clip
from streamproc.model.errors import CodecUnavailable, describe
from streamproc.model.records import Outcome
from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.decisions import delay_of_next_setup
from streamproc.runtime.core.partition import Lane
from streamproc.runtime.core.seams import CODEC_WAIT, Participant
from streamproc.runtime.sources.ingress import Ingress, Problems
from streamproc.runtime.sources.position import StoredPosition
from streamproc.runtime.sources.reading import Reading, SourceRaised, Taken
from streamproc.runtime.worker.completion import PROGRESS

_FIRST_INTERVAL: Final = 5.0  # For an endless source that fails before it has named one.
_NOTE_BYTES: Final = 500


@dataclass
class _Tenure:
    """Lasts as long as the lane does."""

    lane: Lane
    stored: StoredPosition
    reading: Reading
    asked: Future[Taken | None] | None = None  # Only one chunk is ever on its way.
    ask_at: float | None = 0.0  # `None` once the source has ended.
    set_up: bool = False
    setup_failures: int = 0


class SourcePoller(Participant):
    def __init__(self, host: Host, source: Source, ingress: Ingress) -> None:
        self._host = host
        self._source = source
        self._ingress = ingress
        self._thread = SideThread(f"{host.name}-source", host.wake.set)
        self._tenure: _Tenure | None = None
        self._last_asked: Future[Taken | None] | None = None
        self._held = True
        self._interval = _FIRST_INTERVAL
        self._note: str | None = None

    def assigned(self, lane: Lane) -> None:
        stored = StoredPosition(self._host, lane)
        self._tenure = _Tenure(lane, stored, Reading(self._host, self._source, self._ingress.rows, stored))

    def dropped(self, lane: Lane, *, clean: bool) -> None:
        if self._tenure:
            self._thread.submit(self._tenure.reading.close)
            self._tenure = None

    def tick(self, now: float, *, held: bool) -> None:
        self._held, tenure = held, self._tenure
        if held or tenure is None or not tenure.lane.committed:
            return
        if tenure.asked and tenure.asked.done():
            asked, tenure.asked = tenure.asked, None
            self._collect(tenure, asked, now)
        if tenure.asked is None and tenure.ask_at is not None and now >= tenure.ask_at:
            self._ingress.stir()
            tenure.asked = self._last_asked = self._thread.submit(tenure.reading.next)

    def next_at(self) -> float | None:
        tenure = self._tenure
        return tenure.ask_at if tenure and not tenure.asked and not self._held else None

    @property
    def busy(self) -> bool:
        return bool(self._tenure and self._tenure.asked and not self._held)

    def committed(self) -> None:
        if self._tenure:
            self._tenure.stored.flush()

    def report(self) -> Mapping[str, Any]:
        return {"note": self._note}

    def close(self) -> None:
        # A source may block for ever, and nothing that it gives now would be committed.
        self._thread.close(0.2 if self._last_asked and not self._last_asked.done() else 5)

    def _collect(self, tenure: _Tenure, asked: Future[Taken | None], now: float) -> None:
        try:
            taken = asked.result()
        except (BrokerUnavailable, CodecUnavailable) as error:
            self._host.log.warning('node "%s" will try again: %s', self._host.name, error)
            tenure.ask_at = now + CODEC_WAIT
        except SourceRaised as raised:
            self._failed(tenure, raised.__cause__ or raised, now)
        else:
            tenure.set_up = True
            if taken is None:
                return self._end_poll(tenure, last=True)
            self._enter(tenure, taken)
            tenure.ask_at = now + taken.wait
            if taken.ends_poll:
                self._interval = taken.wait
                self._end_poll(tenure, last=self._host.shared.settings.until_done)
        return None

    def _enter(self, tenure: _Tenure, taken: Taken) -> None:
        lane, batch = tenure.lane, taken.batch
        if batch or batch.lost:
            self._ingress.enter(batch)
            lane.counts.update({Outcome.PROCESSED: len(batch), Outcome.SKIPPED: len(batch.lost)})
            lane.changed = True
        self._ingress.set_waiting(taken.wait > 0)
        if taken.entries:
            tenure.stored.update(taken.entries)
        if taken.progress is not None:
            lane.extra[PROGRESS] = round(float(taken.progress), 3)

    def _failed(self, tenure: _Tenure, error: BaseException, now: float) -> None:
        if not tenure.set_up:
            tenure.setup_failures += 1
            tenure.ask_at = now + delay_of_next_setup(self._host, error, tenure.setup_failures)
            return
        tenure.reading.report(f"stopped reading after {describe(error)}")
        tenure.ask_at = now + self._interval
        self._end_poll(tenure, last=self._source.finite or self._host.shared.settings.until_done)

    def _end_poll(self, tenure: _Tenure, *, last: bool) -> None:
        problems, tenure.reading.problems = tenure.reading.problems, Problems()
        self._note = clip(problems.first, _NOTE_BYTES) or None
        if last:
            tenure.ask_at = None
            self._thread.submit(tenure.reading.close)
        self._ingress.rest(tenure.lane, problems)

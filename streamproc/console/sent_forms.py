"""Makes every form safe to send twice.

Each form carries the `stamp` of the time when its page was made, and the stamp changes whenever a form has
been acted on. So the same bytes again are the same form again, while the same button on a later page is a new
one. A random value for each page would do as well, but no part of a live page would ever be unchanged.
"""

import asyncio
import hashlib
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import Final, NamedTuple
from weakref import WeakValueDictionary

from aiohttp import web

_KEPT: Final = 1_000
_DOUBLE_CLICK_SECONDS: Final = 10


class _Answer(NamedTuple):
    location: str
    time: float


class SentForms:
    """For the server's event loop. Any thread may read `stamp`."""

    def __init__(self) -> None:
        self.stamp = uuid.uuid4().hex
        self._answers: dict[bytes, _Answer] = {}
        self._turns: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def answer(
        self, form: bytes, act: Callable[[], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse | None:
        """A double click gets the first click's answer. A later repeat gets `None`, as that may be stale.

        Only a form that was answered with a redirect counts as sent, so one that failed can be tried again.
        """
        digest = hashlib.sha256(form).digest()
        async with self._turns.setdefault(digest, asyncio.Lock()):
            if first := self._answers.get(digest):
                is_fresh = time.monotonic() - first.time < _DOUBLE_CLICK_SECONDS
                return web.Response(status=303, headers={"Location": first.location}) if is_fresh else None
            response = await act()
            if response.status == 303:
                self.stamp = uuid.uuid4().hex
                self._answers[digest] = _Answer(response.headers["Location"], time.monotonic())
                if len(self._answers) > _KEPT:
                    del self._answers[next(iter(self._answers))]
            return response

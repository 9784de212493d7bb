import asyncio
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

from aiohttp import web

from streamproc.console import sent_forms


def test_a_form_that_failed_may_be_sent_again_and_one_that_acted_never_acts_again():
    forms, statuses = sent_forms.SentForms(), [503, 303]

    async def act():
        return web.Response(status=statuses.pop(0), headers={"Location": "/done"})

    def send():
        with ThreadPoolExecutor() as pool:  # The browser may have this thread's event loop.
            answer = pool.submit(asyncio.run, forms.answer(b"form", act)).result()
        return None if answer is None else answer.status

    assert [send(), send(), send()] == [503, 303, 303]
    with patch.object(sent_forms, "_DOUBLE_CLICK_SECONDS", 0):
        assert send() is None

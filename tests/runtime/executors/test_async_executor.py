import threading
from types import SimpleNamespace

from streamproc.runtime.executors.async_executor import AsyncExecutor


def test_an_executor_that_is_closed_before_its_thread_runs_shuts_its_loop_down(monkeypatch):
    held = []
    node = SimpleNamespace(name="node", plan=SimpleNamespace(concurrency=1))
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", lambda thread: held.append(thread))
        executor = AsyncExecutor(node, None, threading.Event())
    executor.close()
    held[0].run()
    assert executor._loop.is_closed()

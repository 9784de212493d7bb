"""`app.run`, on the embedded log."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamproc import Chunk, Context, ErrorLimits, Incomplete, NodeFailed, RunContext, Topology


class Numbers:
    finite = True

    def read(self, position, context):
        for number in range(position.get("next", 0), 10):
            yield Chunk([number], {"next": number + 1})


def delivering(name, step, **options):
    app = Topology(name)
    app.source("numbers", Numbers()).deliver("work", step, **options)
    return app


def test_the_caller_brings_the_context_and_a_second_run_repeats_nothing(tmp_path, unique, caplog):
    def collect(number, ctx: Context):
        ctx.items.setdefault("seen", []).append(number * ctx.params["factor"])
        ctx.logger.warning("got one")

    context = RunContext(params={"factor": 2}, logger_factory=lambda name: logging.getLogger("mine"))
    for _ in range(2):
        delivering(unique, collect).run(context=context, data_dir=tmp_path, until_done=True)
    assert context.items["seen"] == list(range(0, 20, 2))
    assert [record.offset for record in caplog.records if record.name == "mine"] == list(range(10))


def test_the_caller_can_cancel_and_what_that_interrupts_has_not_failed(tmp_path, unique):
    began, letters, seen = threading.Event(), [], []

    def interruptible(number, ctx: Context):
        if number == 3:
            began.set()
            ctx.cancellation.wait()
            raise InterruptedError

    context = RunContext(dead_letters=letters.append)
    app = delivering(unique, interruptible, on_item_failure="dead_letter")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(app.run, context=context, data_dir=tmp_path)
        assert began.wait(60)
        context.cancellation.set()
        running.result(60)
    delivering(unique, seen.append).run(data_dir=tmp_path, until_done=True)
    assert (letters, seen) == ([], list(range(3, 10)))


def test_a_failed_node_raises_with_its_cause(tmp_path, unique):
    with pytest.raises(NodeFailed, match='node "work" failed') as failure:
        delivering(unique, lambda number: 1 / number).run(data_dir=tmp_path, until_done=True)
    assert isinstance(failure.value.__cause__, ZeroDivisionError)


def test_a_halt_leaves_a_finite_run_incomplete(tmp_path, unique):
    app = delivering(unique, lambda n: 1 / n, on_item_failure="skip", error_limits=ErrorLimits(max_errors=0))
    with pytest.raises(Incomplete, match="max_errors=0"):
        app.run(data_dir=tmp_path, until_done=True)

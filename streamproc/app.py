"""The topology as users hold it: built, checked and run from Python."""

import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from streamproc.model.clock import Duration, seconds
from streamproc.model.context import RunContext
from streamproc.model.errors import Incomplete
from streamproc.topology.advice import require_extras, warnings_about
from streamproc.topology.builder import Builder
from streamproc.topology.plan import make_plan


class Topology(Builder):
    """A named graph of nodes. It takes a node's keywords too, as defaults for all of them."""

    def check(self, *, context: RunContext | None = None) -> None:
        """Raises one `DefinitionError` with everything that is wrong, and logs what looks like a slip."""
        make_plan(self._graph, context or RunContext())
        require_extras(self._graph)
        for warning in warnings_about(self._graph):
            logging.getLogger("streamproc").warning("%s", warning)

    def run(
        self,
        *,
        context: RunContext | None = None,
        brokers: str | None = None,
        redis: str | None = None,
        data_dir: str | PathLike[str] | None = None,
        kafka_config: Mapping[str, Any] | None = None,
        nodes: Sequence[str] = (),
        until_done: bool = False,
        flush: bool = False,
        grace: Duration = 25,
        instance_id: str | None = None,
        http: str | None = None,
        accept_data_loss: bool = False,
    ) -> None:
        """Be a worker until `context.cancellation` is set, as `streamproc run` is until a signal.

        Raises `NodeFailed`. With `until_done`, raises `Incomplete` at a halt or if input was left unread.
        """
        from streamproc.broker.settings import Connection
        from streamproc.runtime.core.settings import RunSettings
        from streamproc.runtime.worker.lifecycle import run_worker

        ending = run_worker(
            make_plan(self._graph, context or RunContext()),
            Connection.resolve(brokers, redis, Path(data_dir) if data_dir else None, kafka_config),
            RunSettings(
                nodes=nodes,
                until_done=until_done,
                flush=flush,
                grace=seconds(grace, "grace"),
                instance_id=instance_id,
                http=http,
                accept_data_loss=accept_data_loss,
            ),
        )
        problems = [*ending.problems, *([f"halted: {ending.halt}"] if ending.halt else [])]
        if until_done and problems:
            raise Incomplete("\n".join(problems))

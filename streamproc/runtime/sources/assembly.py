"""A source's node. Whoever holds the one partition of its `.in` topic brings its records in."""

from streamproc.connectors.http import Http
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.items import FILTERED, Continuation
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.sources.ingress import Ingress


def source_operator(host: Host) -> Operator:
    """Also adds the hooks that run the source."""
    source, ingress = host.plan.node.spec, Ingress(host)
    if isinstance(source, Http):
        from streamproc.runtime.sources.http import HttpIntake, HttpRelay

        host.hooks += [HttpIntake(host, source, ingress), ingress]
        return HttpRelay(host, ingress)
    from streamproc.runtime.sources.polling import SourcePoller

    host.hooks += [SourcePoller(host, source, ingress), ingress]
    return _NoInput()


class _NoInput(Operator):
    """Nothing of ours writes to this node's topic."""

    def process(self, continuation: Continuation) -> None:
        continuation.result = FILTERED

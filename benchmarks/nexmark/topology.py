"""Any of the queries, as one topology.

Parameters:
    queries  their names, such as q5,q17
    name     the topology's name (nexmark)
    source   the topic of events (<name>-events)
    target   each query writes to the topic <target>-<query>, and q10 to such a folder (<name>)
"""

from collections.abc import Mapping

from benchmarks.nexmark.queries import QUERIES
from benchmarks.nexmark.site import Site
from streamproc import DefinitionError, Topology


def build(params: Mapping[str, str]) -> Topology:
    app = Topology(params.get("name", "nexmark"), chain=True)
    target = params.get("target", app.name)
    site = Site(app, params.get("source", f"{app.name}-events"), f"{target}-q10")
    for query in params.get("queries", "").split(","):
        if query not in QUERIES:
            raise DefinitionError(f"there is no query {query!r}; give --param queries=q5,q17, from q0 to q22")
        if (rows := QUERIES[query](site)) is not None:
            rows.to_topic(f"{target}-{query}")
    return app

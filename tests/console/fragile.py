"""Numbers go through "divide" to "keep". A zero fails the node, or with `limit` halts the topology."""

from streamproc import Breaker, ErrorLimits, NodeRestart, Topology


def build(params):
    app = Topology(params["name"], node_restart=NodeRestart(max_restarts=0))
    options = (
        {"on_item_failure": "skip", "error_limits": ErrorLimits(max_errors=0)} if "limit" in params else {}
    )
    quotients = app.topic(f"{params['name']}-in").transform("divide", lambda number: 1 / number, **options)
    quotients.deliver("keep", lambda _: None, breaker=Breaker(params["name"]))
    return app

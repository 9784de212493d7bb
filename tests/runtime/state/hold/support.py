"""One step, in every kind of node that can hold a key."""

from streamproc import Context, ItemError, Record, State, Topology, batch


class Rows:
    """A sink of the released protocol. Its position is its length."""

    def __init__(self, check):
        self.rows, self._check = [], check

    def open(self, position):
        del self.rows[position or 0 :]

    def write(self, records):
        self.rows += [self._check(record.value) for record in records]
        return len(self.rows)

    def close(self):
        pass


def positive(value):
    if value < 0:
        raise ItemError("it is negative")
    return value


KINDS = [
    "plain",
    "threads",
    "async",
    "timeout",
    "batch",
    "state",
    "timers",
    "partition",
    "hop",
    "chain",
    "lookup",
    "sink",
]


def build(kind, check=positive, topology=None, **options):
    """Topic "in", through node "work". Also returns what gives a driver's outputs."""
    app = Topology("t", **(topology or {}))
    stream, options = app.topic("in"), {"on_item_failure": "hold", **options}

    async def awaited(value):
        return check(value)

    def counted(value, ctx: Context):
        ctx.state["count"] = ctx.state.get("count", 0) + 1
        if kind == "timers":
            ctx.clock_timers["idle"] = ctx.now() + 0.5
        return check(value)

    def plain(value):
        return check(value)

    if kind == "sink":
        stream.transform("first", lambda value: value).to_sink("work", sink := Rows(check), **options)
        return app, lambda driver: list(sink.rows)
    if kind == "lookup":
        table = app.table("names")
        stream.lookup("work", table, key=lambda value: str(check(value)), how="left", **options).to_topic(
            "out"
        )
        return app, lambda driver: [each.value["left"] for each in driver.read("out")]
    if kind == "hop":
        stream = stream.transform("first", lambda value: value)
    step, more = {
        "threads": (plain, {"concurrency": 4}),
        "async": (awaited, {"concurrency": 4}),
        "timeout": (plain, {"timeout": 60}),
        "batch": (batch(lambda values: list(map(check, values)), max_size=7, max_wait=0), {}),
        "state": (counted, {"state": True}),
        "timers": (counted, {"state": State(on_timer=lambda timer, ctx: None)}),
        "partition": (plain, {"order": "partition"}),
    }.get(kind, (plain, {}))
    stream = stream.transform("work", step, **more, **options)
    if kind == "chain":
        stream = stream.transform("next", lambda value: value, chain=True)
    stream.to_topic("out")
    return app, lambda driver: [each.value for each in driver.read("out")]


def under(key, *values):
    return [Record(value, key=key) for value in values]

import json

from tests.ops.shop import finish, invoke
from tests.ops.state import bank


def events(numbers, keys="abc"):
    return [{"k": keys[n % len(keys)], "t": 1000 + n, "n": n, "to": keys[n % 2 - 1]} for n in numbers]


class Bank:
    """The bank topology on a site, with the commands called in this process."""

    def __init__(self, site, nodes, partitions=1):
        self.site = site
        self.params = {"name": site.name, "nodes": nodes}
        self.file = [bank.__file__, *(f"--param={name}={value}" for name, value in self.params.items())]
        for topic in ("in", "other"):
            self.command("produce", site.topic(topic), "--partitions", partitions, stdin="")

    def command(self, command, *arguments, **options):
        __tracebackhide__ = True
        return invoke(self.site, *command.split(), *self.file, *arguments, **options)

    def send(self, values, topic="in"):
        self.command(
            "produce", self.site.topic(topic), "--key", "k", stdin="\n".join(map(json.dumps, values))
        )

    def run(self, **options):
        finish(self.site, bank.build(self.params), **options)

    def get(self, node, key, **options):
        return self.command("state get", "--node", node, "--key", key, "--json", **options).rows

    def export(self, node):
        return self.command("state export", "--node", node).stdout

    def load(self, node, data, *arguments, **options):
        """`data` is a file's text or bytes, or its objects."""
        __tracebackhide__ = True
        data = "\n".join(map(json.dumps, data)) if isinstance(data, list) else data
        (path := self.site.folder / "state.jsonl").write_bytes(
            data.encode() if isinstance(data, str) else data
        )
        return self.command("state import", "--node", node, path, "--yes", *arguments, **options)

    def outputs(self, node):
        rows = self.command("tail", self.site.topic(node), "--until-done", "--json").rows
        return [(row["key"], row["value"]) for row in rows]

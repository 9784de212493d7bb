"""`streamproc trace`."""

import click

from streamproc.cli.common import json_option, with_target
from streamproc.cli.output import print_json, say
from streamproc.model.errors import StreamprocError
from streamproc.ops.lineage import MOST_ITEMS, NOT_FOUND, find_paths
from streamproc.ops.target import Target
from streamproc.ops.text import inert


@click.command()
@with_target
@click.option("--key", metavar="KEY", help="The items that have had this key, in any node.")
@click.option("--id", "id_", metavar="ID", help="One item, by the correlation id that a dead letter shows.")
@click.option(
    "--limit",
    type=click.IntRange(1, 1000),
    default=MOST_ITEMS,
    show_default=True,
    metavar="N",
    help="With --key, how many of the latest items.",
)
@json_option
def trace(target: Target, key: str | None, id_: str | None, limit: int, as_json: bool) -> None:
    """Draw an item's path through the nodes, from the topology's lineage.

    \b
    Example:
      streamproc trace orders.py --key 4711
    """
    if (key is None) == (id_ is None):
        raise click.UsageError("give either --key or --id")
    paths, more, notes = find_paths(target, key=key, id=id_, limit=limit)
    if not paths:
        raise StreamprocError(NOT_FOUND)
    if as_json:
        print_json(
            {"id": each.id, "key": each.key, "hops": [h.to_json() for h in each.hops]} for each in paths
        )
    else:
        click.echo("\n\n".join("\n".join(map(inert, path.lines())) for path in paths))
    for note in notes:
        say(note, err=True)
    if more:
        say("--limit shows more", err=True)

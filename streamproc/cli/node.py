"""`streamproc node`."""

import click

from streamproc.cli.common import Settings, open_target, with_settings, with_target
from streamproc.cli.output import ProgressLines, confirm, say
from streamproc.ops import evolution
from streamproc.ops.actions import local_operator
from streamproc.ops.target import Target
from streamproc.ops.text import plural


@click.group()
def node() -> None:
    """Repartition a node with state, or give up the data of one that is being removed.

    \b
    Example:
      streamproc node repartition orders.py --node totals --partitions 8
      streamproc node drop --topology orders --node enrich --yes
    """


@node.command()
@with_target
@click.option("--node", "name", required=True, metavar="NAME", help="A node that is deployed, or was.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
def drop(target: Target, name: str, yes: bool) -> None:
    """Delete a node's unread items, state and checkpoint. Its dead letters stay.

    While workers use the node, this only allows a deploy without it.

    \b
    Example:
      streamproc node drop --topology orders --node enrich
    """
    found = evolution.find_node(target, name)
    if not yes:
        contents = " and ".join([*evolution.holdings(target.broker, found), "its checkpoint"])
        confirm(f'node "{name}" would lose {contents}', "Drop it?")
    say(evolution.drop(target, found, local_operator()))


@node.command()
@with_settings
@click.argument("file")
@click.option("--node", "name", required=True, metavar="NAME", help="A node with state.")
@click.option("--partitions", required=True, type=int, metavar="P", help="How many it is to have.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@click.option("--accept-data-loss", is_flag=True, help="Go on although records or checkpoints have gone.")
def repartition(
    settings: Settings, file: str, name: str, partitions: int, yes: bool, accept_data_loss: bool
) -> None:
    """Move a node's state and unread items into new topics with P partitions.

    Stop all workers first. It can be killed at any moment and run again.

    \b
    Example:
      streamproc node repartition orders.py --node totals --partitions 8
    """
    from streamproc.repartition.move import Move

    with open_target(settings, file, None) as target:
        move = Move(target, name, partitions, accept_data_loss=accept_data_loss)
        if move.is_done(old := move.check()):
            move.tidy()
            return say(f'node "{name}" has {plural(partitions, "partition")} already')
        if not yes:
            change = f'node "{name}" would go from {plural(old.width, "partition")} to {partitions}'
            confirm(change, "Move its state?")
        moved = move.run(local_operator(), ProgressLines())
    for loss in move.accepted_losses:
        say(f"warning: {loss}", err=True)
    return say(str(moved))

"""Commands that watch and steer a running topology."""

import time
from contextlib import closing, suppress
from typing import Final

import click

from streamproc.cli.common import json_option, node_option, warn_if_never_run, with_target
from streamproc.cli.output import print_json, print_table, say
from streamproc.model.records import Outcome
from streamproc.ops import steering
from streamproc.ops.actions import local_operator
from streamproc.ops.monitor import Monitor
from streamproc.ops.rates import Rates
from streamproc.ops.requests import count_requests
from streamproc.ops.status import NodeStatus, StatusReader
from streamproc.ops.target import Target
from streamproc.ops.text import inert, moment, plural
from streamproc.topology.layout import Layout, NodeLayout

_WATCH_SECONDS: Final = 2
_ITEMS_SHOWN: Final = 3


@click.command()
@with_target
@node_option
@click.option("--watch", is_flag=True, help=f"Show it again every {_WATCH_SECONDS} seconds.")
@click.option("--requests", is_flag=True, help="Count items by status instead. It reads the dead letters.")
@json_option
def status(target: Target, node: str | None, watch: bool, requests: bool, as_json: bool) -> None:
    """Show each node's lag and counts, and why it is blocked if it is.

    \b
    Example:
      streamproc status --topology orders --watch
    """
    wanted = target.nodes(node)
    warn_if_never_run(target)
    rates = Rates()
    with (
        suppress(KeyboardInterrupt),
        closing(StatusReader(target, count_items=requests)) as reader,
        closing(Monitor(target)) as monitor,
    ):
        while True:
            found = reader.read()
            rates.add(found)
            nodes = [each for each in found.nodes if each.node in wanted]
            if requests:
                monitor.refresh(outcomes=False)
            if watch and not as_json:
                click.clear()
                say(f"{target.layout.name} at {moment(found.time)}")
            if requests:
                _print_requests(
                    [{"node": each.node.name, **count_requests(each, monitor)} for each in nodes], as_json
                )
            elif as_json:
                print_json(each.to_json() for each in nodes)
            else:
                _print_status(nodes, rates if watch else None)
                _print_chains(target.layout, wanted)
            if not watch:
                return
            time.sleep(_WATCH_SECONDS)


def _print_requests(rows: list[dict[str, object]], as_json: bool) -> None:
    if as_json:
        print_json(rows)
    else:
        print_table(list(rows[0]), (list(row.values()) for row in rows))


def _print_chains(layout: Layout, wanted: list[NodeLayout]) -> None:
    for head, stages in layout.chains().items():
        if any(head in (node.name, node.chained_to) for node in wanted):
            say(inert(f"chain: {', '.join([head, *stages])}"))


def _print_status(nodes: list[NodeStatus], rates: Rates | None) -> None:
    print_table(
        ["node", "workers", "lag", *(["per second"] if rates else []), "read", *Outcome],
        (
            [
                *(each.node.name, len(each.reports), each.lag),
                *([round(rates.of(each.node.name))] if rates else []),
                *(each.read, *(each.counts[name] for name in Outcome)),
            ]
            for each in nodes
        ),
    )
    for each in nodes:
        lines = [*filter(None, [each.blocked, each.timers_in_words]), *each.notes]
        lines += each.hold.lines(_ITEMS_SHOWN)
        if waiting := each.total("waiting_retry"):
            lines.append(f"{plural(waiting, 'item')} waiting for an automatic retry")
        for item in each.waiting[:_ITEMS_SHOWN]:
            key = "" if item["key"] is None else f', key "{item["key"]}"'
            where = f"{item['partition']} offset {item['offset']}{key}"
            spent = f", after {plural(item['attempts'], 'attempt')}" if item["attempts"] else ""
            lines.append(f"  {where}{spent}{', a suspect' if item.get('suspect') else ''}: {item['error']}")
        for line in lines:
            say(inert(f"{each.node.name}: {line}"))


@click.command()
@with_target
@node_option
def pause(target: Target, node: str | None) -> None:
    """Stop consuming, in every worker and across restarts, until resumed.

    \b
    Example:
      streamproc pause --topology orders --node enrich
    """
    say(steering.pause(target, node, local_operator()))


@click.command()
@with_target
@node_option
def resume(target: Target, node: str | None) -> None:
    """End a node's pause, or without --node every pause and a halt, and say which.

    Ending a halt starts the error counts afresh.

    \b
    Example:
      streamproc resume --topology orders
    """
    say(steering.resume(target, node, local_operator()))

"""Commands that describe a topology without running it."""

from dataclasses import asdict

import click

from streamproc.cli.common import (
    Settings,
    json_option,
    layout_of,
    open_target,
    with_file_or_topology,
    with_settings,
)
from streamproc.cli.output import print_json, print_table, say
from streamproc.metadata.provision import needed_topics
from streamproc.ops.acls import Acl, needed_acls
from streamproc.ops.target import Target
from streamproc.ops.text import plural
from streamproc.topology import diagram
from streamproc.topology.advice import require_extras, warnings_about


@click.command()
@with_settings
@click.argument("file")
def check(settings: Settings, file: str) -> None:
    """Report all that is wrong with a definition. It needs no broker.

    \b
    Example:
      streamproc check orders.py --param region=eu
    """
    plan = settings.plan(file)
    require_extras(plan.graph)
    for warning in warnings_about(plan.graph):
        say(f"warning: {warning}", err=True)
    layout = plan.layout
    names = ", ".join(node.name for node in layout.nodes)
    say(f'topology "{layout.name}" is valid, with {plural(len(layout.nodes), "node")}: {names}')
    for head, stages in layout.chains().items():
        say(f"chain: {', '.join([head, *stages])}")
    for name, reason in layout.hop_reasons().items():
        say(f'"{name}" is in no chain, as {reason}')


@click.command()
@with_file_or_topology
@click.option(
    "--format", "style", type=click.Choice(["mermaid", "dot"]), default="mermaid", show_default=True
)
def graph(settings: Settings, file: str | None, topology: str | None, style: str) -> None:
    """Draw the topology, with its error hops in red and a frame around each chain.

    \b
    Example:
      streamproc graph orders.py --format dot | dot -Tsvg > orders.svg
    """
    draw = diagram.mermaid if style == "mermaid" else diagram.dot
    say("\n".join(draw(diagram.diagram_of(layout_of(settings, file, topology)))))


@click.command()
@with_file_or_topology
@click.option(
    "--acls", is_flag=True, help="List the rights that it needs instead. With FILE, no broker is asked."
)
@click.option("--principal", metavar="User:NAME", help="With --acls, print the commands that grant them.")
@json_option
def topics(
    settings: Settings,
    file: str | None,
    topology: str | None,
    acls: bool,
    principal: str | None,
    as_json: bool,
) -> None:
    """List the topics that the topology writes, with the settings that they need.

    \b
    Example:
      streamproc topics orders.py --json
      streamproc topics orders.py --acls --principal User:orders
    """
    if principal and (as_json or not acls):
        raise click.UsageError("--principal goes with --acls, and not with --json")
    if not acls:
        with open_target(settings, file, topology) as target:
            _print_topics(target, as_json)
    elif file is not None and topology is None:
        plan = settings.plan(file)
        _print_acls(needed_acls(plan.layout, create_topics=plan.graph.create_topics), principal, as_json)
    else:
        _print_acls(needed_acls(layout_of(settings, file, topology)), principal, as_json)


def _print_acls(acls: list[Acl], principal: str | None, as_json: bool) -> None:
    if as_json:
        print_json(map(asdict, acls))
    elif principal:
        for acl in acls:
            say(f'kafka-acls.sh --bootstrap-server "$BROKERS" {acl.arguments(principal)}  # {acl.role}')
    else:
        print_table(
            ["role", "resource", "name", "pattern", "operations"],
            (
                [each.role, each.resource, each.name, each.pattern, ", ".join(each.operations)]
                for each in acls
            ),
        )


def _print_topics(target: Target, as_json: bool) -> None:
    specs, existing = needed_topics(target.broker, target.layout)
    if as_json:
        print_json(asdict(spec) | {"exists": spec.name in existing} for spec in specs)
        return
    print_table(
        ["topic", "exists", "partitions", "replicas", "config"],
        (
            [
                spec.name,
                "yes" if spec.name in existing else "no",
                existing.get(spec.name, spec.partitions),
                spec.replication_factor or "default",
                " ".join(f"{name}={value}" for name, value in spec.config.items()),
            ]
            for spec in specs
        ),
    )
    say("for the rights that it needs, add --acls", err=True)

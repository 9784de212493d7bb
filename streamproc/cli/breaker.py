"""Commands for the breakers that workers share."""

import time
from contextlib import closing
from dataclasses import asdict

import click

from streamproc.cli.common import Settings, json_option, open_target, with_settings
from streamproc.cli.output import print_json, print_table, say
from streamproc.ops import breakers
from streamproc.ops.status import REPORT_LIFETIME, StatusReader
from streamproc.ops.target import Target


@click.group()
def breaker() -> None:
    """List, open and close shared breakers.

    \b
    Example:
      streamproc breaker open crm --redis redis://localhost:6379
    """


@breaker.command("list")
@with_settings
@json_option
def list_(settings: Settings, as_json: bool) -> None:
    """Show each breaker's state.

    \b
    Example:
      streamproc breaker list --json
    """
    found = breakers.list_breakers(settings.connection)
    if as_json:
        print_json(map(asdict, found))
    elif found:
        print_table(["breaker", "state", "open for"], map(_row, found))
    else:
        say("no worker has used a breaker yet")


@breaker.command("open")
@with_settings
@click.argument("name")
@click.option("--create", is_flag=True, help="Allow a name that no worker has used yet.")
@click.option("--topology", metavar="NAME", help="Wait for its workers to hold, and name those that do not.")
def open_(settings: Settings, name: str, create: bool, topology: str | None) -> None:
    """Refuse every call, probes too, until the breaker is closed. Its nodes pause, and none fails.

    \b
    Example:
      streamproc breaker open crm --topology orders
    """
    if topology is None:
        say(breakers.open_breaker(settings.connection, name, create=create))
        if settings.connection.redis_url:
            say("only workers on this Redis are held; --topology NAME names any others", err=True)
        return
    with open_target(settings, None, topology) as target:
        if name not in (node.breaker for node in target.layout.nodes):
            raise click.UsageError(f'topology "{topology}" has no breaker "{name}"')
        say(breakers.open_breaker(settings.connection, name, create=True))
        for outsider in _wait_for_hold(target, name):
            say(f"warning: {outsider}", err=True)


@breaker.command()
@with_settings
@click.argument("name")
def close(settings: Settings, name: str) -> None:
    """Let calls through again, at once.

    \b
    Example:
      streamproc breaker close crm
    """
    say(breakers.close_breaker(settings.connection, name))


def _wait_for_hold(target: Target, name: str) -> list[str]:
    """Returns the workers that it does not reach, in words. One that has died drops out by itself."""
    began = time.time()
    with closing(StatusReader(target, count_items=False)) as reader:
        while True:
            status = reader.read()
            outsiders = breakers.outsiders(name, status, held_for=time.time() - began)
            views = breakers.views_of(name, status).values()
            holding = sum(view["forced"] and view["shared"] for view in views)
            if holding + len(outsiders) == len(views) or status.time - began > REPORT_LIFETIME:
                return outsiders
            time.sleep(0.2)


def _row(status: breakers.BreakerStatus) -> tuple[str, str, str | None]:
    state = "held open by an operator" if status.forced else status.state
    return status.name, state, None if status.open_for is None else f"{status.open_for:,.0f} s"

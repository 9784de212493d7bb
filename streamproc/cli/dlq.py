"""`streamproc dlq`: the request monitor at the terminal."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import wraps
from itertools import islice
from typing import IO, Any, Final, Literal

import click

from streamproc.cli import letter_views
from streamproc.cli.common import Command, json_option, node_option, warn_if_never_run, with_target
from streamproc.cli.output import print_json, progress_bar, say
from streamproc.cli.signals import on_signals
from streamproc.ops.actions import local_operator
from streamproc.ops.corrections import corrected_value
from streamproc.ops.letters import STATUS_FILTERS, WAITING, Selection, parse_time
from streamproc.ops.monitor import Monitor
from streamproc.ops.resolving import Order, Resolution
from streamproc.ops.target import Target
from streamproc.ops.text import plural

_TABLE_ROWS: Final = 100
_MOST_VALUE_BYTES: Final = 64 << 20

_all_option = click.option("--all", "everything", is_flag=True, help="Every waiting letter.")
_status_option = click.option(
    "--status", type=click.Choice(list(STATUS_FILTERS)), help="[default: waiting; with --id, all]"
)
_dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would be done, and change nothing.")


def _with_selection(command: Command) -> Command:
    """Adds the options that pick letters, and passes them on as `selection`."""

    @node_option
    @click.option("--id", "ids", multiple=True, metavar="ID", help="This letter. It may be repeated.")
    @click.option("--error", metavar="TYPE", help="Those with this type of error, such as KeyError.")
    @click.option("--error-type", metavar="TYPE", help="As --error, but only the class of this full name.")
    @click.option("--key", metavar="KEY", help="Those with exactly this key.")
    @click.option("--since", metavar="WHEN", help="An age (15m, 2h, 7d) or a time (2025-03-01T14:30, UTC).")
    @click.option("--until", metavar="WHEN", help="As --since. It takes in the day, minute or second given.")
    @click.option("--search", metavar="TEXT", help="Those with this in their key or their error's message.")
    @wraps(command)
    def wrapper(target: Target, since: str | None, until: str | None, **rest: Any) -> None:
        picked = {name: rest.pop(name) for name in ("node", "ids", "error", "error_type", "key", "search")}
        for name, value in (picked | {"since": since, "until": until}).items():
            if value == "":  # An unset shell variable must not widen a retry to everything.
                raise click.BadParameter("it is empty", param_hint=f"--{name.replace('_', '-')}")
        status = rest.pop("status", WAITING) or ("all" if picked["ids"] else WAITING)
        times: dict[str, Any] = {
            "since": parse_time(since, "--since"),
            "until": parse_time(until, "--until", end=True),
        }
        selection = Selection(**picked, **times, status=status)
        target.nodes(selection.node)
        command(target, selection=selection, **rest)

    return wrapper


@click.group()
def dlq() -> None:
    """See what failed and why, and send it again from where it failed.

    \b
    Example:
      streamproc dlq list --topology orders --group-by error
      streamproc dlq retry --topology orders --node enrich --error TimeoutError
    """


@dlq.command("list")
@with_target
@_with_selection
@_status_option
@click.option("--group-by", type=click.Choice(["error"]), help="Count them by node and type of error.")
@click.option(
    "--limit", type=click.IntRange(1, 10**12), metavar="N", help=f"[default: {_TABLE_ROWS}; none with --json]"
)
@json_option
def list_(
    target: Target, selection: Selection, group_by: str | None, limit: int | None, as_json: bool
) -> None:
    """List the waiting dead letters, node by node and oldest first.

    \b
    Example:
      streamproc dlq list orders.py --node enrich --since 2h
    """
    with _monitor(target, outcomes=selection.status != WAITING) as monitor:
        monitor.check(selection)
        total = monitor.index.count(selection)
        if as_json and group_by:
            print_json(each.to_json() for each in monitor.index.groups(selection)[:limit])
        elif as_json:
            print_json(each.to_json() for each in islice(monitor.letters(selection), limit))
        elif not total:
            _say_none(selection)
        elif group_by:
            letter_views.print_groups(monitor.index.groups(selection)[:limit])
        else:
            shown = list(islice(monitor.summaries(selection), limit or _TABLE_ROWS))
            letter_views.print_summaries(shown)
            if total > len(shown):
                say(f"and {total - len(shown):,} more; see --group-by error or --limit", err=True)


@dlq.command()
@with_target
@_with_selection
@_status_option
@_all_option
@json_option
def show(target: Target, selection: Selection, everything: bool, as_json: bool) -> None:
    """Show letters in full: the record, the stack trace and the item's history.

    \b
    Example:
      streamproc dlq show orders.py --id enrich-0-17
    """
    _require_choice(selection, everything)
    with _monitor(target, outcomes=True) as monitor:
        monitor.check(selection)
        for number, letter in enumerate(monitor.letters(selection)):
            history = monitor.history(letter.summary)
            if as_json:
                print_json([letter.to_json() | {"history": [each.to_json() for each in history]}])
            else:
                letter_views.print_letter(target, letter, history, first=not number)
        if not as_json and not monitor.index.count(selection):
            _say_none(selection)


@dlq.command()
@with_target
@_with_selection
@_all_option
@_dry_run_option
@click.option("--rate", type=float, metavar="N", help="At most this many letters a second.")
@click.option("--value", metavar="JSON", help="Send this in place of one letter's value, which is kept.")
@click.option("--value-file", type=click.File("rb"), metavar="FILE", help="As --value; - is standard input.")
@click.option("--raw", is_flag=True, help="Send the corrected value's bytes as they are, JSON or not.")
@json_option
def retry(target: Target, value: str | None, value_file: IO[bytes] | None, **options: Any) -> None:
    """Send waiting letters again, each once, to the node where they failed.

    \b
    Example:
      streamproc dlq retry orders.py --node enrich --all --rate 50
      streamproc dlq retry orders.py --id enrich-0-17 --value '{"id": 7, "cents": 1250}'
    """
    if value is not None and value_file:
        raise click.UsageError("give --value or --value-file, not both")
    data = value_file.read(_MOST_VALUE_BYTES) if value_file else None
    data = data if value is None else value.encode(errors="surrogateescape")
    if options["raw"] and data is None:
        raise click.UsageError("--raw goes with --value or --value-file")
    _resolve(target, "retry", data=data, **options)


@dlq.command()
@with_target
@_with_selection
@_all_option
@_dry_run_option
@json_option
def cancel(target: Target, **options: Any) -> None:
    """Give up on waiting letters, for good. They can still be read.

    \b
    Example:
      streamproc dlq cancel orders.py --node enrich --until 7d --dry-run
    """
    _resolve(target, "cancel", **options)


def _resolve(
    target: Target,
    verb: Literal["retry", "cancel"],
    *,
    selection: Selection,
    everything: bool,
    dry_run: bool,
    as_json: bool,
    rate: float | None = None,
    data: bytes | None = None,
    raw: bool = False,
) -> None:
    _require_choice(selection, everything)
    order = Order(verb, selection, local_operator(), rate, data)
    with _monitor(target, outcomes=False) as monitor:
        if data is not None:
            corrected = corrected_value(target, monitor.letter(selection.ids[0]).content, data, raw=raw)
            order = Order(verb, selection, order.by, rate, corrected)
        resolution = Resolution(monitor, order)
        if not dry_run:
            on_signals(lambda: resolution.stop(order.by))
            with progress_bar() as show_progress:
                resolution.run(lambda done: show_progress and show_progress(done, resolution.total, verb))
    if as_json:
        print_json([resolution.to_json(dry_run=dry_run)])
    elif dry_run:
        if resolution.groups:
            letter_views.print_groups(resolution.groups)
        say(f"would {verb} {plural(resolution.total, 'dead letter')}; nothing was changed")
    else:
        say(resolution.report())


def _say_none(selection: Selection) -> None:
    kind = "" if selection.status == "all" else f"{selection.status} "
    say(f"no {kind}dead letters ({selection})")


def _require_choice(selection: Selection, everything: bool) -> None:
    if everything and selection.ids:
        raise click.UsageError("give --all or --id, not both")
    if not everything and not selection.is_narrowed:
        raise click.UsageError("say which letters: --all, --id, --key, --error, --since, --until or --search")


@contextmanager
def _monitor(target: Target, *, outcomes: bool) -> Iterator[Monitor]:
    warn_if_never_run(target)
    with closing(Monitor(target)) as monitor:
        monitor.refresh(outcomes=outcomes)
        yield monitor

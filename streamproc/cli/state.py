"""`streamproc state`."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO

import click

from streamproc.cli import state_files
from streamproc.cli.common import (
    Settings,
    json_option,
    open_target,
    warn_if_never_run,
    with_settings,
    with_target,
)
from streamproc.cli.output import ProgressLines, confirm, print_json, print_table, progress_bar, say
from streamproc.metadata.holdings import remembers
from streamproc.model.errors import DefinitionError, StreamprocError
from streamproc.ops.actions import local_operator
from streamproc.ops.state.importing import file_for
from streamproc.ops.state.reading import NodeState
from streamproc.ops.state.records import Row
from streamproc.ops.state.words import facts_of, key_text, value_text
from streamproc.ops.target import Target
from streamproc.ops.text import json_line, plural

_TABLE_ROWS = 100
_node_option = click.option("--node", "name", required=True, metavar="NAME", help="A node with state.")


@click.group()
def state() -> None:
    """Look at a node's committed state, export it, or import it.

    \b
    Example:
      streamproc state get bank.py --node balance --key alice
    """


@state.command()
@with_target
@_node_option
@click.option("--key", required=True, metavar="KEY", help="As text, or as JSON if the keys are JSON.")
@json_option
def get(target: Target, name: str, key: str, as_json: bool) -> None:
    """Show what a node holds for one key. The exit status is 1 if that is nothing.

    \b
    Example:
      streamproc state get bank.py --node balance --key alice
    """
    warn_if_never_run(target)
    found = False
    with _reading(target, name) as node:
        for row in node.of_key(key):
            found = True
            if as_json:
                print_json([row])
            else:
                say(value_text(row) + "".join(f"\n  {what}: {text}" for what, text in facts_of(row)))
    if not found:
        raise StreamprocError(f'node "{name}" has no state for the key "{key}"; state list shows its keys')


@state.command("list")
@with_target
@_node_option
@click.option(
    "--limit",
    type=click.IntRange(1, 10**12),
    metavar="N",
    help=f"At most this many keys.  [default: {_TABLE_ROWS}; with --json all]",
)
@json_option
def list_keys(target: Target, name: str, limit: int | None, as_json: bool) -> None:
    """List the keys for which a node holds something.

    \b
    Example:
      streamproc state list bank.py --node balance
    """
    warn_if_never_run(target)
    with _reading(target, name) as node:
        keys = node.keys()
        if as_json:
            _write(islice(keys, limit), sys.stdout.buffer)
            return None
        shown = list(islice(keys, limit or _TABLE_ROWS))
        more = sum(1 for _ in keys)
    if not shown:
        return say(f'node "{name}" has no state')
    rows = ([key_text(each), each["partition"], each["lines"], each["bytes"]] for each in shown)
    print_table(["key", "partition", "lines", "bytes"], rows)
    return say(f"and {more:,} more; raise --limit, or use --json", err=True) if more else None


@state.command()
@with_settings
@click.argument("file")
@click.argument("output", default="-", type=click.Path(dir_okay=False, allow_dash=True))
@_node_option
@click.option("--yes", is_flag=True, help="Do not ask before OUTPUT is replaced.")
@json_option
def export(settings: Settings, file: str, output: str, name: str, yes: bool, as_json: bool) -> None:
    """Write a node's state as JSON Lines, to OUTPUT or standard output. `state import` reads them.

    \b
    Example:
      streamproc state export bank.py --node balance balances.jsonl
    """
    if output != "-" and not yes and state_files.has_content(output):
        confirm(f"{output} exists, and would lose what it holds", "Replace it?")
    with open_target(settings, file, None) as target, _reading(target, name) as node:
        if not target.exists(target.layout.control_topic):  # Or no lines would pass for a backup.
            raise DefinitionError(
                f'topology "{target.layout.name}" has never run at {target.broker.location}; '
                "check --brokers or --data-dir"
            )
        if output == "-":
            _write(node.exported(), sys.stdout.buffer)
            return
        with state_files.written(Path(output)) as stream:
            lines = _write(node.exported(), stream)
    if as_json:
        print_json([{"node": name, "lines": lines, "file": output}])
    else:
        say(f"wrote {plural(lines, 'line')} to {output}")


@state.command("import")
@with_settings
@click.argument("file")
@click.argument("data")
@_node_option
@click.option("--merge", is_flag=True, help="Keep the state of the keys that DATA does not name.")
@click.option("--dry-run", is_flag=True, help="Only check DATA.")
@click.option("--yes", is_flag=True, help="Do not ask before state is replaced.")
@json_option
def import_state(
    settings: Settings, file: str, data: str, name: str, merge: bool, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Replace a stopped node's state by the JSON Lines in DATA, or with "-" in standard input.

    A line has "key" and "value", and its window or timers. All are checked before anything is written.

    \b
    Example:
      streamproc state import bank.py --node balance balances.jsonl
    """
    from streamproc.repartition.move import Move  # It loads the engine, which the other commands can spare.

    source = "standard input" if data == "-" else data
    with open_target(settings, file, None) as target, closing(file_for(target, name)) as checked:
        move = Move(target, name, entries=checked.entries(), keep=checked.lacks if merge else None)
        if not dry_run:
            move.check()
        with state_files.opened(data) as stream:
            checked.read(stream, source)
        lines, keys = checked.lines, checked.keys
        contents = f"{plural(lines, 'line')} for {plural(keys, 'key')}"
        if not (dry_run or yes) and remembers(target.broker, target.layout.node(name)):
            loss = "the state of those keys" if merge else "all of its state (--merge keeps other keys)"
            confirm(f'{source} has {contents}, and node "{name}" would lose {loss}', "Import it?")
        done = None if dry_run else move.run(by=local_operator(), on_progress=ProgressLines())
    if as_json:
        print_json([{"node": name, "lines": lines, "keys": keys, "dry_run": dry_run}])
    else:
        say(
            f"imported {contents}; {done}"
            if done
            else f"{source} has {contents}, and no fault; nothing was imported"
        )


@contextmanager
def _reading(target: Target, name: str) -> Iterator[NodeState]:
    with ExitStack() as bar:
        show = bar.enter_context(progress_bar())

        def progress(done: float, total: float, stage: str) -> None:
            if show and done < total:
                show(done, total, stage)
            else:
                bar.close()  # Or it would be drawn over the lines that follow.

        yield NodeState(target, name, progress)


def _write(rows: Iterable[Row], file: IO[bytes]) -> int:
    count = 0
    for row in rows:
        file.write(f"{json_line(row)}\n".encode())
        count += 1
    file.flush()
    return count

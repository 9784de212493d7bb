"""Printing and asking. Whatever goes through here stays text."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click

from streamproc.model.errors import DefinitionError
from streamproc.ops.text import inert, json_line


def say(text: str, *, err: bool = False) -> None:
    click.echo(inert(text, keep="\n\t"), err=err)


def confirm(consequence: str, question: str) -> None:
    """For a command that was not given --yes. It returns only if someone at a terminal agrees."""
    if not sys.stdin.isatty():
        raise DefinitionError(f"{consequence}; add --yes to go ahead")
    click.confirm(f"{inert(consequence)}. {question}", abort=True, err=True)


def print_json(objects: Iterable[object]) -> None:
    for each in objects:
        click.echo(json_line(each))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Integers are grouped and stand to the right. `None` is an empty cell."""
    values = list(rows)
    numeric = [any(isinstance(row[column], int) for row in values) for column in range(len(header))]
    lines = [list(header), *([_cell(value) for value in row] for row in values)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        columns = zip(line, widths, numeric, strict=True)
        text = "  ".join(cell.rjust(width) if right else cell.ljust(width) for cell, width, right in columns)
        click.secho(text.rstrip(), bold=line is lines[0] or None)


@contextmanager
def progress_bar(*, wanted: bool = True) -> Iterator[Callable[[float, float, str], None] | None]:
    """Only on a terminal. What it gives takes how much is done, of how much, and of what."""
    if not (wanted and sys.stderr.isatty()):
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns()[:-1], TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda done, total, stage: bar.update(task, completed=done, total=total, description=stage)


class ProgressLines:
    """A line as each step of a move begins, and then one every two seconds."""

    def __init__(self) -> None:
        self._what, self._next_at = "", 0.0

    def __call__(self, what: str, count: int) -> None:
        if count and (what != self._what or time.monotonic() >= self._next_at):
            self._what, self._next_at = what, time.monotonic() + 2
            say(f"{what}: {count:,}", err=True)


def _cell(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else inert(str(value))

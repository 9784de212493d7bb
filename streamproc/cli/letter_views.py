"""Dead letters, laid out for a terminal."""

import textwrap
from collections.abc import Sequence

import click

from streamproc.cli.output import print_table, say
from streamproc.ops.corrections import shown_value
from streamproc.ops.letters import Group, Letter, Summary, key_labels
from streamproc.ops.monitor import Episode
from streamproc.ops.target import Target
from streamproc.ops.text import Payload, inert, moment, plural, shorten


def print_summaries(letters: Sequence[Summary]) -> None:
    keys = key_labels(letters, 24)
    print_table(
        ["id", "status", "failed at", "step", "key", "attempts", "error"],
        (
            [
                each.id,
                each.status,
                moment(each.time),
                shorten(each.step, 24),
                keys.get(each.id),
                each.attempts,
                _error_line(each),
            ]
            for each in letters
        ),
    )


def print_groups(groups: Sequence[Group]) -> None:
    print_table(
        ["node", "error", "letters", "first", "last", "latest message"],
        (
            [*each[:3], moment(each.first), moment(each.last), shorten(each.error_message, 80)]
            for each in groups
        ),
    )


def print_letter(target: Target, letter: Letter, history: Sequence[Episode], *, first: bool) -> None:
    summary, content = letter
    origin = content.origin
    facts = [
        ("status", summary.status),
        ("node", content.node),
        ("step", content.step),
        ("failed", f"{moment(content.time)}, after {plural(content.attempts, 'attempt')}"),
        ("error", f"{content.error_type}: {content.error_message}"),
        ("read from", f"{origin.topic}[{origin.partition}] offset {origin.offset}"),
        ("correlation", content.correlation_id),
        ("key", Payload.of(content.key, maybe_json=False)),
        *(("header", f"{name}: {Payload.of(each, maybe_json=False)}") for name, each in content.headers),
        ("value", shown_value(target, content)),
    ]
    click.secho(("" if first else "\n") + summary.id, bold=True)
    for name, fact in facts:
        say(f"  {name:<12} {inert(str(fact))}")
    click.secho("history", bold=True)
    for failure, action in history:
        say(inert(f"  {moment(failure.time)}  {failure.id} ({failure.status})  {_error_line(failure)}"))
        if action:
            value = f", with the value {action['corrected']}" if action.get("corrected") else ""
            say(inert(f"  {moment(action['time'])}  {action['action']} by {action['by']}{value}"))
    click.secho("stack trace", bold=True)
    say(textwrap.indent(inert(content.stacktrace.rstrip(), keep="\n"), "  "))


def _error_line(letter: Summary) -> str:
    """The type's module would take the room that the message needs."""
    return shorten(f"{letter.error_type.rpartition('.')[2]}: {letter.error_message}", 100)

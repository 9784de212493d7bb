"""What users may rely on, held against public_surface.txt. A released line may grow, and never go or change.

To rewrite the snapshot: python -m tests.test_public_surface
"""

import dataclasses
import inspect
import re
from enum import Enum
from pathlib import Path
from typing import Literal, get_args, get_origin
from unittest.mock import patch

import click
import pytest

import streamproc
from streamproc import testing
from streamproc.cli import main
from streamproc.console import server
from streamproc.runtime.worker.monitor import WorkerMonitor
from streamproc.telemetry.metrics import Sample, prometheus_page
from streamproc.topology.options import DEFAULTS, NodeKeywords

SNAPSHOT = Path(__file__).with_name("public_surface.txt")
PROTOCOL_METHODS = ("__getitem__", "__enter__", "__exit__")
# Optional, and yet the subject of the call.
POSITIONAL = {
    *("Chunk.values", "Chunk.position", "Transient.message", "FakeClock.start"),
    *("advance.duration", "avro.schema", "json_schema.schema"),
}
# The engine's own, on classes that are public.
INTERNAL = {
    "DeadLetter": {"envelope", "from_message", "retry_row", "to_row"},
    "LineageRecord": {"decode"},
    "Files": {"check"},
    "Resource": {"open"},
    "Aligned": {"last_end", "next_end", "open_ends", "size_ms", "slide_ms"},
    "Session": {"gap_ms", "last_end", "next_end"},
    "Within": {"after_ms", "before_ms"},
}
# Users are given these, and never make one.
GIVEN = {"Context", "Stream", "Resource", "DeadLetter", "Failure", "SourceContext"}
GIVEN |= {"LineageMismatch", "LineageRecord", "NodeFailed", "RetryExhausted"}


def exported():
    """Also what a public method returns, where that has no public name."""
    for module in (streamproc, testing):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)
    stream = streamproc.Topology("t").topic("in")
    yield "what deliver returns", stream.deliver("a", print)
    yield "what route returns", stream.route("b", {"c": bool})


def ours(kind):
    return [base for base in reversed(kind.__mro__) if base.__module__.startswith("streamproc")]


def members(thing):
    is_class = inspect.isclass(thing)
    found, internal = {} if is_class else dict(vars(thing)), set()
    for base in ours(thing if is_class else type(thing)):
        found |= dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
        internal |= INTERNAL.get(base.__name__, set())
    return {
        name: getattr(member, "__func__", member)
        for name, member in sorted(found.items())
        if name in PROTOCOL_METHODS or not (name.startswith("_") or name in internal)
    }


def is_our_function(member):
    return inspect.isfunction(member) and member.__module__.startswith("streamproc")


def constructor(kind):
    made_by_users = inspect.isclass(kind) and kind.__name__ not in GIVEN
    if made_by_users and not getattr(kind, "_is_protocol", False) and inspect.isfunction(kind.__init__):
        return kind.__init__


def choices(annotation):
    """Types are left to the typing tests, since each Python prints them its own way. Words are not."""
    if get_origin(annotation) is Literal:
        return list(map(repr, get_args(annotation)))
    return list(dict.fromkeys(word for part in get_args(annotation) for word in choices(part)))


def shown(default):
    if isinstance(default, Enum):
        return f"<{type(default).__name__.lower()}>"
    return default.__name__ if inspect.isfunction(default) else repr(default)


def parameter(name, annotation, default):
    words = choices(annotation)
    return (
        name
        + (f": {' | '.join(words)}" if words else "")
        + ("" if default is inspect.Parameter.empty else f" = {shown(default)}")
    )


def signature(name, function):
    found, parts = inspect.signature(function), []
    kinds = [each.kind for each in found.parameters.values()]
    for place, each in enumerate(found.parameters.values()):
        if each.kind is each.KEYWORD_ONLY and not {each.KEYWORD_ONLY, each.VAR_POSITIONAL} & {*kinds[:place]}:
            parts.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        if each.name not in ("self", "cls"):
            parts.append(parameter(stars + each.name, each.annotation, each.default))
        if each.kind is each.POSITIONAL_ONLY and each.kind not in kinds[place + 1 :]:
            parts.append("/")
    returned = found.return_annotation
    words = choices(function.__globals__.get(returned) if isinstance(returned, str) else returned)
    end = f") -> {' | '.join(words)}" if words else ")"
    line = f"{name}({', '.join(parts)}{end}"
    return [line] if len(line) <= 100 else [f"{name}(", *(f"    {part}," for part in parts), end]


def python_lines():
    for name, thing in exported():
        if inspect.isfunction(thing):
            yield from signature(name, thing)
            continue
        made = constructor(thing)
        yield from signature(name, made) if made else [name]
        if inspect.isclass(thing) and issubclass(thing, Exception):
            yield f"  extends {', '.join(base.__name__ for base in thing.__bases__)}"
        listed = inspect.signature(made).parameters if made and dataclasses.is_dataclass(thing) else ()
        for attribute, member in members(thing).items():
            if attribute not in listed:
                is_method = inspect.isfunction(member)
                lines = signature(f".{attribute}", member) if is_method else [f".{attribute}"]
                yield from (f"  {line}" for line in lines)


def option_lines():
    for name, annotation in sorted(NodeKeywords.__annotations__.items()):
        yield parameter(name, annotation, DEFAULTS.get(name, inspect.Parameter.empty))


def commands(command=main, path="streamproc"):
    yield path, command
    if isinstance(command, click.Group):
        for name in sorted(command.list_commands(None)):
            yield from commands(command.get_command(None, name), f"{path} {name}")


def flag(option):
    facts = [", ".join([*option.opts, *option.secondary_opts])]
    if not option.is_flag:
        facts.append("|".join(getattr(option.type, "choices", ["VALUE"])) + "..." * option.multiple)
        if isinstance(option.default, str | int | float):
            facts.append(f"= {option.default}")
    return " ".join([*facts, *([f"(${option.envvar})"] if option.envvar else [])])


def flags(command):
    return {flag(each) for each in command.params if isinstance(each, click.Option)}


def command_lines():
    common = set.intersection(*(flags(each) for _, each in commands() if not isinstance(each, click.Group)))
    yield "every command"
    yield from sorted(f"  {each}" for each in common)
    for path, command in commands():
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        yield " ".join([path, *(each.name.upper() for each in arguments)])
        yield from sorted(f"  {each}" for each in flags(command) - common)


def route_lines():
    yield from sorted(f"worker   GET {path}" for path in WorkerMonitor(None, None, [], Path()).routes)
    with (
        patch.object(server, "Service"),
        patch.object(server, "_listen"),
        patch.object(server.web.Application, "add_routes") as added,
    ):
        server.serve(None, None, print)
    by_path = sorted(added.call_args.args[0], key=lambda route: (route.path, route.method))
    yield from (f"console  {route.method} {route.path}" for route in by_path)


def metric_lines():
    page = prometheus_page(lambda metric: [Sample(1, {})]).decode()
    return sorted(re.findall(r"^# TYPE (.*)", page, re.MULTILINE))


def surface():
    sections = {
        "Python": python_lines(),
        "The **options of a topology and of a node": option_lines(),
        "Commands": command_lines(),
        "HTTP routes": route_lines(),
        "Metrics, as Prometheus gets them": metric_lines(),
    }
    return "\n".join(f"# {title}\n\n" + "\n".join(lines) + "\n" for title, lines in sections.items())


def test_the_public_surface_is_that_of_the_snapshot():
    assert surface() == SNAPSHOT.read_text(), "if that is meant: python -m tests.test_public_surface"


def test_options_are_keyword_only():
    functions = []
    for _, thing in exported():
        inside = [thing] if inspect.isfunction(thing) else members(thing).values()
        functions += [(each.__name__, each) for each in inside if is_our_function(each)]
        functions += [(thing.__name__, made)] if (made := constructor(thing)) else []
    positional = {
        f"{name}.{each.name}"
        for name, function in functions
        for each in inspect.signature(function).parameters.values()
        if each.default is not each.empty and each.kind is not each.KEYWORD_ONLY
    }
    assert positional == POSITIONAL


@pytest.mark.parametrize(("path", "command"), list(commands()), ids=list(dict(commands())))
def test_each_commands_help_has_an_example_of_that_command(path, command):
    examples = command.get_help(click.Context(command, info_name=path)).partition("Example")[2]
    assert f"{path} " in examples


if __name__ == "__main__":
    SNAPSHOT.write_text(surface())

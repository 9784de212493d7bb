"""The options that commands share. Put one of these decorators right under `@click.command()`."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from streamproc.broker.settings import Connection, open_broker
from streamproc.model.errors import DefinitionError
from streamproc.ops.target import Target, deployed_plan, stored_layout
from streamproc.topology.checks import check_name

if TYPE_CHECKING:
    from streamproc.topology.layout import Layout
    from streamproc.topology.plan import Plan

Command = Callable[..., None]

# These commands read more slowly than a worker, so a worker's prefetch would only take up memory.
_SMALL_PREFETCH = {"queued.min.messages": 2_000}

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
node_option = click.option("--node", metavar="NAME", help="Only this node.")
_file_argument = click.argument("file", required=False)
_topology_option = click.option(
    "--topology", metavar="NAME", help="A topology that has run, in place of FILE. It needs no code."
)


@dataclass(frozen=True)
class Settings:
    """What goes with any command."""

    connection: Connection
    params: Mapping[str, str]

    def plan(self, file: str) -> "Plan":
        from streamproc.cli.loading import load_plan

        return load_plan(file, self.params)


def with_settings(command: Command) -> Command:
    """Adds --param and the connection's options, and passes a `Settings` first."""

    @wraps(command)
    def wrapper(
        *,
        param: tuple[str, ...],
        brokers: str | None,
        redis: str | None,
        data_dir: str | None,
        kafka_config: str | None,
        **rest: Any,
    ) -> None:
        connection = Connection.resolve(brokers, redis, data_dir, kafka_config)
        command(Settings(connection, dict(map(_pair, param))), **rest)

    options = [
        click.Option(["--param"], multiple=True, metavar="K=V", help="For build(params) and ctx.params."),
        click.Option(["--brokers"], metavar="HOSTS", help="Kafka. Without it, the embedded log is used."),
        click.Option(["--redis"], metavar="URL", help="Shares breakers, rate limits and error counts."),
        click.Option(["--data-dir"], metavar="DIR", help="Local state and the embedded log."),
        click.Option(["--kafka-config"], metavar="FILE", help="librdkafka settings, as name=value lines."),
    ]
    # Click lists these last to first, and the command's own options belong on top.
    vars(wrapper)["__click_params__"] = [*reversed(options), *vars(wrapper).get("__click_params__", ())]
    return wrapper


def with_target(command: Command) -> Command:
    """Adds FILE, --topology and all of `with_settings`, and passes an open `Target` first.

    Declare further arguments with `required=False`: after --topology, the word that click took for FILE
    goes to the first of them.
    """

    @wraps(command)
    def wrapper(settings: Settings, /, file: str | None, topology: str | None, **rest: Any) -> None:
        params = click.get_current_context().command.params
        arguments = [str(each.name) for each in params if isinstance(each, click.Argument)][1:]
        if topology and arguments and rest[arguments[-1]] is None:
            rest |= dict(zip(arguments, [file, *(rest[name] for name in arguments)], strict=False))
            file = None
        with open_target(settings, file, topology) as target:
            command(target, **rest)

    return with_file_or_topology(wrapper)


def with_file_or_topology(command: Command) -> Command:
    return with_settings(_file_argument(_topology_option(command)))


@contextmanager
def open_target(settings: Settings, file: str | None, topology: str | None) -> Iterator[Target]:
    if (file is None) == (topology is None):
        raise click.UsageError("give either FILE or --topology NAME")
    plan = None if file is None else settings.plan(file)
    if topology is not None:
        check_name(topology, "topology")
        if not settings.connection.brokers and not settings.connection.data_dir.exists():
            raise DefinitionError(
                f"no brokers are named, and there is no embedded log in {settings.connection.data_dir}; "
                "pass --brokers or --data-dir"
            )
    config = {**_SMALL_PREFETCH, **settings.connection.kafka_config}
    with closing(open_broker(replace(settings.connection, kafka_config=config))) as broker:
        plan = plan and deployed_plan(broker, plan)
        layout = plan.layout if plan else stored_layout(broker, str(topology))
        yield Target(settings.connection, broker, layout, plan)


def layout_of(settings: Settings, file: str | None, topology: str | None) -> "Layout":
    """With a file, this needs no broker."""
    if file is not None and topology is None:
        return settings.plan(file).layout
    with open_target(settings, file, topology) as target:
        return target.layout


def warn_if_never_run(target: Target) -> None:
    """With --brokers forgotten, an empty log would pass for a topology with nothing wrong."""
    if not target.exists(target.layout.control_topic):
        where = f'"{target.layout.name}" has never run at {target.broker.location}'
        click.echo(f"warning: topology {where}; check --brokers or --data-dir", err=True)


def require_topic(topic: str | None) -> str:
    if topic is None:
        raise click.UsageError("name the TOPIC")
    if not re.fullmatch(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}", topic):
        raise DefinitionError(
            f"topic name {topic!r} is not allowed: use 1 to 249 letters, digits, ., - and _"
        )
    return topic


def _pair(param: str) -> tuple[str, str]:
    name, equals, value = param.partition("=")
    if not name or not equals:
        raise click.BadParameter("write it as NAME=VALUE", param_hint="--param")
    return name, value

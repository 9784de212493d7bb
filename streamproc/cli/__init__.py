"""The `streamproc` command."""

from importlib import import_module
from typing import Any, Final

import click

from streamproc.cli.failures import Failure, failure_of
from streamproc.model.errors import StreamprocError

# Each command's module in this package. A module is imported only when its command is called.
_COMMANDS: Final = {
    "new": "new",
    "run": "running",
    "check": "definition",
    "graph": "definition",
    "topics": "definition",
    "status": "steering",
    "pause": "steering",
    "resume": "steering",
    "produce": "producing",
    "tail": "tailing",
    "dlq": "dlq",
    "console": "console",
    "breaker": "breaker",
    "trace": "trace",
    "plan": "plan",
    "node": "node",
    "state": "state",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{_COMMANDS[cmd_name]}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StreamprocError as error:
            raise Failure(*failure_of(error)) from None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="streamproc", message="%(package)s %(version)s")
def main() -> None:
    """A stream processor on Apache Kafka for work that fails.

    FILE is a Python file or module that holds a topology, or a build(params) that returns one.
    FILE:NAME picks one of several.

    Exit status: 0 when done or stopped cleanly, 1 on a failure, 2 for a bad definition or bad usage.

    \b
    Example:
      streamproc run orders.py --brokers localhost:9092
    """

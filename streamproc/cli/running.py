"""`streamproc run`."""

import logging
import math
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from streamproc.broker.settings import Connection, open_broker
from streamproc.cli.common import Settings, json_option, with_settings
from streamproc.cli.output import print_json, print_table, say
from streamproc.cli.worker import leave, work
from streamproc.metadata.counts import read_counts
from streamproc.model.records import Outcome
from streamproc.ops.target import deployed_plan
from streamproc.runtime.core.settings import RunSettings
from streamproc.telemetry.logs import LogSettings, writing_logs
from streamproc.topology.plan import Plan


def _from(variable: str) -> dict[str, Any]:
    return {"envvar": f"STREAMPROC_{variable}", "show_envvar": True, "show_default": True}


@click.command()
@with_settings
@click.argument("file")
@click.option("--node", "nodes", multiple=True, metavar="NAME", help="Run only these nodes in this worker.")
@click.option("--until-done", is_flag=True, help="End once the input is used up, and print the accounting.")
@click.option("--flush", is_flag=True, help="With --until-done, close the windows that are still open.")
@click.option("--processes", type=click.IntRange(1, 256), default=1, help="How many workers to start.")
@click.option("--http", metavar="[HOST:]PORT", help="Serve health and metrics. :PORT is every interface.")
@click.option(
    "--grace",
    type=click.FloatRange(min=0),
    default=RunSettings.grace,
    show_default=True,
    metavar="SECONDS",
    help="How long a clean stop may take.",
)
@click.option("--instance-id", metavar="ID", help="A worker id that stays the same across restarts.")
@click.option("--accept-data-loss", is_flag=True, help="Go on although input or a checkpoint has gone.")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", **_from("LOG_FORMAT"))
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    **_from("LOG_LEVEL"),
)
@click.option(
    "--log-dir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Also write the topology's, the engine's and the system's log there.",
    **_from("LOG_DIR"),
)
@json_option
def run(settings: Settings, file: str, processes: int, as_json: bool, **options: Any) -> None:
    """Run a topology until SIGTERM or Ctrl-C. More workers share its partitions.

    \b
    Example:
      streamproc run orders.py --until-done --param region=eu
    """
    logs = LogSettings(
        format=options.pop("log_format"), level=options.pop("log_level"), directory=options.pop("log_dir")
    )
    run_settings = RunSettings(**options)
    if not math.isfinite(run_settings.grace):
        raise click.BadParameter("it has to be a number of seconds", param_hint="--grace")
    if run_settings.flush and not run_settings.until_done:
        raise click.UsageError("--flush goes with --until-done")
    plan = settings.plan(file)
    for name in run_settings.nodes:
        plan.layout.node(name)
    if processes == 1:
        result = work(plan, settings.connection, run_settings, logs)
    else:
        from streamproc.cli.processes import supervise

        result = supervise(processes, file, settings, run_settings, logs)
    if result.accountable:
        _print_accounting(settings.connection, plan, as_json)
        if not as_json and logs.format == "text":
            say("These are the totals of all runs.", err=True)
    if result.message and logs.format == "json":
        with writing_logs(replace(logs, directory=None)):
            logging.getLogger("streamproc.engine").error("%s", result.message)
    elif result.message:
        say(result.message, err=True)
    leave(result)


def _print_accounting(connection: Connection, plan: Plan, as_json: bool) -> None:
    with closing(open_broker(connection)) as broker:
        nodes = read_counts(broker, deployed_plan(broker, plan).layout)
    header = ["node", "read", *(outcome.value for outcome in Outcome)]
    rows = [
        [name, sum(counts.values()), *(counts[each] for each in Outcome)] for name, counts in nodes.items()
    ]
    if as_json:
        print_json(dict(zip(header, row, strict=True)) for row in rows)
    else:
        print_table(header, rows)

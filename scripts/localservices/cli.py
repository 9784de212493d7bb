"""The `scripts/services` command."""

import argparse
import os
import shutil
from pathlib import Path

from localservices.errors import ServiceError
from localservices.kafka import KafkaCluster
from localservices.locks import locked
from localservices.postgres import PostgresServer
from localservices.redis import RedisServer
from localservices.system import say
from localservices.tools import TOOLS, names_a_server, tool_command

_DEFAULT_DIRECTORY = Path(__file__).resolve().parents[2] / ".services"


def main() -> int:
    options = _parser().parse_args()
    directory = Path(os.environ.get("STREAMPROC_SERVICES_DIR") or _DEFAULT_DIRECTORY)
    try:
        if options.command == "up":
            _up(directory)
        elif options.command == "down":
            _down(directory)
        else:
            _tool(directory, options.name, options.arguments)
    except (ServiceError, OSError) as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="scripts/services",
        description='Apache Kafka, Redis and PostgreSQL on loopback. Use as: eval "$(scripts/services up)"',
        epilog="Data and logs are in .services/, or in $STREAMPROC_SERVICES_DIR.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("up", help="start what is not running and print the variables to export")
    commands.add_parser("down", help="stop what `up` started and delete its data")
    tool = commands.add_parser("tool", help="run an Apache tool on $STREAMPROC_BROKERS, or else this Kafka")
    tool.add_argument("name", help=", ".join(TOOLS))
    tool.add_argument("arguments", nargs=argparse.REMAINDER)
    return parser


def _servers(directory: Path) -> tuple[KafkaCluster, RedisServer, PostgresServer]:
    return (
        KafkaCluster(directory / "kafka", long_lived=True, detach=True),
        RedisServer(directory / "redis", detach=True),
        PostgresServer(directory / "postgres", detach=True),
    )


def _up(directory: Path) -> None:
    with locked(directory):
        kafka, redis, postgres = _servers(directory)
        redis.start()
        postgres.start()
        kafka.start()
    print(f"export STREAMPROC_BROKERS={kafka.brokers}")
    print(f"export STREAMPROC_REDIS_URL={redis.url}")
    print(f"export STREAMPROC_POSTGRES_DSN={postgres.dsn}")


def _down(directory: Path) -> None:
    if not _was_used(directory):
        return
    with locked(directory):
        for server in _servers(directory):
            # The data goes too, so a clean shutdown would only be slower.
            server.kill()
            if isinstance(server, PostgresServer):
                server.remove_data()
            shutil.rmtree(server.directory)


def _tool(directory: Path, name: str, arguments: list[str]) -> None:
    brokers = None
    if not names_a_server(arguments) and "--help" not in arguments:
        brokers = os.environ.get("STREAMPROC_BROKERS") or _running_brokers(directory)
    command = tool_command(name, arguments, brokers)
    os.execv(command[0], command)


def _running_brokers(directory: Path) -> str:
    if _was_used(directory):
        with locked(directory):
            kafka, *_ = _servers(directory)
        if kafka.nodes[0].pid is not None:
            return kafka.brokers
    raise ServiceError("Kafka is not running; run `scripts/services up`, or pass --bootstrap-server")


def _was_used(directory: Path) -> bool:
    """Whether `up` ran here. Folders named kafka and redis anywhere else are not ours to delete."""
    return any(directory.glob("kafka/node-*/ports.json")) or (directory / "redis" / "ports.json").exists()

"""Apache Kafka's own command-line tools, by the names of their scripts."""

import subprocess
from collections.abc import Sequence

from localservices.errors import ServiceError
from localservices.java import java_command

TOOLS = {
    "kafka-acls": "org.apache.kafka.tools.AclCommand",
    "kafka-broker-api-versions": "org.apache.kafka.tools.BrokerApiVersionsCommand",
    "kafka-configs": "kafka.admin.ConfigCommand",
    "kafka-console-consumer": "org.apache.kafka.tools.consumer.ConsoleConsumer",
    "kafka-console-producer": "org.apache.kafka.tools.ConsoleProducer",
    "kafka-consumer-groups": "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
    "kafka-delete-records": "org.apache.kafka.tools.DeleteRecordsCommand",
    "kafka-features": "org.apache.kafka.tools.FeatureCommand",
    "kafka-get-offsets": "org.apache.kafka.tools.GetOffsetShell",
    "kafka-groups": "org.apache.kafka.tools.GroupsCommand",
    "kafka-leader-election": "org.apache.kafka.tools.LeaderElectionCommand",
    "kafka-log-dirs": "org.apache.kafka.tools.LogDirsCommand",
    "kafka-metadata-quorum": "org.apache.kafka.tools.MetadataQuorumCommand",
    "kafka-reassign-partitions": "org.apache.kafka.tools.reassign.ReassignPartitionsCommand",
    "kafka-topics": "org.apache.kafka.tools.TopicCommand",
    "kafka-transactions": "org.apache.kafka.tools.TransactionsCommand",
}


def names_a_server(arguments: Sequence[str]) -> bool:
    return any(
        argument.startswith(("--bootstrap-server", "--bootstrap-controller")) for argument in arguments
    )


def tool_command(name: str, arguments: Sequence[str], brokers: str | None) -> list[str]:
    """The tool's command line, aimed at `brokers` unless the arguments name a server."""
    main_class = TOOLS.get(name.removesuffix(".sh"))
    if main_class is None:
        raise ServiceError(f'there is no tool "{name}"; choose from {", ".join(TOOLS)}')
    # First, because some tools take a subcommand after their options.
    server = ["--bootstrap-server", brokers] if brokers and not names_a_server(arguments) else []
    return java_command(main_class, *server, *arguments)


def run_tool(brokers: str, name: str, *arguments: str, stdin: str = "", timeout: float = 120) -> str:
    """Return the tool's stdout. Some tools print an error there and still exit with 0."""
    command = tool_command(name, arguments, brokers)
    result = subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=timeout, check=False
    )
    if result.returncode != 0:
        raise ServiceError(f"{name} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout

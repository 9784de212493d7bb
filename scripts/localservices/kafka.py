"""An Apache Kafka cluster of KRaft nodes on loopback."""

import base64
import hashlib
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from localservices.errors import ServiceError
from localservices.java import java_command
from localservices.kafka_settings import JVM_OPTIONS, QUICK_COMPILER, quick_settings
from localservices.ports import HOST
from localservices.probes import kafka_answers
from localservices.server import Server
from localservices.tools import run_tool

_PLAIN = "PLAINTEXT"
_CONTROLLER = "CONTROLLER"


class KafkaNode(Server):
    """A broker, and as a rule a controller too. A cluster serves only while most of its controllers run."""

    def __init__(self, cluster: "KafkaCluster", node_id: int, *, detach: bool) -> None:
        directory = cluster.directory / f"node-{node_id}"
        super().__init__(f"Kafka node {node_id}", directory, cluster.listeners, detach=detach)
        self.node_id = node_id
        self._cluster = cluster

    def address(self, listener: str = _PLAIN) -> str:
        return f"{HOST}:{self.ports[listener]}"

    def answers(self) -> bool:
        return kafka_answers(HOST, self.ports[_PLAIN])

    def _prepare(self) -> list[str]:
        config = self.directory / "server.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in self._settings().items()))
        if not (self.directory / "data" / "meta.properties").exists():
            self._format(config)
        options = JVM_OPTIONS if self._cluster.long_lived else (*JVM_OPTIONS, QUICK_COMPILER)
        return java_command("kafka.Kafka", str(config), options=options)

    def _settings(self) -> dict[str, object]:
        voters, listeners = self._cluster.controllers, self._cluster.listeners
        served = [name for name in listeners if name != _CONTROLLER or self in voters]
        return {
            "node.id": self.node_id,
            "process.roles": "broker,controller" if self in voters else "broker",
            "log.dirs": self.directory / "data",
            "controller.quorum.voters": ",".join(f"{n.node_id}@{n.address(_CONTROLLER)}" for n in voters),
            "controller.listener.names": _CONTROLLER,
            "inter.broker.listener.name": _PLAIN,
            "listeners": ",".join(f"{name}://{self.address(name)}" for name in served),
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in listeners.items()),
            **quick_settings(len(voters)),
            **self._cluster.properties,
        }

    def _format(self, config: Path) -> None:
        arguments = ["format", f"--cluster-id={self._cluster.cluster_id}", f"--config={config}"]
        command = java_command("kafka.tools.StorageTool", *arguments, *self._cluster.format_args)
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise ServiceError(f"{self.name}: could not format storage:\n{result.stdout}{result.stderr}")


class KafkaCluster:
    """Keeps its ports and data in `directory` across restarts. As a context, runs until the exit.

    `properties` override the broker's settings, and are read at each start. `listeners` maps more
    listener names to security protocols, as in `{"SECURE": "SASL_SSL"}`; a plaintext listener is always
    there. `format_args` go to `kafka-storage format`, for `--add-scram`.

    With `controllers`, only that many nodes vote, and topics get no more replicas than that by default.
    `long_lived` turns on Java's optimising compiler, which costs more than it saves within one test.

    The life cycle methods act on every node; each of `nodes` has the same ones.
    """

    def __init__(
        self,
        directory: Path,
        *,
        nodes: int = 1,
        controllers: int | None = None,
        properties: Mapping[str, object] | None = None,
        listeners: Mapping[str, str] | None = None,
        format_args: Sequence[str] = (),
        long_lived: bool = False,
        detach: bool = False,
    ) -> None:
        self.directory = directory.resolve()
        self.long_lived = long_lived
        self.properties = dict(properties or {})
        self.listeners = {_PLAIN: "PLAINTEXT", _CONTROLLER: "PLAINTEXT", **(listeners or {})}
        self.format_args = list(format_args)
        self.nodes = [KafkaNode(self, node_id, detach=detach) for node_id in range(1, nodes + 1)]
        self.controllers = self.nodes[:controllers]

    @property
    def cluster_id(self) -> str:
        # Derived, so that every object on this directory agrees without one more file.
        seed = f"{self.directory} {self.nodes[0].address(_CONTROLLER)}"
        return base64.urlsafe_b64encode(hashlib.sha256(seed.encode()).digest()[:16]).decode().rstrip("=")

    @property
    def brokers(self) -> str:
        """The bootstrap servers of the plaintext listener."""
        return self.bootstrap(_PLAIN)

    def bootstrap(self, listener: str) -> str:
        return ",".join(node.address(listener) for node in self.nodes)

    def tool(self, name: str, *arguments: str, stdin: str = "") -> str:
        """Run one of Apache's tools against this cluster and return its stdout."""
        return run_tool(self.brokers, name, *arguments, stdin=stdin)

    def start(self) -> None:
        # No node answers until most of them run, so launch all before waiting for any.
        for node in self.nodes:
            node.launch()
        for node in self.nodes:
            node.wait_until_ready()

    def stop(self) -> None:
        """Shut down cleanly while a quorum is left to agree to it, and kill the remaining nodes."""
        self.thaw()
        for node in reversed(self.nodes):
            running = sum(other.pid is not None for other in self.controllers)
            if running > len(self.controllers) // 2:
                node.stop()
            else:
                node.kill()

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def restart(self) -> None:
        self.stop()
        self.start()

    def freeze(self) -> None:
        for node in self.nodes:
            node.freeze()

    def thaw(self) -> None:
        for node in self.nodes:
            node.thaw()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

"""A Redis server on loopback."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from localservices.ports import HOST
from localservices.probes import redis_answers
from localservices.server import Server
from localservices.system import require


class RedisServer(Server):
    """Forgets its data when it stops, unless `args` say otherwise. As a context, runs until the exit.

    `args` are more options for redis-server, such as `["--requirepass", "secret"]`. For TLS, pass
    `--tls-port` with a `free_port()`: the plaintext port has to stay open for the readiness probe.
    """

    def __init__(self, directory: Path, *, args: Sequence[str] = (), detach: bool = False) -> None:
        super().__init__("Redis", directory, ["plain"], detach=detach)
        self.args = list(args)
        self.port = self.ports["plain"]
        self.url = f"redis://{HOST}:{self.port}/0"

    def answers(self) -> bool:
        return redis_answers(HOST, self.port)

    def _prepare(self) -> list[str]:
        return [require("redis-server"), "--bind", HOST, "--port", str(self.port), "--save", "", *self.args]

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()


class RedisSentinel(RedisServer):
    """`config` has the lines of its sentinel.conf, such as `sentinel monitor main 127.0.0.1 6379 1`."""

    def __init__(self, directory: Path, config: Sequence[str], *, args: Sequence[str] = ()) -> None:
        super().__init__(directory, args=args)
        self._config = self.directory / "sentinel.conf"  # It keeps what it learns there.
        self._config.write_text("".join(f"{line}\n" for line in config))

    def _prepare(self) -> list[str]:
        program, *options = super()._prepare()
        return [program, str(self._config), "--sentinel", *options]

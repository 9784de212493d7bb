"""Apache Kafka's jars, resolved by Maven, and the command that runs a class from them."""

import functools
import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from localservices.errors import ServiceError
from localservices.locks import locked
from localservices.system import require, say

KAFKA_VERSION = "4.2.2"  # Later releases can lose a transaction's marker: see docs/kafka.md.

# For programs that end within seconds, where the optimising compiler only costs.
SHORT_LIVED = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")

_POM = Path(__file__).with_name("pom.xml")
_LOG_CONFIG = Path(__file__).with_name("log4j2.properties")
_OLDEST_JAVA = 17


def java_command(main_class: str, *arguments: str, options: Sequence[str] = SHORT_LIVED) -> list[str]:
    """The first call for a version of Kafka downloads it. $KAFKA_VERSION replaces the usual one."""
    jars = _jars(os.environ.get("KAFKA_VERSION") or KAFKA_VERSION)
    return [
        _java(),
        *options,
        f"-Dlog4j2.configurationFile={_LOG_CONFIG}",
        "-cp",
        str(jars / "*"),
        main_class,
        *arguments,
    ]


@functools.cache
def _java() -> str:
    java = require("java")
    banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r'version "(\d+)', banner)
    if version is None or int(version[1]) < _OLDEST_JAVA:
        raise ServiceError(
            f"Kafka needs Java {_OLDEST_JAVA} or newer first on PATH, but {java} says:\n{banner.strip()}"
        )
    return java


def _jars(version: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "streamproc"
    jars = cache / f"kafka-{version}-{hashlib.sha256(_POM.read_bytes()).hexdigest()[:12]}"
    with locked(cache):
        if not jars.exists():
            # Renamed when complete, so that an interrupted download is never taken for a whole one.
            partial = jars.with_name(f"partial-{jars.name}")
            shutil.rmtree(partial, ignore_errors=True)
            _resolve(version, partial)
            partial.rename(jars)
    return jars


def _resolve(version: str, target: Path) -> None:
    maven = require("mvn")
    say(f"fetching Apache Kafka {version} with Maven")
    command = [maven, "-B", "-q", "-f", str(_POM), "dependency:copy-dependencies"]
    command += [f"-Dkafka.version={version}", "-DincludeScope=runtime", f"-DoutputDirectory={target}"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise ServiceError(f"Maven could not fetch Kafka:\n{result.stdout}{result.stderr}")

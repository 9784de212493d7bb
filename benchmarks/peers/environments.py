"""Installs each peer once, at pinned versions, into the user's cache folder."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.harness import PROGRAMS
from localservices.locks import locked
from localservices.system import require

HERE = Path(__file__).parent
FLINK = HERE / "flink"


def python_peer(name: str) -> list[str]:
    """The command that runs `programs/<name>_jobs.py` among the packages of `pins/<name>.txt`."""
    pins = HERE / "pins" / f"{name}.txt"

    def install(folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pip = [str(folder / "bin" / "pip"), "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", "--no-deps", "-r", pins], check=True)

    folder = _installed(name, [pins], install)
    program = [str(folder / "bin" / "python"), str(HERE / "programs" / f"{name}_jobs.py")]
    return ["env", f"PYTHONPATH={PROGRAMS}", *program]  # For W4's steps.


def kafka_streams() -> list[str]:
    pom, source = HERE / "kafka_streams" / "pom.xml", HERE / "kafka_streams" / "Jobs.java"
    folder = _installed("kafka-streams", [pom, source], lambda folder: _compile(pom, [source], folder))
    return [require("java"), "-Xmx1g", "-XX:+UseParallelGC", "-cp", f"{folder}:{folder / '*'}", "Jobs"]


def flink() -> list[str]:
    """The command that runs `flink/Statements.java`."""
    pom, sources = FLINK / "pom.xml", sorted(FLINK.glob("*.java"))

    def install(folder: Path) -> None:
        _compile(pom, sources, folder)
        services = folder / "META-INF" / "services"
        services.mkdir(parents=True)
        (services / "org.apache.flink.metrics.reporter.MetricReporterFactory").write_text("Progress\n")

    folder = _installed("flink", [pom, *sources], install)
    heap = ["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"]
    compilers = "-XX:-UseDynamicNumberOfCompilerThreads"  # They have to stay, for their CPU to be read.
    return [require("java"), *heap, compilers, "-cp", f"{folder}:{folder / '*'}", "Statements"]


def _compile(pom: Path, sources: Sequence[Path], folder: Path) -> None:
    maven = [require("mvn"), "-B", "-q", "-f", str(pom), "dependency:copy-dependencies"]
    subprocess.run([*maven, f"-DoutputDirectory={folder}"], check=True)
    subprocess.run(["javac", "-cp", folder / "*", "-d", folder, *sources], check=True)


def _installed(name: str, inputs: Sequence[Path], install: Callable[[Path], None]) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamproc" / "peers"
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs) + sys.version.encode())
    folder = cache / f"{name}-{digest.hexdigest()[:12]}"
    with locked(cache):
        if not (folder / "complete").exists():
            print(f"installing {name} into {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            (folder / "complete").touch()
    return folder

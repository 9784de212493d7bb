"""Runs benchmarks by name, or all of them. Exits with 1 if one fails or misses a target."""

import argparse
import compileall
import os
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Bench

HERE = Path(__file__).parent


def main() -> int:
    modules = _modules()
    known = sorted(modules)
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(known))
    parser.add_argument("--rounds", type=int, default=Bench.rounds)
    parser.add_argument("--scale", type=float, default=1.0, help="of the input; targets hold only at 1")
    parser.add_argument("--only", default="", help="for Nexmark: these queries, such as q5,q17")
    parser.add_argument("--alone", action="store_true", help="for Nexmark: without Flink")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    # As after an ordinary install, so that no timed process has to compile.
    compileall.compile_dir(HERE.parent / "streamproc", quiet=1)
    met = True
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamproc-bench-")))
        only = arguments.only.replace(",", " ").split()
        bench = Bench(
            *_services(stack, folder), folder, arguments.scale, arguments.rounds, only, arguments.alone
        )
        stack.callback(lambda: bench.delete(*bench.shared_topics))
        for name in arguments.names or known:
            began = time.monotonic()
            try:
                for target in import_module(f"benchmarks.{modules[name]}").measure(bench):
                    print(f"=> {target}", flush=True)
                    met &= target.met
            except Exception:  # The others' figures are worth having, as a whole run is long.
                print(f"=> {name} FAILED\n{traceback.format_exc()}", flush=True)
                met = False
            finally:
                bench.delete(*bench.topics)
            print(f"{name} took {time.monotonic() - began:.0f} s", flush=True)
    return 0 if met else 1


def _modules() -> dict[str, str]:
    """Each benchmark's name, and its module in this package."""
    files = (path.stem for path in HERE.glob("[!_]*.py") if "\ndef measure(" in path.read_text())
    packages = (path.parent.name for path in HERE.glob("*/benchmark.py"))
    return {name: name for name in files} | {name: f"{name}.benchmark" for name in packages}


def _services(stack: ExitStack, folder: Path) -> tuple[str, str]:
    """Those of the environment, which the timed processes then do not see, else new ones."""
    sys.path.insert(0, str(HERE.parent / "scripts"))
    from localservices import KafkaCluster, RedisServer

    brokers, redis_url = os.environ.pop("STREAMPROC_BROKERS", ""), os.environ.pop("STREAMPROC_REDIS_URL", "")
    return (
        brokers or stack.enter_context(KafkaCluster(folder / "kafka", long_lived=True)).brokers,
        redis_url or stack.enter_context(RedisServer(folder / "redis")).url,
    )


if __name__ == "__main__":
    sys.exit(main())

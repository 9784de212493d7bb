"""The last release, taken from git's history. It runs with the packages that are installed now."""

import compileall
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import Bench

COMMIT = "112796d"
CHECKOUT = Path(__file__).parents[1]


def release_folder(bench: Bench) -> Path:
    folder = bench.folder / "release"
    if not folder.exists():
        archive = subprocess.run(
            ["git", "-C", CHECKOUT, "archive", COMMIT], stdout=subprocess.PIPE, check=False
        )
        if archive.returncode:
            raise SystemExit(f"git could not give the release, {COMMIT}; this needs a clone with its history")
        folder.mkdir()
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        compileall.compile_dir(folder / "streamproc", quiet=1)
        # Were it the installed package, every ratio would be a plausible 1.
        asking = with_code_of(folder, [sys.executable, "-c", "import streamproc; print(streamproc.__file__)"])
        if not Path(found := subprocess.check_output(asking, text=True).strip()).is_relative_to(folder):
            raise SystemExit(f"Python imports {found}, and not the release in {folder}")
    return folder


def with_code_of(folder: Path, command: Sequence[str]) -> list[str]:
    """The Python command, made to import streamproc from that folder whatever folder it runs in."""
    return ["env", f"PYTHONPATH={folder}", "PYTHONSAFEPATH=1", *command]

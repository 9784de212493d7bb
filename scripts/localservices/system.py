"""Find the programs that the services need, and install them where that is allowed."""

import glob
import os
import shutil
import subprocess
import sys

from localservices.errors import ServiceError

# Program: (Debian package, Homebrew formula).
_PACKAGES = {
    "chromium": ("chromium", "chromium"),
    "initdb": ("postgresql", "postgresql"),
    "java": ("default-jre-headless", "openjdk"),
    "mvn": ("maven", "maven"),
    "redis-server": ("redis-server", "redis"),
}


def say(message: str) -> None:
    """Report progress on stderr, because stdout is for `eval`."""
    print(f"services: {message}", file=sys.stderr, flush=True)


def require(program: str) -> str:
    """Return the program's path, after installing it with apt-get if it is missing."""
    package, formula = _PACKAGES[program]
    if _find(program) is None and (apt_get := _apt_get()):
        say(f"installing {package}")
        for arguments in (["update"], ["install", "-y", "--no-install-recommends", package]):
            subprocess.run(
                [*apt_get, "-qq", *arguments], stdin=subprocess.DEVNULL, stdout=sys.stderr, check=False
            )
    path = _find(program)
    if path is None:
        raise ServiceError(
            f"{program} is not on PATH; install it with `sudo apt-get install {package}` "
            f"or `brew install {formula}`"
        )
    return path


def _find(program: str) -> str | None:
    """Debian keeps PostgreSQL's server programs off the PATH."""
    return shutil.which(program) or max(glob.glob(f"/usr/lib/postgresql/*/bin/{program}"), default=None)


def _apt_get() -> list[str] | None:
    """The command that runs apt-get without asking for a password, if there is one."""
    if shutil.which("apt-get") is None:
        return None
    command = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
    if os.geteuid() == 0:
        return command
    if shutil.which("sudo") is None:
        return None
    trial = subprocess.run(["sudo", "-n", "true"], capture_output=True, check=False)
    return ["sudo", "-n", *command] if trial.returncode == 0 else None

"""How an error reaches the person at the terminal."""

import traceback
from pathlib import Path
from typing import IO, Any, Final

import click

from streamproc.metadata.dead_letters import PACKAGE
from streamproc.model.errors import DefinitionError, NodeFailed, StreamprocError, without_secrets
from streamproc.ops.text import inert

_NOT_THE_USERS: Final = (PACKAGE, "<frozen ", str(Path(traceback.__file__).with_name("importlib")))


class CodeFailed(DefinitionError):
    """The user's file raised while it was loaded. `__cause__` holds what."""


class Failure(click.ClickException):
    def __init__(self, exit_code: int, message: str) -> None:
        super().__init__(message)
        self.exit_code = exit_code

    def show(self, file: IO[Any] | None = None) -> None:
        click.echo(inert(self.message, keep="\n\t"), file, err=True)


def failure_of(error: StreamprocError) -> tuple[int, str]:
    """The exit status, and the text to print."""
    problems = error.problems if isinstance(error, DefinitionError) else [str(error)]
    message = "\n".join(f"error: {problem}" for problem in problems)
    return 2 if isinstance(error, DefinitionError) else 1, without_secrets(_users_trace(error)) + message


def _users_trace(error: BaseException) -> str:
    """The stack trace of the user's code, if that is what raised."""
    cause = error.__cause__
    while isinstance(cause, StreamprocError):
        cause = cause.__cause__
    if cause is None or not isinstance(error, NodeFailed | CodeFailed):
        return ""
    if isinstance(cause, SyntaxError):
        return "".join(traceback.format_exception_only(cause)[:-1])
    frames = users_frames(cause)
    return "Traceback (most recent call last):\n" + "".join(traceback.format_list(frames)) if frames else ""


def users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]

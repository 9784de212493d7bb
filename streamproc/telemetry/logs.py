"""A worker's logs: readable or JSON, with repeats summarised.

There are three: each topology's own, the engine's, and the system's, for memory and disk.
"""

import logging
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Final, Literal, NamedTuple

import orjson

from streamproc.model.errors import DefinitionError, without_secrets

SYSTEM: Final = "streamproc.system"
_TOPOLOGY: Final = "streamproc.topology."
_KAFKA: Final = "streamproc.kafka"
_PLACE: Final = ("topology", "node", "partition", "offset")
_PACKAGE: Final = str(Path(__file__).parents[1])

REPEATS_SHOWN: Final = 10
SUMMARY_SECONDS: Final = 10.0
FILE_BYTES: Final = 16 << 20
FILES_KEPT: Final = 4


@dataclass(frozen=True, kw_only=True)
class LogSettings:
    format: Literal["text", "json"] = "text"
    level: Literal["debug", "info", "warning", "error"] = "info"
    directory: Path | None = None  # Each log also goes to a file of its own there.


@contextmanager
def writing_logs(settings: LogSettings, *, process: int = 0) -> Iterator[None]:
    """Write all of the process's logs to standard error, unless the user's code has set up a handler."""
    root = logging.getLogger()
    targets: list[logging.Handler] = [] if root.handlers else [_StandardError()]
    if settings.directory:
        targets.append(_Files(settings.directory, process))
    for target in targets:
        target.setFormatter(JsonFormatter() if settings.format == "json" else TextFormatter())
    logging.getLogger("streamproc").setLevel(settings.level.upper())
    summariser = Summariser(targets)
    summariser.setLevel(settings.level.upper())
    root.addHandler(summariser)
    try:
        yield
    finally:
        root.removeHandler(summariser)
        summariser.close()


class Line(NamedTuple):
    arguments: tuple[object, ...]
    extra: Mapping[str, object] | None


def warn_lazily(logger: logging.Logger, node: str, template: str, line: Callable[[], Line]) -> None:
    """For a warning that every item may cause. If it would only be counted, it is not built.

    Any thread may call `line`, until the end of the period.
    """
    if not logger.isEnabledFor(logging.WARNING):
        return
    if summariser := _only_reader(logger):
        summariser.count((template, node), partial(_warning, logger, template, line, time.time()))
    else:
        arguments, extra = line()
        logger.warning(template, *arguments, extra=extra)


def _only_reader(logger: logging.Logger) -> "Summariser | None":
    """A user's handler, filter or logger class gets every record."""
    if type(logger) is not logging.Logger or logger.filters:
        return None
    while logger.parent and logger.propagate and not logger.handlers:
        logger = logger.parent
    if logger.parent is None and len(handlers := logger.handlers[:]) == 1:
        only = handlers[0]
        return only if type(only) is Summariser and only.level <= logging.WARNING else None
    return None


def _warning(logger: logging.Logger, template: str, line: Callable[[], Line], at: float) -> logging.LogRecord:
    arguments, extra = line()
    record = logger.makeRecord(
        logger.name, logging.WARNING, __file__, 0, template, arguments, None, None, extra
    )
    record.created = at
    return record


def log_name(record: logging.LogRecord) -> str:
    """Which of the three logs a record belongs to."""
    if record.name == SYSTEM:
        return "system"
    return "topology" if record.name.startswith(_TOPOLOGY) else "engine"


class TextFormatter(logging.Formatter):
    """One line for each record, whatever its message holds. A traceback follows, indented."""

    def format(self, record: logging.LogRecord) -> str:
        place = " ".join(f"{name}={value}" for name, value in _place(record).items())
        source = record.name if not record.name.startswith("streamproc") else log_name(record)
        lines = [f"{_time(record)} {record.levelname} [{place or source}] {record.getMessage()}"]
        if record.exc_info:
            lines += (f"    {line}" for line in self.formatException(record.exc_info).split("\n"))
        return "\n".join(_printable(without_secrets(line)) for line in lines)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "log": log_name(record),
            "logger": record.name,
            "message": _encodable(without_secrets(record.getMessage())),
            **_place(record),
        }
        if repeats := getattr(record, "repeats", None):
            entry["repeats"] = repeats
        if record.exc_info:
            entry["exception"] = _encodable(without_secrets(self.formatException(record.exc_info)))
        return orjson.dumps(entry, default=str).decode()


class Summariser(logging.Handler):
    """Passes on the first few of a kind in each period, and then says how many more there were.

    A kind is one line of code in one node.
    """

    def __init__(self, targets: Sequence[logging.Handler], period: float = SUMMARY_SECONDS) -> None:
        super().__init__()
        self._targets = targets
        # How many of each kind, and what makes the last. Guarded by the handler's lock.
        self._seen: dict[Hashable, tuple[int, Callable[[], logging.LogRecord]]] = {}
        self._ended = threading.Event()
        threading.Thread(target=self._keep_time, args=(period,), name="streamproc-logs", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        if _may_flood(record):
            template = record.msg if record.args else None  # Or each f-string would be a kind.
            kind = record.pathname, record.lineno, str(template), getattr(record, "node", None)
            self.count(kind, lambda: record)
        else:
            self._pass_on(record)

    def count(self, kind: Hashable, record: Callable[[], logging.LogRecord]) -> None:
        assert self.lock
        with self.lock:
            count = self._seen.get(kind, (0,))[0] + 1
            self._seen[kind] = count, record
            if count <= REPEATS_SHOWN:
                self._pass_on(record())

    def flush(self) -> None:
        self.acquire()
        try:
            seen, self._seen = self._seen, {}
            for count, last in seen.values():
                if count > REPEATS_SHOWN:
                    self._pass_on(_summary(last(), count - REPEATS_SHOWN))
        finally:
            self.release()

    def close(self) -> None:
        self._ended.set()
        self.flush()
        for target in self._targets:
            target.close()
        super().close()

    def _keep_time(self, period: float) -> None:
        while not self._ended.wait(period):
            self.flush()

    def _pass_on(self, record: logging.LogRecord) -> None:
        for target in self._targets:
            target.handle(record)


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")  # Looked up each time: a progress bar replaces it.
        except Exception:
            self.handleError(record)


class _Files(logging.Handler):
    def __init__(self, directory: Path, process: int) -> None:
        super().__init__()
        self._directory = directory
        self._suffix = f".{process}.log" if process else ".log"
        self._files: dict[str, logging.Handler] = {}
        try:
            directory.mkdir(parents=True, exist_ok=True)
            for name in ("engine", "system"):
                self._open(name)
        except OSError as error:
            raise DefinitionError(
                f"cannot write logs in {directory}: {error.strerror}; choose another --log-dir"
            ) from error

    def emit(self, record: logging.LogRecord) -> None:
        name = log_name(record)
        if name == "topology":
            name = f"topology.{record.name.removeprefix(_TOPOLOGY)}"
        with suppress(OSError):
            file = self._files.get(name) or self._open(name)
            file.setFormatter(self.formatter)
            file.handle(record)

    def close(self) -> None:
        for file in self._files.values():
            with suppress(OSError):
                file.close()
        super().close()

    def _open(self, name: str) -> logging.Handler:
        from logging.handlers import RotatingFileHandler

        path = self._directory / f"{name}{self._suffix}"
        file = self._files[name] = RotatingFileHandler(path, "a", FILE_BYTES, FILES_KEPT, "utf-8")
        # On a full disk, standard error still has the record, and needs no traceback beside it.
        file.handleError = lambda record: None  # type: ignore[method-assign]
        return file


def _may_flood(record: logging.LogRecord) -> bool:
    """Debugging and a step's own info are asked for, and librdkafka holds back its own repeats."""
    if record.name == _KAFKA:
        return False
    is_ours = record.pathname.startswith(_PACKAGE)
    return record.levelno >= (logging.INFO if is_ours else logging.WARNING)


def _summary(last: logging.LogRecord, repeats: int) -> logging.LogRecord:
    summary = copy(last)
    summary.msg, summary.exc_info = f"{repeats:,} more like this; the last: {last.msg}", None
    summary.repeats = repeats
    return summary


def _place(record: logging.LogRecord) -> dict[str, object]:
    return {name: getattr(record, name) for name in _PLACE if hasattr(record, name)}


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def _printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()

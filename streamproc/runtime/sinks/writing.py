"""A sink from its opening to its closing. All of this runs on the sink's own thread."""

import errno
import json
from collections.abc import Callable
from typing import Any, Final

from streamproc.connectors.protocols import Sink
from streamproc.connectors.sinks import FileSink
from streamproc.model.errors import CodecUnavailable, NodeFailed, StreamprocError, describe
from streamproc.resilience.classifier import is_transient
from streamproc.runtime.core.context import NodeContext

POSITION_LIMIT: Final = 1000  # Characters of JSON.


class BadValue(Exception):
    """Nothing of the write counts. If `permanent`, one of its values is at fault; if not, it has to wait."""

    def __init__(self, error: BaseException, *, permanent: bool) -> None:
        self.error = error
        self.permanent = permanent


class Writing:
    def __init__(self, node: NodeContext, position: Any) -> None:
        self._node = node
        self._sink: Sink = node.spec
        self._position = position  # After the last write that went well.
        self._is_open = self._needs_closing = self._ended = False

    def lock(self) -> None:
        if isinstance(self._sink, FileSink):
            self._sink.lock()
            self._needs_closing = True

    def open(self) -> Any:
        try:
            if self._node.services.settings.accept_data_loss:
                self._forget_lost_file()
            self._sink.open(self._position)
            self._is_open = self._needs_closing = True
            return self._reached(self._sink.write(()))
        except BaseException:
            self._close()
            raise

    def write(self, store: Callable[[], Any]) -> Any:
        """Returns the new position. Raises `BadValue`, or `NodeFailed` if the sink itself is at fault."""
        if self._ended:
            raise NodeFailed(self._node.name, "its partition has gone to another worker")
        reopening = not self._is_open
        try:
            if reopening:
                self.open()
                reopening = False
            position = store()
        except Exception as error:
            is_file = isinstance(self._sink, FileSink)  # It has to keep its lock.
            if not is_file:
                self._close()  # Opening it again undoes a part that was written.
                if is_transient(error, self._node.plan.resilience.node_retry.transient):
                    self._node.log.warning('node "%s" will try again: %s', self._node.name, describe(error))
                    raise BadValue(CodecUnavailable(describe(error)), permanent=False) from error
            elif isinstance(error, OSError):
                raise NodeFailed(self._node.name, _file_trouble(self._sink, error)) from None
            if reopening or isinstance(error, OSError | StreamprocError):
                raise NodeFailed(self._node.name, f"cannot write: {describe(error)}") from error
            raise BadValue(error, permanent=True) from error
        return self._reached(position)

    def end(self) -> None:
        self._ended = True
        self._close()

    def _forget_lost_file(self) -> None:
        sink = self._sink
        if isinstance(sink, FileSink) and sink.is_lost(self._position):
            self._node.log.warning(
                'node "%s" begins %s afresh, without its old rows', self._node.name, sink.path
            )
            self._position = None

    def _close(self) -> None:
        needs_closing, self._is_open, self._needs_closing = self._needs_closing, False, False
        try:
            if needs_closing:
                self._sink.close()
        except Exception as error:
            self._node.log.warning('node "%s" could not close: %s', self._node.name, describe(error))

    def _reached(self, position: Any) -> Any:
        try:
            text = json.dumps(position, separators=(",", ":"))
        except (TypeError, ValueError):
            text = ""
        if not 0 < len(text) <= POSITION_LIMIT:
            rule = f"a sink's position is JSON of at most {POSITION_LIMIT:,} characters"
            raise NodeFailed(self._node.name, f"{rule}, not {position!r:.80}")
        self._position = json.loads(text)
        return json.loads(text)


def _file_trouble(sink: Any, error: OSError) -> str:
    way_out = "free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "mend that"
    return f"cannot write {sink.path} ({error.strerror}); {way_out} and run again, and nothing is lost"

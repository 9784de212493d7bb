"""Adding `to_parquet`: one node, with a writer for each partition of its input."""

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Final, Literal, Unpack

from streamproc.model.clock import Duration
from streamproc.model.errors import DefinitionError
from streamproc.resilience import checks
from streamproc.topology import showing
from streamproc.topology.graph import Input, Node, Timing
from streamproc.topology.options import NodeKeywords
from streamproc.topology.state_specs import ParquetSpec
from streamproc.topology.stateful import StatefulMethods, _check_function, _naming
from streamproc.windows.assigners import Tumbling, as_window, milliseconds
from streamproc.windows.event_time import Extractor

if TYPE_CHECKING:
    from streamproc.topology.streams import Stream

Compression = Literal["zstd", "snappy", "gzip", "none"]

_HOURLY: Final = Tumbling(3600)
_MOST_BYTES: Final = 4 << 30  # S3 moves no object of more than 5 GB.


class ParquetWriter(showing.ShownNode):
    """What `to_parquet` returns: a node with no output but its error hop."""

    def __init__(self, node: "Stream[Any]") -> None:
        self._node = node
        self.errors = node.errors


class ParquetMethods(StatefulMethods):
    """The part of `Stream` that writes it to Parquet files."""

    def to_parquet(
        self,
        name: str,
        path: str | os.PathLike[str],
        *,
        window: Any = _HOURLY,
        max_bytes: int = 128 << 20,
        max_wait: Duration | None = None,
        schema: Any = None,
        compression: Compression = "zstd",
        filesystem: Any = None,
        event_time: Extractor | None = None,
        max_out_of_orderness: Duration | None = None,
        idle_timeout: Duration | None = None,
        max_ahead: Duration | None = None,
        **options: Unpack[NodeKeywords],
    ) -> ParquetWriter:
        """Write each value once, as a row in `date=YYYY-MM-DD/hour=HH/` under a folder or a URI.

        A file appears when its window closes, at `max_bytes`, or `max_wait` after its first row.
        """
        with _naming(name):
            if not isinstance(window := as_window(window), Tumbling):
                raise DefinitionError(f"a row goes into one file, so window must be Tumbling, not {window}")
            checks.count(1)(max_bytes, "max_bytes")
            if max_bytes > _MOST_BYTES:
                raise DefinitionError(f"max_bytes must be 4 GiB or less, not {max_bytes:,}")
            checks.one_of(Compression)(compression, "compression")
            _check_function(event_time, "event_time", ("item",), optional=True)
            spec = ParquetSpec(
                _location(path, filesystem),
                filesystem,
                _schema(self._value_type if schema is None else schema),
                self._value_type,
                window,
                max_bytes,
                None if max_wait is None else milliseconds(max_wait, "max_wait", positive=True),
                compression,
            )
            times = event_time, max_out_of_orderness, idle_timeout, max_ahead
            own_time = None if times == (None,) * 4 else self._restart_time(*times)
        node = Node(
            name,
            "parquet",
            [Input(self._origin, self._value_type)],
            options,
            spec=spec,
            stateful=True,
            timing=Timing(window, self._value_type, has_late_items=False, own_time=own_time),
            details={"window": str(window)},
        )
        return ParquetWriter(self._stream(self._graph.add(node), Any))


def _location(path: object, filesystem: object) -> str:
    if not isinstance(path, str | os.PathLike) or not (text := os.fsdecode(path)):
        raise DefinitionError(f'it needs a folder or a URI such as "s3://bucket/events", not {path!r}')
    if filesystem is None:
        return text if "://" in text else os.path.abspath(text)
    if not hasattr(filesystem, "open_output_stream") or isinstance(filesystem, type):
        raise DefinitionError(f"filesystem must be a pyarrow.fs.FileSystem, not {type(filesystem).__name__}")
    if "://" in text:
        raise DefinitionError('with filesystem=, give a path within it, such as "bucket/events", and no URI')
    return text


def _schema(declared: Any) -> Any:
    if find_spec("pyarrow") is None:  # The plan's check names the extra.
        return None
    from streamproc.connectors.parquet.schema import schema_of

    return schema_of(declared)

"""The fast path for flat rows in JSON: Arrow's parser, which makes no Python object and frees the GIL."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from pyarrow import types

from streamproc.connectors.parquet.cells import JSON_TEXT, is_text


class FlatJson:
    """For any thread. It gives what `Rows` would, or nothing."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        # Its own reading of times does not mind their zones, and a cast does.
        read_as = {each.name: pa.string() if types.is_timestamp(each.type) else each.type for each in schema}
        self._options = pyarrow.json.ParseOptions(pa.schema(read_as), unexpected_field_behavior="error")

    @staticmethod
    def suits(schema: pa.Schema) -> bool:
        simple = (types.is_integer, types.is_float64, types.is_boolean, is_text)
        return all(
            each.metadata != JSON_TEXT
            and (
                any(test(each.type) for test in simple)
                or (types.is_timestamp(each.type) and each.type.unit == "us")
            )
            for each in schema
        )

    def batch(self, records: Sequence[bytes]) -> pa.RecordBatch | None:
        """`None` unless each record is a row that fits."""
        lines, breaks = b"\n".join(records), len(records) - 1
        # The parser knows nothing of records. So each has to hold at least one whole object.
        if (lines[:1], lines[-1:], lines.count(b"\n"), lines.count(b"}\n{")) != (b"{", b"}", breaks, breaks):
            return None
        with suppress(pa.ArrowException, UnicodeError):
            at_once = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
            table = pyarrow.json.read_json(pa.py_buffer(lines), at_once, self._options)
            table.validate(full=True)  # That texts are UTF-8.
            if table.num_rows == len(records) and all(map(_is_exact, self._schema, table.columns)):
                return table.cast(self._schema).combine_chunks().to_batches()[0]
        return None


def _is_exact(field: pa.Field, column: pa.ChunkedArray) -> bool:
    if column.null_count and not field.nullable:
        return False
    # A larger number may have been an integer, and the parser takes NaN, which JSON has not.
    return not types.is_float64(field.type) or (pc.sum(pc.abs(column)).as_py() or 0) < 2**53

"""Protobuf messages as values. Protobuf is imported only once the user's code has done so."""

import base64
import re
import sys
from collections.abc import Iterable
from typing import Any, Final

# A schema's messages by their place in it, which is how a record's prefix says which one it holds.
Names = dict[tuple[int, ...], str]

_TOKEN: Final = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(?:\bmessage\s+(\w+)\s*)?\{|\}""", re.DOTALL
)


def is_message(annotation: object) -> bool:
    module = sys.modules.get("google.protobuf.message")
    return module is not None and isinstance(annotation, type) and issubclass(annotation, module.Message)


def to_message(kind: Any, value: Any, *, lenient: bool = True) -> Any:
    """`lenient` leaves out the fields that the class lacks, as reading the binary format does."""
    if isinstance(value, kind):
        return value
    from google.protobuf.json_format import ParseDict  # type: ignore[import-untyped]

    return ParseDict(value, kind(), ignore_unknown_fields=lenient)


def own_names(kind: Any) -> Names:
    """Of the file that the class was generated from."""
    return _names_of_file(kind.DESCRIPTOR.file.serialized_pb)


def names_in(schema: str) -> Names:
    """A registry gives a schema as its text, or as a serialized descriptor. Empty if it is neither."""
    if "{" not in schema:
        try:
            return _names_of_file(base64.b64decode(schema, validate=True))
        except Exception:
            return {}
    names: Names = {}
    blocks: list[tuple[int, ...]] = [()]  # For each open brace, the message that it is in.
    for token in _TOKEN.finditer(schema):
        place = blocks[-1]
        if token[1]:
            place = (*place, sum(each[:-1] == place for each in names))
            names[place] = token[1]
        if token[1] or token[0] == "{":
            blocks.append(place)
        elif token[0] == "}" and len(blocks) > 1:
            blocks.pop()
    return names


def _names_of_file(serialized: bytes) -> Names:
    from google.protobuf.descriptor_pb2 import FileDescriptorProto  # type: ignore[import-untyped]

    def inside(messages: Iterable[Any], place: tuple[int, ...]) -> Names:
        names: Names = {}
        for index, message in enumerate(messages):
            names |= {(*place, index): message.name, **inside(message.nested_type, (*place, index))}
        return names

    return inside(FileDescriptorProto.FromString(serialized).message_type, ())


def to_json(message: Any) -> dict[str, Any]:
    from google.protobuf.json_format import MessageToDict

    shown: dict[str, Any] = MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    return shown

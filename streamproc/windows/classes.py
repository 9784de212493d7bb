"""What stored instances of a user's class rely on: its kind and its fields."""

import dataclasses
import dis
import inspect
from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import pairwise
from typing import Any, Literal, NamedTuple


class Shape(NamedTuple):
    """An object's fields are stored by name, a named tuple's by position, and an enum's member by value."""

    kind: Literal["object", "named tuple", "enum"]
    fields: Sequence[str]

    def missing(self, earlier: "Shape") -> list[str]:
        """Those of the earlier shape's fields that have no place in this one."""
        if self.kind == "named tuple":
            return [name for at, name in enumerate(earlier.fields) if name not in self.fields[at : at + 1]]
        return [name for name in earlier.fields if name not in self.fields]


def shape_of(kind: Any) -> Shape:
    if issubclass(kind, Enum):
        return Shape("enum", [_member(name, each.value) for name, each in kind.__members__.items()])
    if issubclass(kind, tuple):
        return Shape("named tuple", list(kind._fields))
    if is_model(kind):
        return Shape("object", sorted(kind.model_fields))
    names = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for base in kind.__mro__[:-1]:
        names.update(_attributes(base))
    return Shape("object", sorted(names))


def is_model(kind: type) -> bool:
    return hasattr(kind, "__pydantic_fields_set__") and hasattr(kind, "model_fields")


def _member(name: str, value: object) -> str:
    """The text of other values may differ from one process to the next."""
    return f"{name}={value!r}" if type(value) in (int, str, float, bool) else name


def _attributes(kind: type) -> Iterator[str]:
    """Those that the class itself annotates, has slots for, or sets in a method."""
    if not dataclasses.is_dataclass(kind):
        yield from (
            name for name, hint in inspect.get_annotations(kind).items() if "ClassVar" not in str(hint)
        )
    for name, member in vars(kind).items():
        if inspect.ismemberdescriptor(member):
            yield name
        elif inspect.isfunction(member) and (code := member.__code__).co_argcount:
            by_call = "__setattr__" in code.co_names  # As a frozen dataclass has to.
            for before, step in pairwise(dis.get_instructions(code)):
                # From Python 3.13 one instruction may load two names.
                owner = before.argval[-1] if type(before.argval) is tuple and before.argval else before.argval
                names = step.opname == "STORE_ATTR" or (by_call and step.opname == "LOAD_CONST")
                if names and owner == code.co_varnames[0] and type(step.argval) is str:
                    yield step.argval

"""A declared type as a tree of what it takes at each place, read from pydantic's core schema."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final

Schema = Mapping[str, Any]
Lookup = list[str | int]  # Where in its input a field is found: a name, then more names or indexes.

_SEQUENCES: Final = ("list", "set", "frozenset", "deque", "tuple", "generator")
_RECORDS: Final = ("model-fields", "dataclass-args", "typed-dict")
_INSIDE: Final = {"lax-or-strict": "lax_schema", "json-or-python": "json_schema", "call": "arguments_schema"}
_WRAPPERS: Final = ("default", "nullable", "definitions", "custom-error", "model", "dataclass")


@dataclass(eq=False)
class Field:
    name: str
    shape: "Shape"
    written_as: str  # By a model. A dataclass or a TypedDict that is in no model writes `name`.
    read_from: list[Lookup]
    excluded: bool  # It is never written.
    optional: bool  # It is not always written.

    @cached_property
    def shortest_lookup(self) -> Lookup:
        return min(self.read_from, key=len)


@dataclass(eq=False)
class Choice:
    """One thing that a place takes."""

    kind: str  # "record", "sequence", "mapping", or the core schema's word, such as "decimal".
    cls: Any = None
    parts: list["Shape"] = field(default_factory=list)  # A sequence's items, or a mapping's keys and values.
    fields: list[Field] = field(default_factory=list)
    computed: list[str] = field(default_factory=list)
    takes_extras: bool = False
    forbids_extras: bool = False
    expected: Sequence[Any] = ()  # A literal's values.

    @property
    def is_model(self) -> bool:
        return hasattr(self.cls, "model_fields")

    @cached_property
    def is_misread(self) -> bool:
        """Whether pydantic would not read this as we write it."""
        renamed = any(
            [each.written_as] not in each.read_from or not (self.is_model or [each.name] in each.read_from)
            for each in self.fields
        )
        read = {lookup[0] for each in self.fields for lookup in each.read_from}
        minds_computed = self.takes_extras or self.forbids_extras or not read.isdisjoint(self.computed)
        return renamed or (bool(self.computed) and minds_computed) or self.kind == "json"

    @cached_property
    def spellings(self) -> list[tuple[dict[str, str], set[str]]]:
        """Each way in which a record is written: its keys by field, and those that are always there."""
        written = [each for each in self.fields if not each.excluded]
        ways = [{each.name: each.written_as for each in written}]
        if not self.is_model:
            ways.append({each.name: each.name for each in written})
        return [(keys, {keys[each.name] for each in written if not each.optional}) for keys in ways]

    def item(self, index: int) -> "Shape":
        return self.parts[min(index, len(self.parts) - 1)]


@dataclass(eq=False)
class Shape:
    choices: list[Choice] = field(default_factory=list)
    sees_input: bool = False  # A validator of the user's gets the input before pydantic does.
    doubtful: bool = False  # Something here may make a value read back as another.

    @cached_property
    def is_simple(self) -> bool:
        """It takes only what pydantic reads well as it is. For a shape that is complete."""
        return all(choice.kind in ("str", "int", "bool") for choice in self.choices)

    def of_kind(self, *kinds: str) -> list[Choice]:
        return [choice for choice in self.choices if choice.kind in kinds]

    def within(self) -> Iterator["Shape"]:
        """Itself and every shape inside it, once each."""
        seen, waiting = {self}, [self]
        while waiting:
            yield (shape := waiting.pop())
            for choice in shape.choices:
                found = {*choice.parts, *(each.shape for each in choice.fields)} - seen
                seen |= found
                waiting += found


def shape_of(schema: Schema) -> Shape:
    return _Reader(schema).shape(schema, {})


class _Reader:
    def __init__(self, whole: Schema) -> None:
        self._definitions = {each["ref"]: each for each in whole.get("definitions", ())}
        self._shapes: dict[int, Shape] = {}  # By a schema's id, so that a recursive type ends.

    def shape(self, schema: Schema | None, config: Schema) -> Shape:
        if schema is None:
            return Shape([Choice("any")])
        if id(schema) not in self._shapes:
            shape = self._shapes[id(schema)] = Shape()
            self._add(shape, schema, config, None)
            shape.doubtful |= len(shape.choices) > 1
        return self._shapes[id(schema)]

    def _add(self, shape: Shape, schema: Schema, config: Schema, cls: Any) -> None:
        kind, config, cls = schema["type"], schema.get("config", config), schema.get("cls", cls)
        runs_code = kind.startswith("function") or schema.get("post_init") or schema.get("custom_init")
        shape.doubtful |= bool(runs_code) or "serialization" in schema or _alters(kind, {**config, **schema})
        shape.sees_input |= kind in ("function-before", "function-wrap")
        if inner := self._inner(schema):
            for each in inner:
                self._add(shape, each, config, cls)
        elif kind in _RECORDS:
            shape.choices.append(choice := self._record(schema, config, cls))
            aliased = any(each.read_from != [[each.written_as]] for each in choice.fields)
            hidden = any(each.excluded or each.optional for each in choice.fields) and kind != "typed-dict"
            unset = kind == "dataclass-args" and not all(each.get("init", True) for each in schema["fields"])
            shape.doubtful |= aliased or hidden or unset
        elif kind in (*_SEQUENCES, "named-tuple", "arguments"):
            named = schema.get("fields") or schema.get("arguments_schema") or ()
            items = [each["schema"] for each in named] or schema.get("items_schema") or None
            parts = [self.shape(each, config) for each in (items if isinstance(items, list) else [items])]
            shape.choices.append(Choice("sequence", cls or kind, parts))
        elif "keys_schema" in schema or kind == "dict":
            parts = [self.shape(schema.get(part), config) for part in ("keys_schema", "values_schema")]
            shape.choices.append(Choice("mapping", dict, parts))
            shape.doubtful |= schema.get("keys_schema", {}).get("type") == "nullable"
        else:
            shape.choices.append(Choice(kind, cls, expected=schema.get("expected", ())))

    def _inner(self, schema: Schema) -> list[Schema]:
        """What a schema that takes nothing by itself hands its input to."""
        kind = schema["type"]
        if kind == "definition-ref":
            return [self._definitions[schema["schema_ref"]]]
        if kind == "union":
            return [each[0] if isinstance(each, tuple) else each for each in schema["choices"]]
        if kind == "tagged-union":
            return list({id(each): each for each in schema["choices"].values()}.values())
        if kind == "chain":
            return [schema["steps"][0]]
        if kind in _WRAPPERS or (kind.startswith("function") and "schema" in schema):
            return [schema["schema"]]
        return [schema[_INSIDE[kind]]] if kind in _INSIDE else []

    def _record(self, schema: Schema, config: Schema, cls: Any) -> Choice:
        listed = schema["fields"]
        named = listed.items() if isinstance(listed, Mapping) else [(each["name"], each) for each in listed]
        fields = [
            Field(
                name,
                self.shape(each["schema"], config),
                each.get("serialization_alias", name),
                _lookups(name, each.get("validation_alias"), config),
                excluded=bool(each.get("serialization_exclude") or each.get("init_only")),
                optional=bool(
                    each.get("serialization_exclude_if")
                    or not (each.get("required", True) and each.get("init", True))
                ),
            )
            for name, each in named
        ]
        computed = [each.get("alias", each["property_name"]) for each in schema.get("computed_fields", ())]
        extras = schema.get("extra_behavior", config.get("extra_fields_behavior"))
        return Choice("record", cls, [], fields, computed, extras == "allow", extras == "forbid")


def _lookups(name: str, alias: Any, config: Schema) -> list[Lookup]:
    if alias is None or config.get("validate_by_alias") is False:
        return [[name]]
    paths: Any = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
    return [*paths, [name]] if config.get("validate_by_name") else list(paths)


def _alters(kind: str, settings: Schema) -> bool:
    """Whether pydantic's own settings may write the value in one way and read it in another."""
    if kind == "bytes":
        return bool(settings.get("ser_json_bytes", "utf8") != settings.get("val_json_bytes", "utf8"))
    return kind in ("datetime", "date", "time", "timedelta") and "ser_json_temporal" in settings

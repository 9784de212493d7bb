"""State from version 2 on. An earlier entry goes through the user's `migrate` when it is read."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Final

import orjson

from streamproc.model.errors import ItemError, describe
from streamproc.windows.keyed import BEFORE_TIMERS, EMPTY
from streamproc.windows.stamps import split_version, with_version
from streamproc.windows.values import BY_TAG, StateCodec, StateError, refuse_newer

Migrate = Callable[[Any, int], Any]
TupleFields = Mapping[str, Sequence[str]]  # By the name of a named tuple.

# For the tags whose parts have to be hashable: how far apart those parts are.
_HASHED: Final = {"set": 1, "frozenset": 1, "dict": 2, "Counter": 2, "OrderedDict": 2}


class Migrated(bytes):
    """A key's state and timers in the code's version, while the store still has the earlier one."""


class VersionedCodec(StateCodec):
    """`keyed` says that the values are `ctx.state`. When that is empty there is none, and so no version."""

    def __init__(
        self, annotations: Iterable[object], node: str, version: int, migrate: Migrate | None, *, keyed: bool
    ) -> None:
        super().__init__(annotations, node)
        self.version = version
        self.migrate = migrate
        self.earlier_tuples: Mapping[int, TupleFields] = {}  # By version. Their entries hold no names.
        self._keyed = keyed
        self._start = with_version(version, b"")[:-1]

    def encode(self, value: Any) -> bytes:
        tagged = super().encode(value)
        return tagged if self._keyed and tagged == EMPTY else self._start + tagged + b"]"

    def decode(self, data: bytes) -> Any:
        """Raises `ItemError` if `migrate` fails."""
        if data.startswith(self._start):
            return super().decode(data[len(self._start) : -1])
        return {} if self._keyed and data == EMPTY else self.decode(self._migrated(data))

    def up_to_date(self, stored: bytes) -> bytes:
        """A key's state and timers as they are, or else `Migrated`."""
        if stored.startswith((self._start, EMPTY)):
            return stored
        state, separator, timers = stored.partition(BEFORE_TIMERS)
        return Migrated(self._migrated(state) + separator + timers)

    def _migrated(self, data: bytes) -> bytes:
        refuse_newer(data, self.version)
        version, tagged = split_version(data)
        if self.migrate is None:
            raise StateError(
                f"stored state has version {version}, and the code has version {self.version} and no"
                " migrate=; an entry keeps its version until it is read, so put migrate= back"
            )
        try:
            old = _plain(orjson.loads(tagged), self.earlier_tuples.get(version, {}), hashed=False)
        except Exception as error:
            raise StateError(f"stored state cannot be read: {describe(error)}") from error
        what = f"migrate from version {version} to {self.version}"
        try:
            new = self.migrate(old, version)
        except BaseException as error:
            raise ItemError(f"{what} raised {describe(error)}", code="migrate") from error
        if not isinstance(new, dict) if self._keyed else new is None and old is not None:
            given = "None" if new is None else f"a {type(new).__name__}"
            wanted = "the new ctx.state, a dict" if self._keyed else "the new accumulator"
            raise ItemError(f"{what} returned {given}; it must return {wanted}", code="migrate")
        try:
            return self.encode(dict(new) if self._keyed else new)
        except ItemError as error:
            raise ItemError(f"{what}: {error}", field=error.field, code="migrate") from None


class _HashableFields(dict[str, Any]):
    """An instance that was a set's member or a dict's key."""

    def __hash__(self) -> int:  # type: ignore[override]
        with suppress(TypeError):
            return hash(frozenset(self.items()))
        return 0


def _plain(value: Any, tuples: TupleFields, *, hashed: bool) -> Any:
    """The value without the user's classes, which may have changed or gone."""
    if type(value) is dict:
        return {name: _plain(part, tuples, hashed=hashed) for name, part in value.items()}
    if type(value) is not list:
        return value
    tag, *stored = value
    apart = _HASHED.get(tag, 0)
    parts = [
        _plain(part, tuples, hashed=hashed or bool(apart and at % apart == 0))
        for at, part in enumerate(stored)
    ]
    if not tag.startswith("."):
        return BY_TAG[tag](parts)
    fields = _HashableFields if hashed else dict
    if (names := tuples.get(tag[1:])) is not None:  # An entry may be from before the last were added.
        return fields(zip(names, parts, strict=False))
    if len(parts) == 2 and all(type(part) is dict for part in parts):
        attributes, slots = parts
        own = {name: part for name, part in slots.items() if not name.startswith("__pydantic_")}
        hidden = (slots.get("__pydantic_extra__") or {}) | (slots.get("__pydantic_private__") or {})
        return fields(attributes | own | hidden)
    return parts[0] if len(parts) == 1 else tuple(parts)

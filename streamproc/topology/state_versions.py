"""What `version=` and `migrate=` make of a node's codec, and which of its classes its state can hold."""

import dataclasses
import inspect
import sys
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import Annotated, Any, ClassVar, Final, Literal, get_args, get_origin

from streamproc.model.errors import DefinitionError
from streamproc.topology.steps import Function, annotation_of, as_step
from streamproc.windows.classes import is_model, shape_of
from streamproc.windows.migration import Migrate, VersionedCodec
from streamproc.windows.values import StateCodec, annotations_of

_HIGHEST: Final = 2**31 - 1


def state_codec(
    annotations: Iterable[object], node: str, version: int, migrate: Migrate | None, *, keyed: bool
) -> StateCodec:
    if type(version) is not int or not 1 <= version <= _HIGHEST:
        raise DefinitionError(f"version must be a whole number from 1 to {_HIGHEST:,}, not {version!r}")
    if migrate is not None:
        _check_migrate(migrate)
        if version == 1:
            raise DefinitionError("migrate= is for entries of an earlier version; give version=2")
    if version == 1:
        return StateCodec(annotations, node)
    return VersionedCodec(annotations, node, version, migrate, keyed=keyed)


def stored_classes(codec: StateCodec, annotations: Iterable[object]) -> frozenset[str]:
    """The names of the user's classes in these annotations, and in theirs."""
    return frozenset(kind.__name__ for kind in _reached(codec, annotations, set()) if kind is not Any)


def accumulator_classes(
    codec: StateCodec, initial: Function, start: Any, fold: Function, types: Sequence[type]
) -> frozenset[str]:
    """The item's class is declared too. It counts only if the accumulator's type leaves room for an item."""
    hints = annotations_of(fold)
    named = [each for each in (annotation_of(fold, 0), hints.get("return", Any)) if each is not Any]
    own = [*types, *(named or [Any if start is None else type(start)])]
    if Any in _reached(codec, own, set()):
        return stored_classes(codec, [*own, type(start), *hints.values(), *annotations_of(initial).values()])
    return stored_classes(codec, [*own, type(start), annotations_of(initial).get("return")])


def _reached(codec: StateCodec, annotations: Iterable[Any], seen: set[type]) -> Iterator[Any]:
    """The user's classes, and `Any` where anything may stand."""
    for annotation in annotations:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin in (ClassVar, Literal) or annotation in (None, ...):
            continue
        yield from _reached(codec, arguments[:1] if origin is Annotated else arguments, seen)
        kind = origin or annotation
        if isinstance(kind, type) and codec.classes.get(kind.__name__) is kind and _is_users(kind):
            if kind not in seen:
                seen.add(kind)
                yield kind
                yield from _reached(codec, _field_types(kind), seen)
        elif not arguments and (not isinstance(kind, type) or _holds_anything(kind)):
            yield Any


def _is_users(kind: type) -> bool:
    """Such as `Sequence` get declared too, and come and go with no effect on what is stored."""
    return dataclasses.is_dataclass(kind) or kind.__module__.partition(".")[0] not in sys.stdlib_module_names


def _holds_anything(kind: type) -> bool:
    return kind in (Any, object) or (issubclass(kind, Iterable) and not issubclass(kind, str | bytes))


def _field_types(kind: Any) -> list[Any]:
    if issubclass(kind, Enum):
        return []
    if is_model(kind):
        return [field.annotation for field in kind.model_fields.values()]
    hints = annotations_of(kind)
    return [hints.get(name, Any) for name in shape_of(kind).fields]


def _check_migrate(migrate: Any) -> None:
    problem = f"migrate must be a function of (old, version), not {migrate!r}"
    try:
        inspect.signature(migrate).bind("old", "version")
    except (TypeError, ValueError):
        raise DefinitionError(problem) from None
    if as_step(migrate).is_async:
        raise DefinitionError("migrate cannot be async")

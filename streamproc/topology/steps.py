"""Steps: users' functions, with what their signatures and wrappers say about them."""

import functools
import inspect
import typing
from collections import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin

from streamproc.model.clock import Duration, seconds
from streamproc.model.context import Context
from streamproc.model.errors import DefinitionError
from streamproc.model.records import Record
from streamproc.resilience.checks import count

Function = Callable[..., Any]

_STREAMS = (abc.Iterator, abc.Iterable, abc.Generator, abc.AsyncIterator, abc.AsyncIterable)
_MANY = (*_STREAMS, abc.AsyncGenerator, abc.Sequence, list)


@dataclass(frozen=True)
class Fallback:
    """Go on with this value, or with what this function makes of the step's input and the error."""

    value: Any


Disposition = Literal["end", "retry", "error", "next"] | Fallback
OnError = Disposition | Mapping[type[BaseException], Disposition]


@dataclass(frozen=True)
class Step:
    fn: Function
    name: str
    is_async: bool
    takes_context: bool
    arity: int  # How many positional parameters it has.
    kind: Literal["item", "batch", "stream"] = "item"
    on_error: OnError | None = None
    max_size: int = 1
    max_wait: float = 0.0
    one_to_one: bool = True

    def disposition(self, error: BaseException) -> Disposition | None:
        """From a mapping, the entry for the error's closest class."""
        if not isinstance(self.on_error, Mapping):
            return self.on_error
        return next((self.on_error[kind] for kind in type(error).__mro__ if kind in self.on_error), None)

    @property
    def takes_record(self) -> bool:
        try:
            return _is_record(self._parameter_type())
        except DefinitionError:  # Only a first step needs its type, and the build reports that one.
            return False

    @property
    def input_type(self) -> Any:
        """The type of one value, `Any` if there is no annotation."""
        return _inside_record(self._parameter_type())

    @property
    def output_type(self) -> Any:
        return _without_none(_inside_record(self._result_type()))

    @property
    def returns_record(self) -> bool:
        """Whether its annotation says that it may set a key."""
        result = self._result_type()
        return any(map(_is_record, get_args(result) if _is_union(result) else [result]))

    def _result_type(self) -> Any:
        """Of one result."""
        try:
            returned = _without_none(annotation_of(self.fn, "return"))
        except DefinitionError:
            return Any
        if get_origin(returned) in (_MANY if self.kind != "item" else (*_STREAMS, abc.AsyncGenerator)):
            return _without_none((get_args(returned) or (Any,))[0])
        return returned

    def _parameter_type(self) -> Any:
        annotation = annotation_of(self.fn, 0)
        if self.kind == "item":
            return annotation
        return get_args(annotation)[0] if get_origin(annotation) in _MANY and get_args(annotation) else Any


StepLike = Function | Step


def step(fn: StepLike, *, on_error: OnError) -> Step:
    """Say what an error in this step does: one disposition, or one for each exception type."""
    by_type = on_error if isinstance(on_error, Mapping) else {Exception: on_error}
    for kind, disposition in by_type.items():
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise DefinitionError(f"the keys of on_error must be exception types, not {kind!r}")
        if not isinstance(disposition, Fallback) and disposition not in ("end", "retry", "error", "next"):
            raise DefinitionError(
                f'on_error must be "end", "retry", "error", "next" or a Fallback, not {disposition!r}'
            )
    return replace(as_step(fn), on_error=on_error)


def batch(fn: StepLike, *, max_size: int = 500, max_wait: Duration = 0.1, one_to_one: bool = True) -> Step:
    """A step over a list of values. It returns `None`, or a list with one result for each value.

    With `one_to_one=False` it may return any number of results, and the batch settles as a whole.
    """
    return replace(_over_many(fn, max_size, max_wait), kind="batch", one_to_one=one_to_one)


def whole_stream(fn: StepLike, *, max_size: int = 500, max_wait: Duration = 0.1) -> Step:
    """A step that iterates over values and yields results. Each batch is one call, and settles as a whole."""
    return replace(_over_many(fn, max_size, max_wait), kind="stream", one_to_one=False)


def as_step(fn: StepLike) -> Step:
    if isinstance(fn, Step):
        return fn
    if not callable(fn):
        raise DefinitionError(f"a step must be a function, not {fn!r}")
    target = _unwrapped(fn)
    name = getattr(fn, "__name__", None) or getattr(target, "__qualname__", type(fn).__name__)
    is_async = any(
        inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in (fn, target)
    )
    parameters = _positional(fn)
    if sum(each.default is each.empty for each in parameters) > 2:
        raise DefinitionError(f'step "{name}" must take the value and, if it wants, the context; no more')
    takes_context = len(parameters) > 1 and (
        parameters[1].default is parameters[1].empty or Context.__name__ in str(parameters[1].annotation)
    )
    return Step(fn, name, is_async, takes_context, len(parameters))


def annotation_of(fn: Function, which: int | Literal["return"]) -> Any:
    """The annotation of one positional parameter or of the result, `Any` if it has none."""
    if which == "return":
        written = fn if isinstance(fn, type) else getattr(_signature(fn), "return_annotation", Any)
    else:
        parameters = _positional(fn)
        written = parameters[which].annotation if which < len(parameters) else Any
    if written is inspect.Parameter.empty:
        return Any
    # One at a time: the others may name what is imported only for type checking.
    holder = type("holder", (), {"__annotations__": {"it": written}})
    try:
        names = getattr(_unwrapped(fn), "__globals__", {})
        return typing.get_type_hints(holder, names, names, include_extras=True)["it"]
    except NameError as error:
        raise DefinitionError(
            f"the annotation {written!r} cannot be resolved ({error}); define the type at module level"
        ) from None


def _over_many(fn: StepLike, max_size: int, max_wait: Duration) -> Step:
    count(1)(max_size, "max_size")
    return replace(as_step(fn), max_size=max_size, max_wait=seconds(max_wait, "max_wait"))


def _unwrapped(fn: Any) -> Any:
    while isinstance(fn, functools.partial):
        fn = fn.func
    fn = inspect.unwrap(fn)
    return fn if inspect.isroutine(fn) or isinstance(fn, type) else type(fn).__call__


def _signature(fn: Function) -> inspect.Signature | None:
    try:
        return inspect.signature(fn)
    except ValueError:  # Some built-ins have none.
        return None


def _positional(fn: Function) -> list[inspect.Parameter]:
    signature = _signature(fn)
    parameters = signature.parameters.values() if signature else ()
    return [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def _is_record(annotation: Any) -> bool:
    return annotation is Record or get_origin(annotation) is Record


def _inside_record(annotation: Any) -> Any:
    return (get_args(annotation) or (Any,))[0] if _is_record(annotation) else annotation


def _is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (UnionType, typing.Union)


def _without_none(annotation: Any) -> Any:
    if _is_union(annotation):
        return typing.Union[tuple(each for each in get_args(annotation) if each is not NoneType)]  # noqa: UP007
    return Any if annotation is NoneType else annotation

"""Calling users' functions, plain or async, from a plain or an async node."""

from collections.abc import Awaitable, Callable, Sequence
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from streamproc.model.errors import StreamprocError

# In an async node, runs a plain function on a thread. `None` in a plain node.
Offload = Callable[[Callable[[], Any]], Awaitable[Any]] | None


async def call(
    fn: Callable[..., Any], arguments: Sequence[Any], *, is_async: bool, offload: Offload
) -> tuple[Any, bool]:
    """What the function returned, and whether that is a list of what it yielded."""
    if is_async:
        returned = fn(*arguments)
        if type(returned) is not AsyncGeneratorType:
            returned = await returned
    elif offload:
        returned, many = await offload(lambda: _drained(fn(*arguments)))
        if many:
            return returned, True
    else:
        returned = fn(*arguments)
    kind = type(returned)
    if kind is CoroutineType or kind is AsyncGeneratorType:
        if offload is None:
            if kind is CoroutineType:
                returned.close()
            raise StreamprocError("a plain function returned something to await; write it with async def")
        if kind is AsyncGeneratorType:
            return [each async for each in returned], True
        returned = await returned
    return _drained(returned)


def _drained(returned: Any) -> tuple[Any, bool]:
    return (list(returned), True) if type(returned) is GeneratorType else (returned, False)

"""Calling users' functions, plain or async, from a plain or an async node."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import repeat
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Final

from streamproc.model.copies import copied
from streamproc.model.errors import StreamprocError
from streamproc.runtime.core.spool import Spool, gathered

UNFINISHED: Final = frozenset({GeneratorType, CoroutineType, AsyncGeneratorType})

# In an async node, runs a plain function on a thread. `None` in a plain node.
Offload = Callable[[Callable[[], Any]], Awaitable[Any]] | None
Shared = Iterable[object]  # The node's resources, which are never copied.
Made = tuple[Any, bool]  # What a function returned, and whether that is all that it yielded.


async def call(
    fn: Callable[..., Any], arguments: Sequence[Any], *, is_async: bool, offload: Offload, shared: Shared = ()
) -> Made:
    if is_async:
        returned = fn(*arguments)
        if type(returned) is not AsyncGeneratorType:
            returned = await returned
    elif offload:
        returned, many = await offload(lambda: _drained(fn(*arguments), shared))
        if many:
            return returned, True
    else:
        returned = fn(*arguments)
    return (
        await completed(returned, None, offload, shared)
        if type(returned) in UNFINISHED
        else (returned, False)
    )


async def completed(returned: Any, raised: BaseException | None, offload: Offload, shared: Shared) -> Made:
    """The rest of a call. What a generator yields is copied at once, as it may go on to change it."""
    if raised is not None:
        raise raised
    kind = type(returned)
    if kind is CoroutineType or kind is AsyncGeneratorType:
        if offload is None:
            if kind is CoroutineType:
                returned.close()
            raise StreamprocError("a plain function returned something to await; write it with async def")
        if kind is AsyncGeneratorType:
            spool: Spool[Any] = Spool(shared)
            async for each in returned:
                spool.append(copied(each, shared))
            return spool.plain(), True
        returned = await returned
    return _drained(returned, shared)


def _drained(returned: Any, shared: Shared) -> Made:
    if type(returned) is not GeneratorType:
        return returned, False
    return gathered(map(copied, returned, repeat(shared)), shared), True

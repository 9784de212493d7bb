"""A node's setup: its resources and its hooks, opened and closed in the executor."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from dataclasses import replace
from inspect import isawaitable
from typing import NamedTuple

from streamproc.model.context import NodeScope
from streamproc.model.errors import StreamprocError, describe
from streamproc.resilience.evidence import next_mark
from streamproc.runtime.core.context import NodeContext, TaskState


class Opening(NamedTuple):
    """One set of the node's resources."""

    scope: NodeScope  # The node's, but with these resources for good.
    stack: AsyncExitStack
    mark: int


class Resources:
    """The loop leaves `current` and `retired` alone while one of these coroutines is under way."""

    def __init__(self, node: NodeContext, task: TaskState, *, is_async: bool) -> None:
        self._node = node
        self._task = task
        self._is_async = is_async
        self._hooks = AsyncExitStack()
        self._closed = True
        self.current: Opening | None = None
        self.retired: list[Opening] = []  # Calls may still use them.

    async def open(self) -> None:
        """All or nothing."""
        self._closed = False
        async with AsyncExitStack() as stack:
            stack.callback(self._node.scope.resources.clear)
            for hook in self._task.hooks:
                stack.callback(hook.teardown)
                hook.setup()
            await self._open_resources()
            self._hooks = stack.pop_all()

    async def renew(self, unused: Sequence[Opening]) -> None:
        """These close first, for a resource may be one that can be acquired only once."""
        await self.discard(unused)
        await self._open_resources()
        if self._closed:  # A shutdown did not wait for this.
            await self.close()

    async def discard(self, openings: Sequence[Opening]) -> None:
        for opening in openings:
            try:
                await opening.stack.aclose()
            except Exception as error:
                self._node.log.warning(
                    'node "%s" could not close a resource: %s', self._node.name, describe(error)
                )

    async def close(self) -> None:
        self._closed = True
        openings, self.retired, self.current = [*self.retired, *filter(None, [self.current])], [], None
        async with self._hooks:
            await self.discard(openings)

    async def _open_resources(self) -> None:
        scope, mark = replace(self._node.scope, resources={}), next_mark()
        async with AsyncExitStack() as stack:
            for resource in self._node.plan.resources:
                manager: object = resource.open()
                if self._is_async and isinstance(manager, AbstractAsyncContextManager):
                    scope.resources[resource] = await stack.enter_async_context(manager)
                elif isinstance(manager, AbstractContextManager):
                    scope.resources[resource] = stack.enter_context(manager)
                elif not isinstance(manager, AbstractAsyncContextManager):
                    hint = "; decorate it with @asynccontextmanager" if isawaitable(manager) else ""
                    raise StreamprocError(
                        f"a resource must return a context manager, not a {type(manager).__name__}{hint}"
                    )
            self._node.scope.resources.update(scope.resources)
            self.current = Opening(scope, stack.pop_all(), mark)

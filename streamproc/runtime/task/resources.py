"""A node's setup: its resources and its hooks, opened and closed in the executor."""

from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from inspect import isawaitable

from streamproc.model.errors import StreamprocError
from streamproc.runtime.core.context import NodeContext, TaskState


class Resources:
    def __init__(self, node: NodeContext, task: TaskState, *, is_async: bool) -> None:
        self._node = node
        self._task = task
        self._is_async = is_async
        self._stack = AsyncExitStack()

    async def open(self) -> None:
        """All or nothing."""
        async with AsyncExitStack() as stack:
            opened = self._node.scope.resources
            stack.callback(opened.clear)
            for hook in self._task.hooks:
                stack.callback(hook.teardown)
                hook.setup()
            for resource in self._node.plan.resources:
                manager: object = resource.open()
                if self._is_async and isinstance(manager, AbstractAsyncContextManager):
                    opened[resource] = await stack.enter_async_context(manager)
                elif isinstance(manager, AbstractContextManager):
                    opened[resource] = stack.enter_context(manager)
                elif not isinstance(manager, AbstractAsyncContextManager):
                    hint = "; decorate it with @asynccontextmanager" if isawaitable(manager) else ""
                    raise StreamprocError(
                        f"a resource must return a context manager, not a {type(manager).__name__}{hint}"
                    )
            self._stack = stack.pop_all()

    async def close(self) -> None:
        await self._stack.aclose()

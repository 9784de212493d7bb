"""Asking a node's policy, and node retry, which a source or a sink needs apart from the node's own setup."""

from collections.abc import Callable, Collection
from typing import Final, TypeVar, get_args

from streamproc.metadata.dead_letters import clip
from streamproc.model.context import Context
from streamproc.model.errors import NodeFailed, RetryExhausted, describe
from streamproc.resilience.classifier import is_transient
from streamproc.resilience.policy import Failure, SetupDecision
from streamproc.runtime.core.context import NodeContext

T = TypeVar("T")

_SHOWN_BYTES: Final = 2000


def ask(decide: Callable[[Failure], T], failure: Failure, choices: Collection[object]) -> T:
    try:
        decision = decide(failure)
    except Exception as error:
        raise NodeFailed(failure.node, f"its policy raised {describe(error)}") from error
    if decision not in choices:
        raise NodeFailed(failure.node, f"its policy returned {decision!r}, not one of {choices}")
    return decision


def delay_of_next_setup(node: NodeContext, error: BaseException, attempt: int) -> float:
    """In seconds. Raises `NodeFailed` if the policy allows no other try."""
    retry = node.plan.resilience.node_retry
    failure = failure_of_node(node, error, attempt, retry.max_retries)
    if ask(node.plan.policy.on_setup_failure, failure, get_args(SetupDecision)) != "retry":
        raise given_up(failure, "setup", exhausted=failure.transient)
    delay = retry.backoff.delay_for(attempt)
    announce_start(node, delay, error, "setup")
    return delay


def failure_of_node(node: NodeContext, error: BaseException, attempt: int, limit: int) -> Failure:
    options = node.plan.resilience
    transient = is_transient(error, options.node_retry.transient)
    return Failure(node.name, error, attempt, limit, transient, Context(node.scope, attempt=attempt), options)


def given_up(failure: Failure, where: str, *, exhausted: bool) -> NodeFailed:
    error = failure.error
    if exhausted and failure.attempt > failure.limit > 0:
        error = RetryExhausted(failure.attempt, error)
    ending = NodeFailed(failure.node, described(error, where))
    ending.__cause__ = error
    return ending


def announce_start(node: NodeContext, delay: float, error: BaseException, where: str) -> None:
    node.log.warning('node "%s" starts again in %.3g s, after %s', node.name, delay, described(error, where))


def refuse_unless_accepted(
    node: NodeContext, refusal: type[NodeFailed], loss: str, way_on: str, other_way: str
) -> None:
    """Data has gone. Raises `refusal`, or with `--accept-data-loss` warns that the node takes `way_on`."""
    if not node.services.settings.accept_data_loss:
        raise refusal(node.name, f"{loss}; run once with --accept-data-loss to {way_on}, or {other_way}")
    node.log.warning('node "%s": %s; as told, it will %s', node.name, loss, way_on)


def described(error: BaseException, where: str) -> str:
    return clip(describe(error), _SHOWN_BYTES) + (f" (at {where})" if where else "")

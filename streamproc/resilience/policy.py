"""The three decisions about a failure, which users may take over."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from streamproc.model.errors import DefinitionError

if TYPE_CHECKING:
    from streamproc.model.context import Context
    from streamproc.resilience.settings import Resilience

ItemDecision = Literal["retry", "skip", "dead_letter", "hold", "error_hop", "fail"]
NodeDecision = Literal["restart", "continue", "fail"]
SetupDecision = Literal["retry", "fail"]


@dataclass(frozen=True)
class Failure:
    node: str
    error: BaseException
    attempt: int  # The one that has just failed, counted from 1.
    limit: int  # The retries or restarts that the options allow.
    transient: bool
    context: Context
    options: Resilience


class Policy:
    """Does what the options say. A subclass may decide otherwise, and may exceed their limits.

    The methods run on the node's own loop, so they must not block.
    """

    def on_item_failure(self, failure: Failure) -> ItemDecision:
        if failure.transient and may_be_retried(failure.attempt, failure.limit):
            return "retry"
        return failure.options.on_item_failure

    def on_node_failure(self, failure: Failure) -> NodeDecision:
        """Returning "continue" lets the worker go on without this node."""
        return "restart" if failure.attempt <= failure.limit else "fail"

    def on_setup_failure(self, failure: Failure) -> SetupDecision:
        return "retry" if failure.transient and failure.attempt <= failure.limit else "fail"


def may_be_retried(attempt: int, limit: int) -> bool:
    """Whether the default policy follows this attempt at an item with another, if its error is transient."""
    return attempt <= limit


def check_policy(policy: object, field: str) -> object:
    if not issubclass(policy if isinstance(policy, type) else type(policy), Policy):
        raise DefinitionError(f"{field} must be a subclass of Policy or an instance of one, not {policy!r}")
    return policy


def choose_policy(
    node: Policy | type[Policy] | None,
    topology: Policy | type[Policy] | None,
    context: Policy | type[Policy] | None,
) -> Policy:
    """The first that is given, else the default. A class is called without arguments."""
    chosen = next((policy for policy in (node, topology, context) if policy is not None), Policy)
    check_policy(chosen, "policy")
    return chosen() if isinstance(chosen, type) else chosen

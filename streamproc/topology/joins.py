"""Checks a join's window and options, and chooses its logic."""

from streamproc.model.clock import Duration
from streamproc.model.errors import DefinitionError
from streamproc.resilience import checks
from streamproc.topology.graph import Timing
from streamproc.windows.assigners import Moments, Session, Within, as_window, milliseconds
from streamproc.windows.intervals import IntervalJoin
from streamproc.windows.joins import How, Join

_CHOICES = "Within(before, after), Tumbling(size), Sliding(size, slide) or None"


def join_logic(window: object, how: How, ttl: Duration | None) -> tuple[Join | IntervalJoin, Timing, str]:
    """With what the layout calls the window. State can be used only under the same words."""
    checks.one_of(How)(how, "how")
    if window is None:
        if how != "inner":
            raise DefinitionError(
                f'with window=None a partner may always still come, so how="{how}" could never give up on '
                'one; use how="inner", or window=Within(before, after)'
            )
        logic = IntervalJoin(None, how, None if ttl is None else milliseconds(ttl, "ttl", positive=True))
        return logic, Timing(None if ttl is None else Moments(), has_late_items=False), str(logic)
    if ttl is not None:
        raise DefinitionError("ttl= is for window=None, as a window says how long items stay; remove it")
    if isinstance(window, Within):
        return IntervalJoin(window, how), Timing(Moments()), str(window)
    try:
        fixed = as_window(window)
    except DefinitionError as error:
        if hasattr(window, "size"):  # It is the right kind, with wrong numbers.
            raise
        raise DefinitionError(f"a join's window must be {_CHOICES}, not {window!r}") from error
    if isinstance(fixed, Session):
        raise DefinitionError(f"a join needs {_CHOICES}, not sessions")
    return Join(fixed, how), Timing(fixed, leads_by=fixed.last_end(0)), str(fixed)

"""When a node's errors are too many."""

from bisect import bisect_left

from streamproc.resilience.settings import ErrorLimitsSettings
from streamproc.resilience.tally import Totals


def broken_limit(limits: ErrorLimitsSettings, totals: Totals) -> str | None:
    """Which limit these counts break, and at which row, in words for an operator."""
    rows, errors = totals
    period = "" if limits.window is None else f" of the last {limits.window:g} s"
    if limits.max_errors is not None and errors > limits.max_errors:
        return f"max_errors={limits.max_errors} broke at row {rows:,}{period}, with {errors:,} errors"
    if limits.max_percent is not None and rows >= max(limits.min_rows, 1):
        percent = errors * 100 / rows
        if percent > limits.max_percent:
            return (
                f"max_percent={limits.max_percent:g} broke at row {rows:,}{period}, "
                f"with {errors:,} errors ({percent:.4g} %)"
            )
    return None


def errors_to_spare(limits: ErrorLimitsSettings, totals: Totals, most: int) -> int:
    """How many more errors, up to `most`, break no limit, whatever good rows come between them."""

    def breaks(more: int) -> bool:
        worst = Totals(max(totals.seen + more, limits.min_rows), totals.bad + more)
        return broken_limit(limits, worst) is not None

    return bisect_left(range(1, most + 1), True, key=breaks) if breaks(most) else most


def rows_until_judged(limits: ErrorLimitsSettings, totals: Totals) -> int | None:
    """How many rows are missing before the share of errors is first looked at."""
    missing = limits.min_rows - totals.seen
    return missing if missing > 0 and limits.max_percent is not None else None


def good_rows_until_broken(limits: ErrorLimitsSettings, totals: Totals) -> int | None:
    """Good rows break a limit only by reaching `min_rows` with too many errors behind them."""
    return (
        rows_until_judged(limits, totals)
        if broken_limit(limits, Totals(limits.min_rows, totals.bad))
        else None
    )

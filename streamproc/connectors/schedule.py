"""When a polling source looks for input."""

from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from streamproc.model.errors import DefinitionError


class Cron:
    def __init__(self, expression: str, time_zone: str) -> None:
        from cronsim import CronSimError

        self._expression = expression
        try:
            self._zone = ZoneInfo(time_zone)
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            raise DefinitionError(
                f'time_zone={time_zone!r} is unknown; use a name like "Europe/Oslo"'
            ) from None
        try:
            self.after(0)
        except (CronSimError, AttributeError, StopIteration) as error:
            raise DefinitionError(
                f'cron={expression!r} is no schedule ({str(error) or "it never comes"}); "0 6 * * 1-5" is one'
            ) from None

    def after(self, now: float) -> float:
        """The first time that is later than `now`."""
        from cronsim import CronSim

        times = (
            each.timestamp() for each in CronSim(self._expression, datetime.fromtimestamp(now, self._zone))
        )
        # A fixed time of day means its first coming, which is past during the hour that autumn repeats.
        return next(time for time in times if time > now)

"""The longest that the stages' own retry and breaker options may have made work wait."""


class Backoffs:
    def __init__(self) -> None:
        self.seconds = 0.0  # Waits that overlap count once.
        self._until = 0.0

    def add(self, start: float, seconds: float) -> None:
        until = max(self._until, start + seconds)
        self.seconds += until - max(self._until, start)
        self._until = until

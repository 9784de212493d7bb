"""The clock of a test."""


class FakeClock:
    """Stands still until it is moved."""

    def __init__(self, start: float = 0.0) -> None:
        self.time = start

    def now(self) -> float:
        return self.time

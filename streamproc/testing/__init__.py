"""Runs a topology in memory on a fake clock, with the engine that runs it on Kafka."""

from streamproc.testing.clock import FakeClock
from streamproc.testing.driver import Driver

__all__ = ["Driver", "FakeClock"]

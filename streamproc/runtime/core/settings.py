"""How one worker is asked to run."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    nodes: Sequence[str] = ()  # None of them means all.
    until_done: bool = False
    flush: bool = False
    grace: float = 25.0  # Kubernetes allows 30 s by default.
    instance_id: str | None = None
    process: int = 0  # Which of `--processes` this is.
    http: str | None = None
    accept_data_loss: bool = False

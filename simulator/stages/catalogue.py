"""The stages that a scenario draws from."""

from typing import Final

from simulator.stages.calls import Batch, Call, GuardedCall, Spread
from simulator.stages.ends import File
from simulator.stages.holding import Holding
from simulator.stages.intervals import IntervalJoin
from simulator.stages.lines import Plain
from simulator.stages.stage import ItemStage, Stage
from simulator.stages.state import Aggregate, Count, Join, Lookup
from simulator.stages.tables import TableJoin
from simulator.stages.timers import Reminders, Running

# A topology is a row of up to two of these,
LINKS: Final[list[type[ItemStage]]] = [Call, GuardedCall, GuardedCall, Batch, Spread, Count]
# and then perhaps one of these.
ENDS: Final[list[type[Stage]]] = [
    Aggregate,
    Aggregate,
    Join,
    IntervalJoin,
    TableJoin,
    Lookup,
    File,
    Reminders,
    Reminders,
    Running,
    Holding,
]
# Or it begins with one of these, and has nodes behind it that can be chained.
HEADS: Final[list[type[ItemStage]]] = [Plain, Plain, Spread, Call, GuardedCall, Batch, Count]

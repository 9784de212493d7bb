"""The generator behind the engine's jitter and random ids. None of them is a secret.

It is not that of `random`, so that workers whose user code seeds that do not retry in step. Any thread may
use it, and only the simulator seeds it.
"""

import os
from random import Random
from typing import Final

chance: Final = Random()
os.register_at_fork(after_in_child=chance.seed)

"""Makes Python's cycle collector run less often while a worker does."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

# Python's default is 700 or 2,000 new objects, fewer than one poll brings. Each pass would then walk
# records that are about to be freed anyway.
_NEW_OBJECTS: Final = 100_000


@contextmanager
def rare_collections() -> Iterator[None]:
    before = gc.get_threshold()
    if 0 < before[0] < _NEW_OBJECTS:
        gc.set_threshold(_NEW_OBJECTS, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)

"""How a value in state carries its version: from version 2 on as `["v",2,value]`, and before that not at all.

To a release without versions `v` is an unknown tag, so it refuses the value rather than misread it.
"""

from typing import Final

_START: Final = b'["v",'


def with_version(version: int, tagged: bytes) -> bytes:
    return tagged if version == 1 else b"%b%d,%b]" % (_START, version, tagged)


def split_version(stored: bytes) -> tuple[int, bytes]:
    if stored.startswith(_START):
        version, _, rest = stored[len(_START) :].partition(b",")
        if version.isdigit() and rest.endswith(b"]"):
            return int(version), rest[:-1]
    return 1, stored

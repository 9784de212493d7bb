"""What to write instead, for the slips that come of a value being a dict in one place and typed in another.

They are worked out from the error alone, and only when it is put into words.
"""

import re
from typing import Any, Final

# What our own results come to as JSON, with an annotation that brings each back.
_RESULTS: Final = {
    frozenset({"key", "left", "right"}): "Joined",
    frozenset({"key", "start", "end", "value"}): "WindowResult",
    frozenset({"key", "start", "end", "value", "final"}): "Update",
}
_SUBSCRIPTED: Final = re.compile(rf"'({'|'.join(_RESULTS.values())})' object is not subscriptable")
_ATTRIBUTES: Final = {"Joined": ".left or .right"}


def hint_for(error: BaseException) -> str | None:
    if type(error) is AttributeError and type(error.obj) is dict and error.name:
        return _for_attribute(error.obj, error.name)
    if type(error) is TypeError and (found := _SUBSCRIPTED.fullmatch(str(error))):
        attributes = _ATTRIBUTES.get(found[1], ".key or .value")
        return f"this function gets the {found[1]} itself, so write {attributes}"
    return None


def _for_attribute(value: dict[Any, Any], name: str) -> str | None:
    if result := _RESULTS.get(frozenset(value)):
        write = f'["{name}"]' if name in value else " or ".join(f'["{each}"]' for each in value)
        return (
            f"without an annotation the {result} comes as a dict, so write {write},"
            f" or annotate the parameter with {result}"
        )
    if name in value:
        return (
            f'the value is a dict, so write ["{name}"], or name its class in the annotation,'
            " as in Order or Joined[Order, Payment]"
        )
    return None

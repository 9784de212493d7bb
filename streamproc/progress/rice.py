"""Rice coding of the unsettled offsets in a checkpoint.

Chosen because its size has a bound that follows from the count and the span alone, and that bound
never grows when an offset is removed. So the replay window can promise at admission that the
metadata will fit, in whatever order items settle.
"""

import base64
from collections.abc import Sequence


def _cheapest(count: int, span: int) -> tuple[int, int]:
    """The bound in bits, and the remainder width that gives it."""
    gaps = span - count
    return min((count * (width + 1) + (gaps >> width), width) for width in range(gaps.bit_length() + 1))


def size(count: int, span: int) -> int:
    """The most bits that `count` distinct numbers below `span` take."""
    return _cheapest(count, span)[0]


def fits(count: int, span: int, bits: int) -> bool:
    """Whether any `count` distinct numbers below `span` encode in `bits`."""
    if span <= bits:
        return True
    # One width, at or beside the cheapest, is enough for a bound. This runs for every item.
    gaps = span - count
    width = (gaps // count >> 1).bit_length()
    return count * (width + 1) + (gaps >> width) <= bits


def encode(numbers: Sequence[int], span: int) -> str:
    """`numbers` ascend, and lie in `range(span)`."""
    _, width = _cheapest(len(numbers), span)
    codes, previous = [], -1
    for number in numbers:
        quotient, remainder = divmod(number - previous - 1, 1 << width)
        codes.append("0" * quotient + format(1 << width | remainder, "b"))
        previous = number
    bits = "".join(codes)
    size = -(-len(bits) // 8)
    return base64.b64encode(int(bits.ljust(size * 8, "0"), 2).to_bytes(size)).decode()


def decode(text: str, count: int, span: int) -> list[int]:
    _, width = _cheapest(count, span)
    data = base64.b64decode(text, validate=True)
    bits = format(int.from_bytes(data), f"0{len(data) * 8}b")
    numbers, previous, position = [], -1, 0
    for _ in range(count):
        stop = bits.index("1", position)
        remainder = int(bits[stop : stop + width + 1], 2) - (1 << width)
        previous += 1 + ((stop - position) << width) + remainder
        numbers.append(previous)
        position = stop + width + 1
    return numbers

"""Sticky assignment, for a log that has no Kafka to do it."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import TypeVar

Member = TypeVar("Member")


def sticky_shares(
    count: int, members: Sequence[Member], owners: Mapping[int, Member]
) -> dict[Member, list[int]]:
    """Even shares of `count` partition numbers, in which owners keep all that they can.

    The first members get the larger shares. The result stays the same while numbers go where it says.
    """
    least, larger = divmod(count, len(members))
    sizes = {member: least + (rank < larger) for rank, member in enumerate(members)}
    shares: dict[Member, list[int]] = {member: [] for member in members}
    spare = []
    for number in range(count):
        owner = owners.get(number)
        if owner is not None and len(shares[owner]) < sizes[owner]:
            shares[owner].append(number)
        else:
            spare.append(number)
    left = iter(spare)
    return {member: [*kept, *islice(left, sizes[member] - len(kept))] for member, kept in shares.items()}

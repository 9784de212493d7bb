"""What the fixture of typed values in topics and in state holds."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field

from streamproc.connectors.codecs import JSON
from streamproc.windows.values import StateCodec


class Size(Enum):
    SMALL = "s"


class Payment(BaseModel):
    cents: int = Field(0, validation_alias="AmountInCents")
    note: str | None = Field(None, serialization_alias="Note")
    rate: Decimal = Field(Decimal(1), alias="Rate")


@dataclass
class Parcel:
    id: UUID
    size: Size
    numbers: tuple[int, int, float, Decimal]
    times: tuple[date, time, datetime, datetime, datetime, timedelta]
    shelves: dict[int, frozenset[str]]
    payments: list[Payment]


PAYMENT = Payment(AmountInCents=1250, note="fragile", Rate=Decimal("1.10"))
VALUES = {
    "plain": {"text": "é\n", "whole": 2**64 - 1, "real": 0.1 + 0.2, "nothing": None},
    "model": PAYMENT,
    "dataclass": Parcel(
        UUID(int=7),
        Size.SMALL,
        (2**64 - 1, -(2**63), 1e22, Decimal("0.12345678901234567890123")),
        (
            date(2024, 2, 29),
            time(1, 2, 3, 400_000),
            datetime(2024, 1, 1, 0, 0, 0, 5),
            datetime(2024, 1, 1, tzinfo=UTC),
            datetime(2024, 7, 1, tzinfo=ZoneInfo("Europe/Oslo")),
            timedelta(1, 2, 3),
        ),
        {3: frozenset({"a"})},
        [PAYMENT],
    ),
}
STATE = StateCodec([Parcel])


def written():
    return {
        name: {"topic": JSON.encode(value).decode(), "state": STATE.encode(value).decode()}
        for name, value in VALUES.items()
    }

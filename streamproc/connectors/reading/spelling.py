"""How a file spells its values, and numbers as people write them, respelled as validation expects them.

Text that is no number at all comes back unchanged, for validation to refuse.
"""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Final, Literal

DecimalMark = Literal[".", ","]
MAX_SPELLING: Final = 100  # Characters. Nothing longer is a number or a date that needs respelling.


class UnclearCell(Exception):
    """Reading the cell would be a guess. The message names the way out."""


@dataclass(frozen=True)
class Spelling:
    decimal: DecimalMark | None
    day_first: bool | None
    two_digit_years_from: int
    missing: frozenset[str]


def _number_pattern(mark: str, gap: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{gap} '])\d{{3}}(?:(?P=gap)\d{{3}})*"
    return re.compile(
        rf"(?P<sign>[+-]?)(?P<whole>\d*|{grouped})(?:[{mark}](?P<fraction>\d+))?"
        r"(?(gap)|(?P<exponent>[eE][+-]?\d{1,2})?)",
        re.ASCII,
    )


_NUMBERS: Final = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TYPOGRAPHY: Final = str.maketrans("\u2212\u2019\u00a0\u202f", "-'  ")
_ROUNDED_FROM: Final = 10**11  # From here a spreadsheet shows, and saves, 1.23457E+11.


def respell_number(text: str, decimal: DecimalMark | None, *, whole: bool, prefer_point: bool) -> str:
    """With `prefer_point`, 1.234 is a fraction unless `decimal` says otherwise or it has to be `whole`."""
    if len(text) > MAX_SPELLING:
        return text
    if text.lstrip("+-").lower() in ("nan", "inf", "infinity"):  # JSON would turn it into null.
        raise UnclearCell(f"{text!r} is no finite number; if it means no value, list it in Files(missing=)")
    plain = text.translate(_TYPOGRAPHY)
    readings = {}
    for mark, pattern in _NUMBERS.items():
        if (parts := pattern.fullmatch(plain)) and (parts["whole"] or parts["fraction"]):
            digits = re.sub(r"\D", "", parts["whole"]) or "0"
            fraction = f".{parts['fraction']}" if parts["fraction"] else ""
            readings[mark] = Decimal(parts["sign"] + digits + fraction + (parts["exponent"] or ""))
    if not readings:
        return text
    if decimal is None and len(set(readings.values())) > 1 and (whole or "," in plain or not prefer_point):
        point, comma = readings.values()
        raise UnclearCell(f'{text!r} could be {point:f} or {comma:f}; set Files(decimal=".") or decimal=","')
    number = readings.get(decimal) if decimal else next(iter(readings.values()))
    if number is None:
        raise UnclearCell(f'{text!r} is no number with decimal="{decimal}"')
    if whole and abs(number) >= _ROUNDED_FROM and "E+" in str(number):
        raise UnclearCell(f"{text!r} may have lost its last digits in a spreadsheet; save it in full")
    return f"{number:f}"

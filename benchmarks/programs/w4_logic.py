"""W4's steps. Every Python program in the benchmarks calls these same functions."""

from typing import Any

TIERS = {f"k{number}": ("gold", "silver", "bronze")[number % 3] for number in range(10_000)}


def validate(order: Any) -> Any:
    if order["cents"] < 0:
        raise ValueError("negative amount")
    return order


def price(order: Any) -> Any:
    order["total"] = order["cents"] * 120 // 100
    return order


def enrich(order: Any) -> Any:
    order["tier"] = TIERS[order["customer"]]
    return order


def screen(order: Any) -> Any:
    return None if order["n"] % 10 == 3 else order


def is_large(order: Any) -> Any:
    return order["total"] >= 600


def error_row(order: dict[str, Any], error: Exception) -> dict[str, Any]:
    """For programs that have no error hop: a row with the fields of streamproc's."""
    codes = type(error).__name__
    return order | {
        "error_count": 1,
        "error_description": str(error),
        "error_fields": "",
        "error_codes": codes,
    }

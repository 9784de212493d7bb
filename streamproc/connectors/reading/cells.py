"""One cell, made ready for the field that it belongs to."""

from typing import Any, Final

from streamproc.connectors.reading.dates import respell_date
from streamproc.connectors.reading.fields import Field
from streamproc.connectors.reading.spelling import Spelling, respell_number

ABSENT: Final = object()  # The field is left out of the row, so that its default applies.
GAP: Final = "\x1f"  # Joins a row's cells, so that one match tells that none of them needs work.

_ISO_DATE: Final = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?)?"


def ready_pattern(field: Field | None, spelling: Spelling, *, prefer_point: bool) -> str:
    """A regular expression for cells that `prepare` would leave as good as unchanged."""
    if field is None or field.kind == "own":
        return f"[^{GAP}]*"
    if field.kind == "number" and (spelling.decimal == "." or (spelling.decimal is None and prefer_point)):
        return r"-?[0-9]+(?:\.[0-9]+)?"
    if field.kind in ("whole", "number"):
        return "-?[0-9]+"
    if field.kind == "date":
        return _ISO_DATE
    if any(not isinstance(choice, str) for choice in field.choices):
        return "(?!)"
    return rf"\S[^{GAP}]*+(?<!\s)"


def prepare(cell: str, field: Field, spelling: Spelling, *, prefer_point: bool) -> Any:
    """The value to validate, or `ABSENT`. Raises `UnclearCell`."""
    if field.kind == "own":
        return cell
    text = cell.strip()
    if text in spelling.missing:
        if field.nullable:
            return None
        return text if field.required or (field.kind == "text" and not text) else ABSENT
    if field.kind in ("whole", "number"):
        return respell_number(text, spelling.decimal, whole=field.kind == "whole", prefer_point=prefer_point)
    if field.kind == "date":
        return respell_date(text, spelling.day_first, spelling.two_digit_years_from)
    return next((choice for choice in field.choices if str(choice) == text), text)

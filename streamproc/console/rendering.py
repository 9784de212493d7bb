"""The templates, and how values are written in them. All text is escaped, and made inert first."""

import re
import time
from collections.abc import Iterator, Mapping
from typing import Any, Final
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup, escape

from streamproc.console.attention import state_of
from streamproc.console.charts import chart
from streamproc.metadata import control
from streamproc.metadata.held_keys import HOLDS_KEY
from streamproc.ops.breakers import outsiders
from streamproc.ops.letters import short_keys
from streamproc.ops.status import SLOW_CALL_SECONDS
from streamproc.ops.text import Payload, duration, inert, moment, plural, shorten
from streamproc.topology.picture import LONGEST_LABEL, LONGEST_NAME

MOST_SHOWN: Final = 100_000  # Characters of a value.
_DEEPEST_INDENT: Final = 20
_JSON_TOKEN: Final = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|\{\s*\}|\[\s*\]|[{}\[\],]|[^\s"{}\[\],]+')


def json_pieces(text: str) -> Iterator[tuple[str, str]]:
    """Valid JSON, indented, as pairs of kind and text. Unparsed, it loses no digit and no repeated key."""
    depth = 0

    def new_line() -> str:
        return "\n" + "  " * min(depth, _DEEPEST_INDENT)

    for found in _JSON_TOKEN.finditer(text):
        token = found[0]
        if found[2]:
            yield from [("name", found[1]), ("", ": ")]
        elif token in ("{", "[", ","):
            depth += token != ","
            yield "", token + new_line()
        elif token in ("}", "]"):
            depth -= 1
            yield "", new_line() + token
        else:
            yield "string" if found[1] else "" if token[0] in "{[" else "literal", token


def editable(value: Payload) -> str:
    return "".join(text for _, text in json_pieces(value.text)) if value.encoding == "json" else value.text


def rate(per_second: float) -> str:
    """A count, as in the chart of lag, has no decimals."""
    return (
        f"{per_second:.1f}" if isinstance(per_second, float) and 0 < per_second < 10 else f"{per_second:,.0f}"
    )


def compact(count: float) -> str:
    """For the picture, where there is room for five characters."""
    for suffix, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size:
            return f"{count / size:.{int(count < 10 * size)}f}{suffix}"
    return f"{count:.0f}"


def link(path: str, fields: Mapping[str, Any], **changes: Any) -> str:
    query = urlencode({name: each for name, each in {**fields, **changes}.items() if each}, doseq=True)
    return f"{path}?{query}" if query else path


def _as_text(value: object) -> object:
    if isinstance(value, Markup | jinja2.Undefined):
        return value
    return "" if value is None else inert(str(value), keep="\n\t")


templates: Final = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters |= {
    "ago": lambda when: f"{duration(time.time() - when)} ago",
    "chart": chart,
    "compact": compact,
    "duration": duration,
    "editable": editable,
    "exact": escape,  # For a form's field, which has to come back as it went.
    "json_pieces": json_pieces,
    "moment": moment,
    "number": "{:,}".format,
    "plural": plural,
    "rate": rate,
    "sentence": lambda text: text[:1].upper() + text[1:] + ("" if text.endswith(".") else "."),
    "shorten": shorten,
    "text": lambda data: Payload.of(data, maybe_json=False),
}
templates.globals |= {
    "link": link,
    "outsiders": outsiders,
    "short_keys": short_keys,
    "state_of": state_of,
    "HALT": control.HALT,
    "HOLDS_KEY": HOLDS_KEY,
    "PAUSE": control.pause_key(),
    "LONGEST_NAME": LONGEST_NAME,
    "LONGEST_LABEL": LONGEST_LABEL,
    "MOST_SHOWN": MOST_SHOWN,
    "SLOW_CALL_SECONDS": SLOW_CALL_SECONDS,
}

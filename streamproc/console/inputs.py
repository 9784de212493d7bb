"""What a request may say. An unknown field is refused: a misspelt filter must not widen a retry."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, Final, Self, TypeVar
from urllib.parse import parse_qsl

import orjson
from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from streamproc.metadata.dead_letters import clip
from streamproc.model.errors import DefinitionError
from streamproc.ops.letters import MOST_IDS, WAITING, Selection, parse_time
from streamproc.ops.lineage import MOST_ITEMS

MOST_BODY_BYTES: Final = 4 << 20

Text = Annotated[str, Field(min_length=1, max_length=1_000)]
Model = TypeVar("Model", bound=BaseModel)


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Steering(Input):
    node: Text | None = None


class Paging(Input):
    page: int = Field(1, ge=1, le=10**9)
    limit: int = Field(50, ge=1, le=1_000)

    @property
    def skip(self) -> int:
        return (self.page - 1) * self.limit

    def within(self, total: int) -> Self:
        """The last page, if this one has been emptied."""
        return self.model_copy(update={"page": min(self.page, max(total - 1, 0) // self.limit + 1)})


class Filter(Input):
    node: Text | None = None
    ids: list[Text] = Field([], min_length=1, max_length=MOST_IDS)
    error: Text | None = None
    since: Text | float | None = None
    until: Text | float | None = None
    search: Text | None = None
    error_type: Text | None = None
    key: Annotated[str, Field(min_length=1)] | None = None

    def selection(self, status: str = WAITING) -> Selection:
        since, until = parse_time(self.since, "since"), parse_time(self.until, "until", end=True)
        return Selection(
            self.node, self.ids, self.error, since, until, self.search, status, self.error_type, self.key
        )


class Listing(Filter, Paging):
    status: Text = WAITING
    action: Text | None = None

    def selection(self, status: str = WAITING) -> Selection:
        return replace(super().selection(status), action=self.action)


class Cancel(Filter):
    all: bool = False
    dry_run: bool = False


class Retry(Cancel):
    rate: float | None = None
    value: str | None = None  # The corrected value's text.
    raw: bool = False
    base64: bool = False  # The text spells bytes, which are sent raw.


class Trace(Input):
    key: Text | None = None
    id: Text | None = None  # A correlation id, or a dead letter's.
    limit: int = Field(MOST_ITEMS, ge=1, le=1_000)


def parse(model: type[Model], fields: object) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        name = clip(str(first["loc"][0]), 100) if first["loc"] else "the body"
        if first["type"] == "extra_forbidden":
            known = ", ".join(model.model_fields) or "none"
            raise DefinitionError(f'there is no field "{name}"; the fields here are: {known}') from None
        raise DefinitionError(f"{name}: {first['msg']}") from None


def fields_of(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Of a query or a form, where a box that is left empty says nothing."""
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in ("ids", "ticked"):
            fields.setdefault(name, []).append(value)
        elif value or name == "value":
            fields[name] = value.replace("\r\n", "\n")  # As a browser sends every line break.
    return fields


async def form_of(request: web.Request) -> list[tuple[str, str]]:
    try:
        return parse_qsl((await request.read()).decode(), keep_blank_values=True, max_num_fields=2 * MOST_IDS)
    except ValueError:
        raise DefinitionError("the form is not UTF-8 text, or has too many fields") from None


async def json_of(request: web.Request) -> dict[str, Any]:
    try:
        fields = orjson.loads(await request.read() or b"{}")
    except orjson.JSONDecodeError as error:
        raise DefinitionError(f"the body is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise DefinitionError("the body has to be a JSON object")
    return fields

"""A value reaches the next node as it left, or its item fails and the error names the field."""

import json
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, TypedDict
from zoneinfo import ZoneInfo

import faust
import pydantic
import pytest
from pydantic import AfterValidator, AliasPath, BaseModel, Field, Json, RootModel, SecretStr, computed_field

from streamproc import Chunk, Files, Joined, Record, Topology, Tumbling, WindowResult
from streamproc.testing import Driver

BIG = 89000000000000000017
LONG = "0.12345678901234567890123"


class Aliased(BaseModel, extra="forbid"):
    cents: int = Field(0, validation_alias="AmountInCents")
    note: str | None = Field(None, serialization_alias="Note")
    town: str = Field("", validation_alias=AliasPath("address", "lines", 1))

    @computed_field
    def euros(self) -> float:
        return self.cents / 100


class Computed(BaseModel):
    cents: int

    @computed_field
    def euros(self) -> float:
        return self.cents / 100


class Open(Computed, extra="allow"): ...


class Closed(Computed, extra="forbid"): ...


class Swapped(BaseModel):
    a: int = Field(serialization_alias="b")
    b: int = Field(serialization_alias="a")


@pydantic.dataclasses.dataclass
class Checked:
    number: int = Field(0, alias="Number")


@dataclass
class Outer:
    _id: int
    inner: dict[str, list[Aliased | None]]


class Packed(BaseModel):
    body: Json[list[int]]


class Renamed(faust.Record):
    size: int = faust.models.fields.IntegerField(input_name="in", output_name="out", required=False)


class Login(BaseModel):
    token: SecretStr | None = None
    hidden: int = Field(0, exclude=True)
    at: datetime | None = None
    anything: Any = None
    ratio: float | None = None


ALIASED = Aliased(AmountInCents=1250, note="fragile", address={"lines": ["1 Quay", "Leith"]})
TWICE = datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Oslo"), fold=1)


def direct(app, stream):
    return stream


def across(annotation, value, between=direct):
    """What the second node got, and the first one's dead letters."""
    got = []

    def second(value: annotation) -> None:
        got.append(value)

    app = Topology("t", on_item_failure="dead_letter")
    between(app, app.topic("in").transform("first", lambda _: value)).deliver("second", second)
    with Driver(app) as driver:
        driver.send("in", 1, key="k")
        driver.flush()
        assert not driver.dead_letters("second")
        return got, driver.dead_letters("first")


@pytest.mark.parametrize(
    "value",
    [
        ALIASED,
        Computed(cents=1),
        Open(cents=1, other=2),
        Closed(cents=1),
        Swapped(a=1, b=2),
        Checked(Number=3),
        Outer(BIG, {"a": [None, ALIASED]}),
        RootModel[list[Aliased]]([ALIASED]),
        Packed(body="[1]"),
        Renamed(size=3),
        Login(anything={"a": [BIG]}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_typed_value_arrives_equal(value):
    assert across(type(value), value) == ([value], [])


def test_what_the_manual_says_is_converted_is_no_failure():
    (got,), _ = across(Login, Login(at=TWICE, anything=date(2024, 1, 1), ratio=float("nan")))
    assert (got.at.isoformat(), got.anything, got.ratio) == (TWICE.isoformat(), "2024-01-01", None)


WAYS = {
    "route": (lambda app, s: s.route("way", {"all": lambda _: True})["all"], lambda t: t, lambda v: v),
    "lookup": (
        lambda app, s: s.lookup("way", app.table("table")),
        lambda t: Joined[t, Any],
        lambda v: v.left,
    ),
    "join": (
        lambda app, s: app.topic("in").join("way", s, window=Tumbling(10)),
        lambda t: Joined[Any, t],
        lambda v: v.right,
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_rules_hold_through_a_node_that_passes_values_on(way):
    between, declared, find = WAYS[way]
    assert list(map(find, across(declared(Aliased), ALIASED, between)[0])) == [ALIASED]
    got, letters = across(declared(Login), Login(token="made-up"), between)
    assert (got, len(letters)) == ([], 1)


def test_a_windows_result_arrives_equal():
    def keep(app, stream):
        def fold(_: Aliased | None, item: Aliased) -> Aliased:
            return item

        return stream.aggregate("last", window=Tumbling(10), initial=lambda: None, fold=fold)

    assert [result.value for result in across(WindowResult[Aliased], ALIASED, keep)[0]] == [ALIASED]


@dataclass
class Deposit:
    cents: int


@dataclass
class Withdrawal:
    cents: int


@dataclass
class Entry:
    events: list[Deposit | Withdrawal] = field(default_factory=list)
    when: date | str = ""
    tries: int = field(default=0, init=False)


class Price(BaseModel):
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]


class PriceDict(TypedDict):
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]


def tried():
    entry = Entry()
    entry.tries = 1
    return entry


@pytest.mark.parametrize(
    ("annotation", "value", "named"),
    [
        (Login, Login(token="made-up"), 'field "token"'),
        (Login, {"token": SecretStr("made-up")}, 'field "token"'),
        (dict[str, list[Login]], {"a": [Login(token="made-up")]}, 'field "a.0.token"'),
        (Login, Login(hidden=1), 'field "hidden"'),
        (Entry, Entry([Deposit(1), Withdrawal(1)]), 'field "events.1"'),
        (Entry, Entry(when="2024-01-01"), 'field "when"'),
        (Entry, tried(), 'field "tries"'),
        (Deposit | Withdrawal, Withdrawal(1), "the value"),
        (Price, Price(cents=1), 'field "cents"'),
    ],
)
def test_a_value_that_cannot_be_kept_fails_its_item(annotation, value, named, caplog):
    got, (letter,) = across(annotation, value)
    assert not got
    assert f'{named} would not reach node "second"' in letter.error_message
    assert "made-up" not in repr(letter) + caplog.text


def test_a_step_that_declares_its_model_is_checked_too():
    def first(login: Login) -> Login:
        return login

    def second(login: Login) -> None: ...

    app = Topology("t", on_item_failure="dead_letter")
    app.topic("in").transform("first", first).deliver("second", second)
    with Driver(app) as driver:
        driver.send("in", {"token": "made-up"}, {})
        (letter,) = driver.dead_letters("first")
        assert 'field "token"' in letter.error_message
        assert driver.counts("second")["processed"] == 1


def test_plain_data_is_validated_by_the_next_node_as_any_input_is():
    assert across(PriceDict, {"cents": 1, "day": date(2024, 1, 1)})[0] == [{"cents": 100}]
    assert [price.cents for price in across(Price, Deposit(1))[0]] == [100]


def test_an_untyped_node_and_a_users_topic_get_the_aliases_and_no_secret():
    app = Topology("t")
    first = app.topic("in").transform("first", lambda _: [ALIASED, Login(token="made-up", hidden=1)])
    first.to_topic("out")
    first.transform("second", lambda value: value).to_topic("out")
    with Driver(app) as driver:
        driver.send("in", 1)
        aliased = {"cents": 1250, "Note": "fragile", "town": "Leith", "euros": 12.5}
        login = {"token": "**********", "at": None, "anything": None, "ratio": None}
        assert [record.value for record in driver.read("out")] == [[aliased, login]] * 2


def test_others_data_is_read_by_validation_aliases_alone(tmp_path):
    def first_field(value: Swapped) -> int:
        return value.a

    (tmp_path / "in.jsonl").write_text('{"a": 1, "b": 2}\n')
    app = Topology("t")
    streams = app.source("files", Files(str(tmp_path / "in.jsonl"))), app.topic("in").transform("copy")
    for number, stream in enumerate(streams):
        stream.transform(f"read{number}", first_field).to_topic("out")
    with Driver(app) as driver:
        driver.send("in", {"a": 1, "b": 2})
        driver.advance(1)
        assert [record.value for record in driver.read("out")] == [1, 1]


ROW = f'{{"id":{BIG},"rate":{LONG},"day":"1 Feb 2024"}}'


async def later(value):
    return value


def with_record(record: Record):
    return record


KINDS = {
    "fast": lambda app, s: s.transform("n", lambda value: value),
    "async": lambda app, s: s.transform("n", later),
    "record": lambda app, s: s.transform("n", with_record),
    "state": lambda app, s: s.transform("n", lambda v, ctx: ctx.state.setdefault("v", v), state=True),
    "aggregate": lambda app, s: s.aggregate("n", window=Tumbling(10), initial=int, fold=lambda _, v: v),
}
PASSING = {
    "errors": lambda app, s: s.transform("n", lambda _: 1 / 0).errors(),
    "lookup": lambda app, s: s.lookup("n", app.table("in")),
    "join": lambda app, s: s.join("n", s, window=Tumbling(10)),
}


@pytest.mark.parametrize("kind", [*KINDS, *PASSING])
def test_long_numbers_go_through_every_kind_of_node(kind, tmp_path):
    app = Topology("t")
    (KINDS | PASSING)[kind](app, app.topic("in")).to_jsonl("file", tmp_path / "out")
    with Driver(app) as driver:
        driver.send("in", ROW.encode(), key="k")
        driver.flush()
    written = (tmp_path / "out").read_text()
    assert f'"id":{BIG},"rate":{LONG if kind in PASSING else float(LONG)},' in written
    assert written.count(str(BIG)) == written.count('"id"')


def test_long_numbers_go_from_a_file_to_keys_steps_and_a_sheet(tmp_path):
    @dataclass
    class Row:
        id: int
        rate: Decimal
        day: date

    def typed(row: Row) -> Row:
        return row

    (tmp_path / "in.jsonl").write_text(ROW + "\n")
    app = Topology("t")
    rows = app.source("files", Files(str(tmp_path / "in.jsonl"), key="id"))
    rows.transform("typed", typed).to_topic("out")
    rows.to_csv("sheet", tmp_path / "out.csv")
    with Driver(app) as driver:
        driver.advance(1)
        (record,) = driver.read("out")
    assert (record.key, record.value) == (str(BIG), {"id": BIG, "rate": LONG, "day": "2024-02-01"})
    assert (tmp_path / "out.csv").read_text().split()[1].startswith(f"{BIG},{LONG},2024-02-01")


def test_a_json_key_keeps_its_digits():
    app = Topology("t", key_codec="json")
    app.topic("in").transform("n", lambda _, ctx: Record(1, key=[ctx.key + 1])).to_topic("out")
    with Driver(app) as driver:
        driver.send("in", 1, key=BIG)
        assert json.dumps(driver.read("out")[0].key) == f"[{BIG + 1}]"


def test_a_sources_position_keeps_its_digits():
    class Counter:
        finite = False

        def read(self, position, ctx):
            if "at" not in position:
                yield Chunk([0], {"at": BIG})
                raise ConnectionError
            yield Chunk([str(position["at"])], wait=3600)

    app = Topology("t")
    app.source("counter", Counter()).to_topic("out")
    with Driver(app) as driver:
        driver.advance(60)
        assert [record.value for record in driver.read("out")][:2] == [0, str(BIG)]

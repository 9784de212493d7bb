"""Error hops, from a failed item to the row that a later node reads."""

import csv
from dataclasses import dataclass
from datetime import date

import pytest

from streamproc import Backoff, DefinitionError, Files, ItemError, ItemRetry, NodeFailed, Record, Topology
from streamproc.testing import Driver
from tests.support.driving import Script, outcomes, values


@dataclass
class Sale:
    day: date
    amount: float


def validate(sale: Sale) -> Sale:
    return sale


def hopping(*steps, hop=None, **options):
    app = Topology("t")
    work = app.topic("in").transform("work", *steps, **options)
    work.to_topic("out")
    work.errors(**(hop or {})).to_topic("bad")
    return app


def test_case_27_a_bad_date_and_a_bad_number_make_one_row_that_names_both():
    with Driver(hopping(validate)) as driver:
        driver.send("in", Record({"day": "soon", "amount": "many", "note": 1}, key="k", headers={"h": "v"}))
        (record,) = driver.read("bad")
        assert outcomes(driver) == {"error_rows": 1}
    row = record.value
    assert (record.key, record.headers) == ("k", [("h", b"v")])
    assert (row["day"], row["amount"], row["note"]) == ("soon", "many", 1)
    assert (row["error_count"], row["error_fields"]) == (2, "day; amount")
    assert row["error_codes"].endswith("; float_parsing")
    assert ["date" in part for part in row["error_description"].split("; ")] == [True, False]


def test_a_step_names_fields_itself_and_the_row_is_the_nodes_input():
    def check(row):
        raise ExceptionGroup("", [ItemError("low", field="a", code="A1"), ItemError("high", field="b")])

    hop = {"count_field": None, "description_field": "why", "fields_field": "where", "codes_field": "code"}
    with Driver(hopping(lambda row: {"changed": True}, check, hop=hop)) as driver:
        driver.send("in", {"a": 1})
        assert values(driver, "bad") == [
            {"a": 1, "why": "low; high", "where": "a; b", "code": "A1; ItemError"}
        ]


@pytest.mark.parametrize(
    ("data", "kept"),
    [
        (b"{oops", {"raw": "{oops"}),
        (b"\xff", {"raw_base64": "/w=="}),
        (b"[1]", {"value": [1]}),
        (b"", {"raw": ""}),
    ],
)
def test_input_that_is_no_mapping_is_wrapped_and_loses_no_neighbour(data, kept):
    good = {"day": "2024-01-02", "amount": 1.5}
    with Driver(hopping(validate)) as driver:
        driver.send("in", good, data, good)
        (row,) = values(driver, "bad")
        assert (values(driver), row | kept) == ([good, good], row)


def test_an_item_takes_the_hop_only_once_its_retries_are_spent():
    step = Script({1: "TTS", 2: "T"})
    with Driver(hopping(step, item_retry=ItemRetry(max_retries=2, backoff=Backoff.none()))) as driver:
        driver.send("in", 1, 2)
        assert (values(driver), step.calls.count(2)) == ([1], 3)
        assert [(row["value"], row["error_codes"]) for row in values(driver, "bad")] == [(2, "Transient")]


def test_a_disabled_hop_gets_nothing_and_leaves_the_item_to_on_item_failure():
    with Driver(hopping(validate, hop={"enabled": False}, on_item_failure="skip")) as driver:
        driver.send("in", {})
        assert (values(driver, "bad"), outcomes(driver)) == ([], {"skipped": 1})
    with pytest.raises(NodeFailed):
        Driver(hopping(validate, hop={"enabled": False})).send("in", {})


def test_a_hop_and_on_item_failure_on_one_node_are_refused():
    with pytest.raises(DefinitionError, match="remove one"):
        Driver(hopping(validate, on_item_failure="skip"))


def test_a_hop_is_an_ordinary_stream_that_can_mend_rows_and_merge_them_back():
    app = Topology("t")
    work = app.topic("in").transform("work", validate)
    mended = work.errors().transform("mend", lambda row: {"day": row["day"], "amount": 0})
    work.merge("all", mended).to_topic("out")
    with Driver(app) as driver:
        driver.send("in", {"day": "2024-01-02", "amount": 1}, {"day": "2024-01-03"})
        assert sorted(row["amount"] for row in values(driver)) == [0, 1]


def test_a_deliver_and_a_route_have_hops_too():
    app = Topology("t")
    app.topic("in").deliver("send", Script("P")).errors().to_topic("bad")
    app.topic("in").route("sort", {"big": lambda row: row["n"] > 1}).errors().to_topic("bad")
    with Driver(app) as driver:
        driver.send("in", 1)
        assert sorted(row["error_codes"] for row in values(driver, "bad")) == ["TypeError", "ValueError"]


def test_each_kind_of_bad_row_in_a_file_reaches_the_csv_with_its_reason(tmp_path):
    lines = ["Day;Amount", "2024-01-31;1,5", "01/02/2024;1,234", "2024-01-31", "2024-01-31;=1+1"]
    (tmp_path / "in.csv").write_text("\n".join(lines))
    app = Topology("t")
    work = app.source("read", Files(tmp_path / "in.csv")).transform("work", validate)
    work.to_topic("out")
    work.errors().to_csv("rejected", tmp_path / "rejected.csv")
    with Driver(app) as driver:
        assert values(driver) == [{"day": "2024-01-31", "amount": 1.5}]
    with (tmp_path / "rejected.csv").open(newline="") as file:
        unclear, ragged, formula = csv.DictReader(file)
    assert (unclear["error_fields"], unclear["day"]) == ("day; amount", "01/02/2024")
    assert "day_first=" in unclear["error_description"]
    assert "decimal=" in unclear["error_description"]
    assert ragged["raw"] == "2024-01-31"
    assert "in.csv, line 4" in ragged["error_description"]
    assert (formula["amount"], formula["error_fields"]) == ("'=1+1", "amount")

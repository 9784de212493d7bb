"""`produce` and `tail`, and commands that are pointed at the wrong place."""

import pytest

from tests.ops.shop import Shop, invoke
from tests.support.waiting import wait_until


@pytest.fixture
def shop(embedded_site):
    return Shop(embedded_site)


def tail(shop, topic):
    return invoke(shop.site, "tail", *shop.file, topic, "--until-done", "--json")


def test_what_is_produced_comes_back_with_its_key_and_place(any_site):
    shop, topic = Shop(any_site), any_site.topic("in")
    lines = '\ufeff{"k": "ä", "n": 123456789012345678901234567890}\r\n\n{"k": 7}\n{"k": null}'
    assert (
        "wrote 3 records" in invoke(any_site, "produce", *shop.file, topic, "--key", "k", stdin=lines).stderr
    )
    rows = tail(shop, topic).rows
    assert [(row["key"], row["partition"], row["offset"]) for row in rows] == [
        ("ä", 0, 0),
        ("7", 0, 1),
        (None, 0, 2),
    ]
    assert rows[0]["value"]["n"] == 123456789012345678901234567890
    assert {"headers", "timestamp"} <= rows[0].keys()


def test_a_key_and_a_value_that_are_taken_from_fields_keep_their_digits(shop):
    number, fraction = "89000000000000000017", "0.12345678901234567890123"
    line = f'{{"k": {number}, "v": [{number}, {fraction}]}}'
    invoke(shop.site, "produce", *shop.file, "long", "--key", "k", "--value-field", "v", stdin=line)
    printed = tail(shop, "long")
    assert printed.rows[0]["key"] == number
    assert f"[{number},{fraction}]" in printed.stdout


def test_only_a_topic_that_nothing_reads_is_created_with_a_warning(embedded_site):
    file = embedded_site.write(
        """
        from streamproc import Topology

        app = Topology("rates")
        app.topic("orders").lookup("rate", app.table("currencies"), key=str).to_topic("priced")
        """
    )
    said = {
        topic: invoke(embedded_site, "produce", str(file), topic, stdin="1").stderr
        for topic in ("orders", "currencies", "curencies")
    }
    assert [topic for topic in said if "warning" in said[topic]] == ["curencies"]
    assert "it reads currencies, orders" in said["curencies"]


def test_raw_bytes_come_back_as_text_or_base64(shop):
    invoke(shop.site, "produce", *shop.file, "raw", "--raw", stdin=b"null\nplain\x1b\n\xff\xfe\n")
    assert [(row["value_encoding"], row["value"]) for row in tail(shop, "raw").rows] == [
        ("json", None),
        ("text", "plain\x1b"),
        ("base64", "//4="),
    ]
    assert "plain\\x1b" in invoke(shop.site, "tail", *shop.file, "raw", "--until-done").stdout


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("{", "line 2: not JSON"),
        ("{}", 'line 2: there is no field "k"'),
        ("1" * 2_000_000, "line 2: the topic"),
    ],
    ids=["broken", "keyless", "huge"],
)
def test_a_file_with_a_bad_line_writes_nothing(shop, line, said):
    data = shop.site.write(f'{{"k": 1}}\n{line}\n', "data.jsonl")
    assert said in invoke(shop.site, "produce", *shop.file, "in", data, "--key", "k", status=2).stderr
    assert "does not exist" in invoke(shop.site, "tail", *shop.file, "in", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [([], "name the TOPIC"), (["a topic"], "is not allowed"), (["in", "absent.jsonl"], "cannot read absent")],
)
def test_produce_refuses_what_it_cannot_use(shop, arguments, said):
    assert said in invoke(shop.site, "produce", *shop.file, *arguments, status=2).stderr


def test_tail_follows_a_topic_with_no_code_at_hand(shop):
    shop.fail("Declined")
    follower = shop.site.spawn("tail", "--topology", shop.site.name, shop.site.topic("in"))
    wait_until(lambda: follower.stdout)
    shop.order({"n": 1})
    wait_until(lambda: follower.stdout.endswith('1\t{"n": 1}\n'))


def test_a_field_can_be_the_value_and_a_null_in_it_is_a_tombstone(shop):
    lines = '{"id": 1, "row": {"a": 2}}\n{"id": 1, "row": null}'
    invoke(shop.site, "produce", *shop.file, "in", "--key", "id", "--value-field", "row", stdin=lines)
    assert [(row["key"], row["value"], row["value_encoding"]) for row in tail(shop, "in").rows] == [
        ("1", {"a": 2}, "json"),
        ("1", None, "none"),
    ]
    refused = invoke(shop.site, "produce", *shop.file, "in", "--value-field", "row", stdin="{}", status=2)
    assert 'no field "row" to take the value from' in refused.stderr


def test_creating_a_topic_that_the_topology_does_not_read_is_warned_of(shop):
    topic = shop.site.topic("in")
    assert "warning" not in invoke(shop.site, "produce", *shop.file, topic, stdin="1").stderr
    assert f"it reads {topic}" in invoke(shop.site, "produce", *shop.file, "typo", stdin="1").stderr


@pytest.mark.parametrize("command", [["status"], ["dlq", "list"]], ids=" ".join)
def test_looking_where_the_topology_has_never_run_is_warned_of(shop, command):
    assert "has never run at" in invoke(shop.site, *command, *shop.file).stderr
    shop.fail("Declined")
    assert "warning" not in invoke(shop.site, *command, *shop.file).stderr

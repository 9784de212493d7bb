import json

import pytest

from streamproc.ops.actions import local_operator
from tests.ops.shop import Shop, invoke
from tests.support.workers import Site


@pytest.fixture
def shop(embedded_site):
    return Shop(embedded_site)


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    """For commands that must change nothing."""
    with Site(tmp_path_factory.mktemp("failed"), "shop") as site:
        shop = Shop(site)
        shop.fail("Declined", "KeyError", "Declined", "ValueError")
        shop.do("dlq", "cancel", "--id", "send-0-3")
        yield shop


def test_a_retry_reruns_the_failed_node_alone_and_keeps_the_items_identity(any_site):
    shop = Shop(any_site)
    shop.fail("Declined")
    shop.fix()
    assert shop.do("dlq", "retry", "--node", "send", "--all").stdout == "retried 1 dead letter\n"
    assert (shop.letters(), shop.statuses()) == ([], ["queued"])
    shop.finish()
    first, second = shop.calls("send")
    assert second == first | {"manual": True}
    assert len(shop.calls("check")) == 1
    assert shop.statuses() == ["finished"]
    assert "none was retried" in shop.do("dlq", "retry", "--all").stdout


def test_a_letter_that_fails_again_comes_back_with_its_history(shop):
    (first,) = shop.fail("Declined")
    shop.do("dlq", "retry", "--id", first["id"], "--value", '{"n": 0,\n "fail": "KeyError"}')
    shop.finish()
    (second,) = shop.do("dlq", "show", "--all", "--json").rows
    assert (second["error_type"], second["manual_retries"], second["origin"]) == (
        "KeyError",
        1,
        first["origin"],
    )
    earlier, latest = second["history"]
    assert (earlier["status"], latest["status"], latest["action"]) == ("failed_again", "waiting", None)
    assert earlier["action"]["by"] == local_operator()
    assert earlier["action"]["corrected"] == '{"n":0,"fail":"KeyError"}'
    assert first["time"] <= earlier["action"]["time"] <= second["time"]
    assert shop.letters("--id", first["id"])[0]["value"] == {"n": 0, "fail": "Declined"}
    assert f"retry by {local_operator()}, with the value" in shop.do("dlq", "show", "--all").stdout


def test_a_corrected_value_comes_from_standard_input_or_goes_raw(shop):
    first, second = shop.fail("Declined", "Declined")
    shop.do("dlq", "retry", "--id", first["id"], "--value-file", "-", stdin='{"n": 9, "note": "a  \\" b"}')
    shop.do("dlq", "retry", "--id", second["id"], "--value", "not json", "--raw")
    shop.finish()
    assert shop.calls("send")[-1]["order"] == {"n": 9, "note": 'a  " b'}
    assert [(each["value"], each["step"]) for each in shop.letters()] == [("not json", "decode")]


def test_a_corrected_value_keeps_an_integer_that_no_float_holds(shop):
    (letter,) = shop.fail("Declined")
    number = 10**400 + 1
    shop.do("dlq", "retry", "--id", letter["id"], "--value", json.dumps({"n": number, "fail": "KeyError"}))
    shop.finish()
    assert [each["value"]["n"] for each in shop.letters()] == [number]


def test_letters_are_picked_by_error_time_and_text(failed):
    def keys(*filters):
        return "".join(letter["key"] for letter in failed.letters(*filters))

    middle = failed.letters()[1]["time"]
    assert keys() == keys("--since", "1h") == "012"
    assert keys("--error", "Declined") == keys("--error", "tests.ops.shop_topology.Declined") == "02"
    assert (keys("--since", middle), keys("--until", middle), keys("--until", "1h")) == ("12", "01", "")
    assert (keys("--search", "ORDER 2"), keys("--limit", 1), keys("--status", "cancelled")) == ("2", "0", "3")
    assert keys("--node", "check") == ""


def test_letters_are_grouped_by_error_with_the_largest_group_first(failed):
    groups = failed.letters("--group-by", "error")
    assert [(each["error_type"].split(".")[-1], each["count"]) for each in groups] == [
        ("Declined", 2),
        ("KeyError", 1),
    ]
    assert "order 2 is wrong" in failed.do("dlq", "list", "--group-by", "error").stdout


def test_a_cut_table_says_how_many_more_there_are(failed):
    assert "and 2 more" in failed.do("dlq", "list", "--limit", 1).stderr


def test_show_gives_the_users_frames_and_none_of_the_engines(failed):
    shown = invoke(failed.site, "dlq", "show", *failed.file, "--id", "send-0-0").stdout
    assert 'shop_topology.py", line' in shown
    assert shown.count('File "') == 1
    assert '{"n":0,"fail":"Declined"}' in shown


def test_requests_are_counted_by_status(failed):
    check, send = failed.do("status", "--requests", "--json").rows
    assert (check["finished"], send["waiting_manual_retry"], send["cancelled"], send["finished"]) == (
        4,
        3,
        1,
        0,
    )


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("retry --all --dry-run", 0, "would retry 3 dead letters"),
        ("cancel --error Declined --dry-run", 0, "would cancel 2 dead letters"),
        ("retry --error ValueError", 0, "no waiting dead letter matches"),
        ("retry", 2, "say which letters"),
        ("cancel --node send", 2, "say which letters"),
        ("retry --all --id send-0-0", 2, "not both"),
        ("retry --all --node sned", 2, 'no node "sned"; it has check, send'),
        ("retry --id send-0-0 --id send-0-99", 2, 'no dead letter "send-0-99"'),
        ("show --id nonsense", 2, 'no dead letter "nonsense"'),
        ("retry --id send-0-0 --node check", 2, 'is of node "send"'),
        ("retry --id send-0-0 --id send-0-3", 2, "send-0-3 is no longer waiting: cancel by"),
        ("cancel --error Decline", 2, "there are KeyError, ValueError, tests"),
        ("cancel --all --error=", 2, "it is empty"),
        ("cancel --search \udcff", 2, "UTF-8"),
        ("cancel --since soon", 2, "neither an age"),
        ("cancel --since 1h --until 2h", 2, "is after until"),
        ("retry --all --rate 0", 2, "the rate has to be"),
        ("retry --all --rate nan", 2, "the rate has to be"),
        ("retry --all --value 1", 2, "exactly one id"),
        ("retry --id send-0-0 --value {", 2, "is not JSON"),
        ("retry --id send-0-0 --raw", 2, "--raw goes with"),
        ("retry --id send-0-0 --value-file -", 2, "bytes a corrected record"),
    ],
)
def test_a_dry_run_or_a_slip_says_so_and_changes_nothing(failed, arguments, status, said):
    result = failed.do("dlq", *arguments.split(), status=status, stdin=json.dumps("x" * 2_000_000))
    assert said in result.output
    assert failed.statuses() == ["waiting", "waiting", "waiting", "cancelled"]


def test_what_a_terminal_would_obey_is_spelled_out(shop):
    hostile = "\x1b]0;title\x07\x9b2J\r\u202e"
    shop.order({"n": hostile, "fail": "Declined", "why": hostile})
    shop.finish()
    for command in ("list", "list --group-by error", "show --all", "list --json", "retry --all --dry-run"):
        printed = shop.do("dlq", *command.split()).stdout_bytes.decode()
        assert "]0;title" in printed
        assert not set(printed) & set("\x1b\x07\x9b\r\u202e")
    assert shop.letters()[0]["error_message"] == hostile

import time

import pytest

from streamproc import DefinitionError
from streamproc.ops.letter_index import LetterIndex
from streamproc.ops.letters import Selection, Summary, kept_key, key_labels, parse_time, place_of


@pytest.mark.parametrize(
    "text", ["2025-03-01T14:30", "2025-03-01 14:30:00Z", "2025-03-01T15:30+01:00", "1740839400"]
)
def test_a_time_is_in_utc_unless_it_says_otherwise(text):
    assert parse_time(text, "since") == 1_740_839_400


@pytest.mark.parametrize(("text", "age"), [("90s", 90), ("15m", 900), ("1.5h", 5400), ("7d", 604_800)])
def test_an_age_counts_back_from_now(text, age):
    before = time.time()
    assert before - 0.001 <= parse_time(text, "since") + age <= time.time() + 0.001


@pytest.mark.parametrize("text", ["yesterday", "15", "-5m", "1740839400000", "9" * 400 + "d", "01/02/2025"])
def test_any_other_time_is_refused_by_name(text):
    with pytest.raises(DefinitionError, match=r"^since: .* is neither an age"):
        parse_time(text, "since")


@pytest.mark.parametrize(
    ("text", "span"),
    [
        ("2025-03-01", 86_400),
        ("20250301", 86_400),
        ("2025-W09-6", 86_400),
        ("2025-03-01T14", 3600),
        ("2025-03-01 14:30 ", 60),
        ("2025-03-01T14:30-05:00", 60),
        ("20250301T1430Z", 60),
        ("2025-03-01 14:30:07Z", 1),
        ("2025-03-01 14:30:07.250Z", 0.001),
        ("2025-03-01T14:30:07.250000+00:00", 0),
        ("1740839400", 0),
    ],
)
def test_until_takes_in_the_whole_of_what_it_names(text, span):
    taken_in = parse_time(text, "until", end=True) - parse_time(text, "since")
    assert taken_in == pytest.approx(max(span - 1e-6, 0), abs=5e-7)


def test_the_first_and_the_last_day_can_be_given():
    since, until = parse_time("1970-01-01", "since"), parse_time("9999-12-31", "until", end=True)
    assert str(Selection(since=since, until=until)).endswith("01 00:00:00Z, until 9999-12-31 23:59:59Z")


def test_keys_that_differ_only_in_the_middle_are_told_apart_and_found_singly(index):
    keys = [f"{'a' * side}{middle}{'z' * side}" for side in (20, 400) for middle in "12"] + ["b" * 30 + "!"]
    letters = [
        Summary("c", 0, n, 0.0, "step", "E", "", key, "o", 1, 0, key_digest=digest)
        for n, (key, digest) in enumerate(map(kept_key, keys))
    ]
    index.add(letters)
    labels = key_labels(letters, 11)
    assert (len(set(labels.values())), labels["c-0-4"]) == (5, "bbbbb…bbbb!")
    assert [index.newest(Selection(key=key), 9) for key in keys] == [[each] for each in letters]


@pytest.mark.parametrize("search", ["émile", "ÉMILE", "ошибка"])
def test_a_search_ignores_case_beyond_ascii(index, search):
    index.add([letter := Summary("c", 0, 0, 0.0, "step", "E", "Ошибка", "Émile", "o", 1, 0)])
    assert index.newest(Selection(search=search), 9) == [letter]


def test_an_id_may_have_dashes_and_digits_in_its_node():
    assert place_of("step-2-0-17") == ("step-2", 0, 17)


@pytest.fixture
def index():
    index = LetterIndex()
    kinds = ["crm.NotFound", "NotFound", "KeyNotFound"]
    index.add(
        Summary("ab"[n % 2], 0, n, float(n), "step", kinds[n % 3], f"100% of {n}", f"Key{n}", f"o{n}", 1, 0)
        for n in range(3000)
    )
    yield index
    index.close()


def test_an_error_type_matches_whole_names_with_or_without_the_module(index):
    counts = [index.count(Selection(error=name)) for name in ("NotFound", "crm.NotFound", "Found", "%")]
    assert counts == [2000, 1000, 0, 0]
    assert index.count(Selection(error_type="NotFound")) == 1000


def test_a_search_is_for_plain_text_in_any_case(index):
    counts = [index.count(Selection(search=text)) for text in ("key2999", "% of 2999", "1_0", "' OR 1 --")]
    assert counts == [1, 1, 0, 0]


def test_groups_give_their_span_and_latest_message(index):
    (group,) = index.groups(Selection(node="a", error="crm.NotFound", since=10, until=30))
    assert group == ("a", "crm.NotFound", 4, 12, 30, "100% of 30")


def test_pages_and_the_walk_in_log_order_miss_nothing(index):
    selection = Selection(node="b")
    paged = [each.offset for skip in range(0, 1600, 400) for each in index.newest(selection, 400, skip)]
    walked = [each.offset for each in index.in_log_order(selection, "b", 0, index.last_seq())]
    assert walked == paged[::-1] == list(range(1, 3000, 2))


def test_the_running_counts_follow_changes_and_deletions(index):
    index.write("UPDATE letters SET status = 'cancelled' WHERE offset < ?", [(100,)])
    index.write("DELETE FROM letters WHERE offset < ?", [(40,)])
    assert index.tallies(Selection(status="all")) == index.tallies(Selection(status="all", since=0))
    assert index.count(Selection(status="cancelled")) == 60

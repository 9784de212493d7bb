"""Cron on the nights when clocks change."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from streamproc.connectors.schedule import Cron

OSLO = "Europe/Oslo"
CHANGES = [
    (OSLO, "2026-03-29T01:00Z"),
    (OSLO, "2026-10-25T01:00Z"),
    ("America/Havana", "2026-03-08T05:00Z"),  # Midnight is missing,
    ("America/Havana", "2026-11-01T05:00Z"),  # and comes twice.
    ("Australia/Lord_Howe", "2026-04-04T15:00Z"),  # By half an hour.
    ("Australia/Lord_Howe", "2026-10-03T15:30Z"),
]


def at(text):
    return datetime.fromisoformat(text).timestamp()


def following(expression, start, count):
    cron, time, found = Cron(expression, OSLO), at(start), []
    for _ in range(count):
        time = cron.after(time)
        found.append(f"{datetime.fromtimestamp(time, ZoneInfo(OSLO)):%d %H:%M %Z}")
    return found


def test_a_fixed_time_in_the_repeated_hour_comes_once():
    assert following("30 2 * * *", "2026-10-25T00:00+02:00", 2) == ["25 02:30 CEST", "26 02:30 CET"]
    assert following("30 2 * * *", "2026-10-25T02:10+01:00", 1) == ["26 02:30 CET"]
    assert following("15,45 2,3 * * *", "2026-10-25T02:00+01:00", 1) == ["25 03:15 CET"]


def test_fixed_times_in_the_missing_hour_come_once_as_it_ends():
    assert following("15,45 2 * * *", "2026-03-29T00:00+01:00", 2) == ["29 03:00 CEST", "30 02:15 CEST"]


def test_a_schedule_with_a_star_for_its_minute_or_hour_follows_the_clock():
    twice = ["25 02:00 CEST", "25 02:30 CEST", "25 02:00 CET", "25 02:30 CET"]
    assert following("*/30 2 * * *", "2026-10-25T00:00+02:00", 4) == twice
    assert following("*/30 2 * * *", "2026-03-29T00:00+01:00", 1) == ["30 02:00 CEST"]
    assert following("30 * * * *", "2026-10-25T02:00+02:00", 2) == twice[1::2]


@pytest.mark.parametrize(("zone", "change"), CHANGES)
@pytest.mark.parametrize(
    ("expression", "step"), [("* * * * *", 60), ("*/15 * * * *", 900), ("*/20 * * * * *", 20)]
)
def test_a_frequent_schedule_keeps_its_pace(zone, change, expression, step):
    cron = Cron(expression, zone)
    for now in range(int(at(change)) - 7200, int(at(change)) + 7200, 150):
        assert cron.after(now + 0.5) == now - now % step + step


@pytest.mark.parametrize(("zone", "change"), CHANGES)
@pytest.mark.parametrize(
    "expression", ["30 2 * * *", "0 0 * * *", "45 0-3 * * 0", "*/10 0-2 * * *", "0 30 2 * * *"]
)
def test_the_next_time_is_never_past_and_stays_the_same_until_it_comes(zone, change, expression):
    cron, due = Cron(expression, zone), 0
    for now in range(int(at(change)) - 7200, int(at(change)) + 7200, 300):
        due = due if due > now else cron.after(now)
        assert cron.after(now) == due > now

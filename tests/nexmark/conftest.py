import orjson
import pytest

from benchmarks.nexmark.answers import Answers
from benchmarks.nexmark.generator import events

RATE = 25  # So that few events span minutes, and sessions end and auctions close among them.


@pytest.fixture(scope="package")
def arrivals():
    return list(events(6000, rate=RATE))


@pytest.fixture(scope="package")
def answers(arrivals, tmp_path_factory):
    file = tmp_path_factory.mktemp("nexmark") / "events.jsonl"
    file.write_bytes(b"\n".join(map(orjson.dumps, arrivals)))
    return Answers(file, lines_a_second=RATE)

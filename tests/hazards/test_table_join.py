"""A table join on Kafka."""

import shutil
import signal
from pathlib import Path

from streamproc.model.envelope import unseal

VIEWS = Path(__file__).with_name("views.py")
ROWS = 2000


def test_a_fan_out_goes_on_from_its_cursor_after_a_kill(site):
    orders, customers = site.topic("orders"), site.topic("customers")
    site.topics.create(orders)
    site.topics.create(customers, 2)
    site.topics.produce(orders, ({"id": n, "c": 7} for n in range(ROWS)), key=lambda order: str(order["id"]))
    site.finish(VIEWS)
    site.topics.produce(customers, ["Ann"], key="7")
    assert site.start(VIEWS, params={"die_below": ROWS // 2}).wait() == -signal.SIGKILL
    answers = site.topics.read(f"{site.name}.view.in", "read_uncommitted")
    assert 0 < sum("answer" in unseal(each.headers())[0] and bool(each.value()) for each in answers) < ROWS
    shutil.rmtree(site.folder / ".streamproc" / "state")
    site.finish(VIEWS)
    rows = site.topics.values(site.topic("out"))
    assert sorted((row["left"]["id"], row["right"]) for row in rows) == [(n, "Ann") for n in range(ROWS)]

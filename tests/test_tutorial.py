"""The manual, followed block by block: the tutorial, the README's sample and the database recipe."""

import os
import re
import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from localservices import PostgresServer
from streamproc import Record
from streamproc.testing import Driver

ROOT = Path(__file__).parents[1]


def blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S)


def shell(commands, folder):
    """What a terminal would show. A command that fails ends the test."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("STREAMPROC_")}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", commands],
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def shows(printed, excerpt):
    """In an excerpt, … is any part of a line, or by itself any number of lines."""
    lines = (
        r"(?:.*\n)*" if line == "…" else ".*".join(map(re.escape, line.split("…"))) + r"\n"
        for line in excerpt.splitlines()
    )
    return re.search("^" + "".join(lines), printed, re.M) is not None


def patched(code, diff):
    old, new = ("".join(re.findall(rf"^[{sign}](.*\n)", diff, re.M)) for sign in "-+")
    assert code.count(old) == 1, old
    return code.replace(old, new)


def test_the_tutorial_prints_what_it_says(tmp_path):
    page, _ = (ROOT / "docs/tutorial.md").read_text().split("## Move it to Kafka")
    job, printed = tmp_path / "payments.py", []
    for language, block in blocks(page):
        if language == "python":
            job.write_text(block)
        elif language == "diff":
            job.write_text(patched(job.read_text(), block))
        elif language == "sh":
            printed.append(shell(block, tmp_path))
        else:
            output = printed.pop()
            assert shows(output, block), output
    assert job.exists() and not printed, "each block of commands is followed by its output"


def test_the_readmes_sample_taxes_one_order_and_dead_letters_the_other(tmp_path):
    _, sample = (ROOT / "README.md").read_text().split("`orders.py`:", 1)
    (_, code), (_, commands), *_ = blocks(sample)
    (tmp_path / "orders.py").write_text(code)
    printed = shell(commands, tmp_path)
    expected = (
        "tax      2          1         0        0           0              1     0\n"
        "…\n"
        '{"id":1,"cents":600}\n'
        "id …\n"
        "tax-0-0  waiting …ValidationError: cents: Input should be a valid integer…"
    )
    assert shows(printed, expected), printed


def test_the_mirror_in_the_connectors_page_keeps_order_and_deletes_through_an_outage(tmp_path, monkeypatch):
    _, section = (ROOT / "docs/connectors.md").read_text().split("## Changes into a database")
    monkeypatch.chdir(tmp_path)
    Path("mirror.py").write_text(blocks(section)[0][1].replace('.sqlite")', '.sqlite", timeout=0)'))
    app = runpy.run_path("mirror.py")["app"]
    with closing(sqlite3.connect("shop.sqlite")) as database, Driver(app) as driver:
        database.execute("CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT)")
        database.execute("BEGIN EXCLUSIVE")
        for number, last in enumerate([Record(None), {"after": None}, {"after": {"id": 2, "email": "new"}}]):
            driver.send("shop.customers", {"after": {"id": number, "email": "old"}}, last, key={"id": number})
        driver.advance(600)
        assert driver.counts("apply")["read"] == 0
        database.rollback()
        driver.advance(120)
        assert database.execute("SELECT * FROM customers").fetchall() == [(2, "new")]


THROUGH_A_BREAKER = """
import os
import psycopg
from streamproc import Breaker, Record, Topology, batch

app = Topology("mirror")
database = app.resource(lambda: psycopg.connect(os.environ["SHOP_DSN"], autocommit=True, connect_timeout=10))

def apply(changes: list[Record], ctx):
    with ctx[database].transaction():
        for change in changes:
            ctx[database].execute("DELETE FROM customers WHERE id = %(id)s", change.key)
            if row := change.value["after"]:
                ctx[database].execute("INSERT INTO customers VALUES (%(id)s, %(email)s)", row)

app.topic("shop.customers", key_codec="json").deliver(
    "apply", batch(apply), breaker=Breaker("shop-database", when_open="pause", max_pause=None)
)
"""


def postgres_mirror(dsn, folder, monkeypatch):
    monkeypatch.setenv("SHOP_DSN", dsn)
    with psycopg.connect(dsn) as database:
        database.execute("CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT)")
    (folder / "mirror.py").write_text(THROUGH_A_BREAKER)
    return Driver(runpy.run_path(folder / "mirror.py")["app"])


def change(driver, number, email):
    driver.send("shop.customers", {"after": email and {"id": number, "email": email}}, key={"id": number})
    driver.advance(1)


def customers(dsn):
    with psycopg.connect(dsn) as database:
        return dict(database.execute("SELECT * FROM customers"))


@pytest.mark.parametrize("later", [1, 8], ids=["quiet", "busy"])
def test_the_postgres_mirror_recovers_from_a_lost_connection(
    postgres_dsn, unique, tmp_path, monkeypatch, later
):
    dsn = psycopg.conninfo.make_conninfo(postgres_dsn, dbname=unique)
    with psycopg.connect(postgres_dsn, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {unique}")
        with postgres_mirror(dsn, tmp_path, monkeypatch) as driver:
            change(driver, 0, "first")
            cut = "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = %s"
            assert (True,) in admin.execute(cut, [unique]).fetchall()
            for number in range(later):
                change(driver, number, "later")
            assert driver.counts("apply")["read"] == 1
            driver.advance(60)
            assert customers(dsn) == dict.fromkeys(range(later), "later")
        admin.execute(f"DROP DATABASE {unique}")


def test_the_postgres_mirror_waits_out_a_server_that_is_down(tmp_path, monkeypatch):
    with PostgresServer(tmp_path) as server, postgres_mirror(server.dsn, tmp_path, monkeypatch) as driver:
        change(driver, 1, "old")
        server.stop()
        change(driver, 1, None), change(driver, 2, "old"), change(driver, 2, "new")
        driver.advance(600)
        server.start()
        driver.advance(60)
        assert (customers(server.dsn), driver.counts("apply")["processed"]) == ({2: "new"}, 4)

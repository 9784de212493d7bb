import logging
import subprocess
import sys
import threading
import time
import traceback

import pytest

from localservices import RedisServer
from localservices.ports import free_port
from streamproc.model.errors import DefinitionError
from tests.fleet.support import breaker, fail, probe, reach
from tests.support.waiting import wait_until


@pytest.mark.parametrize(("lose", "regain"), [("kill", "start"), ("freeze", "thaw")])
def test_without_redis_workers_carry_on_say_so_once_and_rejoin(join, private_redis, caplog, lose, regain):
    fleet = join(private_redis.url)
    circuit = breaker(fleet, "crm", open_duration=0.1)
    getattr(private_redis, lose)()
    fail(circuit)
    circuit.succeeded(probe(circuit), time.time())
    assert circuit.state == "closed"
    fail(circuit)
    getattr(private_redis, regain)()
    wait_until(lambda: fleet.connected)
    reach("open", breaker(join(private_redis.url), "crm"))
    assert caplog.text.count("Redis is unavailable") == 1


def test_a_worker_starts_while_redis_is_down(join, private_redis):
    private_redis.kill()
    circuit = breaker(join(private_redis.url), "crm")
    assert circuit.admit(time.time())
    private_redis.start()
    fail(breaker(join(private_redis.url), "crm"))
    reach("open", circuit)


def test_an_operators_open_outlives_a_restart_of_redis(join, private_redis):
    join(private_redis.url).store.force_breaker("crm", opened=True)
    breaker(join(private_redis.url), "crm")
    private_redis.restart()
    newcomer = breaker(join(private_redis.url), "crm")
    wait_until(lambda: newcomer.forced)


def test_redis_is_reached_with_a_password_over_tls_and_the_password_is_never_logged(join, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "streamproc")
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    tls = f"--tls-port {port} --tls-cert-file {certificate} --tls-key-file {key} --tls-auth-clients no"
    with RedisServer(tmp_path / "redis", args=[*tls.split(), "--requirepass", "open@sesame"]):
        url = f"rediss://:open%40sesame@127.0.0.1:{port}/0?ssl_ca_certs={certificate}"
        fail(breaker(join(url), "crm"))
        reach("open", breaker(join(url), "crm"))
        for refused in (url.replace("open", "shut"), url.partition("?")[0]):
            fleet = join(refused)
            assert breaker(fleet, "crm").state == "closed"
            assert not fleet.connected
    assert "sesame" not in caplog.text


@pytest.mark.parametrize("url", ["127.0.0.1:1", "redis://:sesame/x@127.0.0.1:1", "redis://127.0.0.1:1?a=1"])
def test_a_bad_url_is_refused_without_being_repeated(join, url):
    with pytest.raises(DefinitionError, match="Redis URL") as refusal:
        breaker(join(url), "crm")
    assert "sesame" not in str(refusal.value)


@pytest.mark.parametrize(
    "url",
    [
        "redis+sentinel://:sesame@127.0.0.1:1",
        "redis+sentinel://:sesame@/main",
        "redis+sentinel://:sesame@127.0.0.1:1,/main",
        "redis+sentinel://:sesame@127.0.0.1:port/main",
        "redis+sentinel://:sesame@127.0.0.1:1/main/first",
        "redis+sentinel://me:1/sesame@127.0.0.1:1",
        "redis+sentinel://127.0.0.1:1/main?sentinel_pasword=sesame",
        "redis+sentinel://:sesame@127.0.0.1:1/main?ssl_ca_certs=ca.pem",
        "sentinel://:sesame@127.0.0.1:1/main",
    ],
)
def test_a_bad_sentinel_url_is_refused_with_the_right_form(join, url):
    with pytest.raises(DefinitionError, match=r"write redis\+sentinel://.*/master-name") as refusal:
        _ = join(url).store
    assert "sesame" not in "".join(traceback.format_exception(refusal.value))


def test_closing_does_not_wait_for_a_frozen_redis(join, private_redis):
    fleet = join(f"{private_redis.url}?socket_timeout=3600")  # Far longer than this test may take.
    breaker(fleet, "crm")
    syncing = {each for each in threading.enumerate() if each.name == "streamproc-fleet"}
    private_redis.freeze()
    fleet.close()
    assert any(each.is_alive() for each in syncing)
    private_redis.thaw()
    wait_until(lambda: not any(each.is_alive() for each in syncing), what="the fleet's thread to end")


def test_a_fleet_that_nobody_uses_imports_and_starts_nothing(tmp_path):
    program = """
import pathlib, sys, threading
from streamproc.fleet import open_fleet
fleets = open_fleet("redis://127.0.0.1:1", None), open_fleet(None, pathlib.Path(sys.argv[1]))
for fleet in fleets:
    fleet.close()
print(threading.active_count(), {"redis", "pybreaker"} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert printed == "1 set()\n"
    assert not list(tmp_path.iterdir())

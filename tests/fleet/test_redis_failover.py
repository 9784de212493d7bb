"""A real primary and replica, behind one address or behind Sentinel."""

import logging
import select
import socket
import socketserver
import threading
from contextlib import ExitStack, suppress

import pytest
import redis
import trustme

from localservices import RedisSentinel, RedisServer, free_port
from localservices.ports import HOST
from streamproc.fleet import redis_primary
from streamproc.fleet.store import StoreUnavailable
from streamproc.model.clock import SystemClock
from streamproc.resilience.settings import RateLimitSettings
from tests.fleet.support import breaker, fail, reach, wait_for_syncs
from tests.support.waiting import wait_until

QUICK_SYNC = ["--repl-diskless-sync-delay", "0"]


class Address(socketserver.ThreadingTCPServer):
    """As with DNS or a load balancer, only new connections go to a new `target`."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__((HOST, 0), None)
        self.target = target
        self.url = f"redis://{HOST}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, near, _):
        with suppress(OSError), socket.create_connection((HOST, self.target.port)) as far:
            while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                (far if source is near else near).sendall(data)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@pytest.fixture
def run():
    with ExitStack() as stack:
        yield stack.enter_context


def tell(server, *command, **login):
    with redis.Redis(HOST, server.port, **login) as client:
        return client.execute_command(*command)


def await_replication(replica, **login):
    wait_until(lambda: tell(replica, "INFO", **login)["master_link_status"] == "up", what="replication")


def watching(primary_port, *more):
    return [
        f"sentinel monitor main {HOST} {primary_port} 1",
        "sentinel down-after-milliseconds main 500",
        *more,
    ]


def test_workers_follow_an_address_from_a_demoted_primary_to_the_new_one(join, run, tmp_path, monkeypatch):
    monkeypatch.setattr(redis_primary, "CONNECTION_SECONDS", 3600)
    old = run(RedisServer(tmp_path / "old", args=QUICK_SYNC))
    new = run(RedisServer(tmp_path / "new", args=[*QUICK_SYNC, "--replicaof", HOST, str(old.port)]))
    address = run(Address(old))
    # Each by itself, because a refused script and a refused transaction end differently.
    circuit, counts = breaker(join(address.url), "crm"), join(address.url).error_counts("shop.check")
    join(address.url).limiter(RateLimitSettings(name="crm", calls=10, burst=10), SystemClock())
    await_replication(new)

    tell(new, "REPLICAOF", "NO", "ONE")
    tell(old, "REPLICAOF", HOST, new.port)
    address.target = new
    tell(new, "DEL", "streamproc:rate-workers:crm")
    fail(circuit)
    counts.publish("0", {"errors": 3})

    newcomer = join(new.url)
    reach("open", breaker(newcomer, "crm"))
    seen = newcomer.error_counts("shop.check")
    wait_until(lambda: seen.known == {"0": {"errors": 3}}, what="the count")
    wait_until(lambda: tell(new, "ZCARD", "streamproc:rate-workers:crm") == 1, what="the limiter")


def test_workers_follow_an_address_though_the_old_server_still_takes_writes(join, run, tmp_path, monkeypatch):
    monkeypatch.setattr(redis_primary, "CONNECTION_SECONDS", 0.3)
    old, new = run(RedisServer(tmp_path / "old")), run(RedisServer(tmp_path / "new"))
    address = run(Address(old))
    circuit = breaker(join(address.url), "crm")
    address.target = new
    join(new.url).store.force_breaker("crm", opened=True)
    reach("open", circuit)


def test_workers_follow_a_sentinels_failover_with_tls_two_logins_and_a_database(join, run, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(pem)
    ports, login = {name: free_port() for name in ("old", "new", "sentinel")}, {"password": "open@sesame"}

    def tls(name):
        files = f"--tls-cert-file {pem} --tls-key-file {pem} --tls-ca-cert-file {ca}"
        return f"--tls-port {ports[name]} {files} --tls-auth-clients no --tls-replication yes".split()

    both = [*QUICK_SYNC, "--requirepass", "open@sesame", "--masterauth", "open@sesame"]
    old = run(RedisServer(tmp_path / "old", args=[*tls("old"), *both]))
    new = run(
        RedisServer(tmp_path / "new", args=[*tls("new"), *both, "--replicaof", HOST, str(ports["old"])])
    )
    await_replication(new, **login)
    config = watching(ports["old"], "sentinel auth-pass main open@sesame", "requirepass other&sesame")
    config.append("sentinel failover-timeout main 2000")  # A busy machine may spoil the first attempt.
    sentinel = run(RedisSentinel(tmp_path / "sentinel", config, args=tls("sentinel")))
    closed = run(socket.socket())
    closed.bind((HOST, 0))
    hosts = f"{HOST}:{closed.getsockname()[1]},{HOST}:{ports['sentinel']}"
    url = (
        f"rediss+sentinel://:open%40sesame@{hosts}/main/3?ssl_ca_certs={ca}&sentinel_password=other%26sesame"
    )

    for wrong in (
        url.replace("open", "shut"),
        url.replace("other", "shut"),
        url.replace(f"ssl_ca_certs={ca}", ""),
    ):
        fleet = join(wrong)
        breaker(fleet, "crm")
        assert not fleet.connected
        fleet.close()
    first, second = breaker(join(url), "crm"), breaker(join(url), "crm")
    wait_until(lambda: tell(old, "EXISTS", "streamproc:breaker:crm", db=3, **login), what="the old primary")
    wait_until(lambda: "+slave" in sentinel.log.read_text(), what="the Sentinel to know the replica")

    old.kill()
    fail(first)
    wait_until(lambda: second.state == "open", 120, "the failover")
    assert tell(new, "GET", "crm:pybreaker:state", db=3, **login) == b"open"
    assert "sesame" not in caplog.text


def test_a_sentinel_that_names_a_dead_primary_gives_way_to_the_next(join, run, private_redis, tmp_path):
    dead = run(RedisServer(tmp_path / "dead"))
    stale = run(RedisSentinel(tmp_path / "stale", watching(dead.port)))
    informed = run(RedisSentinel(tmp_path / "informed", watching(private_redis.port)))
    circuit = breaker(join(f"redis+sentinel://{HOST}:{stale.port},{HOST}:{informed.port}/main"), "crm")
    dead.kill()
    join(private_redis.url).store.force_breaker("crm", opened=True)
    reach("open", circuit)


def test_a_working_primary_is_kept_while_no_sentinel_answers(
    join, run, private_redis, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(redis_primary, "CONNECTION_SECONDS", 0)
    sentinel = run(RedisSentinel(tmp_path / "sentinel", watching(private_redis.port)))
    circuit = breaker(join(f"redis+sentinel://{HOST}:{sentinel.port}/main"), "crm")
    sentinel.kill()
    wait_for_syncs(circuit)
    assert "unavailable" not in caplog.text


def test_a_name_that_the_sentinel_does_not_watch_is_said_so(join, run, private_redis, tmp_path):
    sentinel = run(RedisSentinel(tmp_path / "sentinel", watching(private_redis.port)))
    with pytest.raises(StoreUnavailable, match=f'"mian": {HOST}:{sentinel.port} does not know that name'):
        join(f"redis+sentinel://{HOST}:{sentinel.port}/mian").store.breakers()

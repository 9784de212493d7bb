"""Every interface means IPv4 and IPv6, for each of the three listeners."""

import errno
import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest

from localservices.ports import free_port
from streamproc import Http, StreamprocError
from streamproc.connectors.http_server import HttpServer
from streamproc.telemetry.endpoints import Endpoints, parse_address
from tests.console.serving import TOKEN

TOPOLOGY = """
    from streamproc import Topology

    app = Topology("shop")
    app.topic("in").transform("keep", lambda value: value).to_topic("out")
"""
LISTENERS = {
    "--http=:PORT": lambda port: Endpoints(*parse_address(f":{port}"), {}),
    "--http=[::]:PORT": lambda port: Endpoints(*parse_address(f"[::]:{port}"), {}),
    "Http": lambda port: HttpServer(Http("/in", host="::", port=port), bytes, print, print),
}


def loopbacks():
    """Those of this machine."""
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return ["127.0.0.1"]
    return ["127.0.0.1", "::1"]


def status(host, port, path="/nothing"):
    with closing(HTTPConnection(host, port, timeout=60)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status


@pytest.mark.parametrize("listener", LISTENERS)
def test_both_families_are_answered(listener):
    with closing(LISTENERS[listener](port := free_port())):
        assert {status(host, port) for host in loopbacks()} == {404}


@pytest.mark.parametrize("listener", LISTENERS)
def test_a_kernel_without_ipv6_is_served_by_ipv4(listener, monkeypatch):
    class Ipv4Only(socket.socket):
        def __init__(self, family=-1, *arguments, **options):
            if family == socket.AF_INET6:
                raise OSError(errno.EAFNOSUPPORT, "Address family not supported by protocol")
            super().__init__(family, *arguments, **options)

    monkeypatch.setattr(socket, "socket", Ipv4Only)
    with closing(LISTENERS[listener](port := free_port())):
        assert status("127.0.0.1", port) == 404


@pytest.mark.parametrize("host", ["", "[::]"])
def test_the_console_answers_both_families(site, host):
    port, env = free_port(), {"STREAMPROC_CONSOLE_TOKEN": TOKEN}
    console = site.spawn("console", site.write(TOPOLOGY), f"--http={host}:{port}", env=env)
    console.wait_for_log("is at http://")
    assert {status(host, port, "/healthz") for host in loopbacks()} == {200}


def test_one_address_is_served_in_its_own_family():
    for host in loopbacks():
        with closing(Endpoints(host, port := free_port(), {})):
            assert status(host, port) == 404


def test_a_host_that_cannot_be_a_name_is_refused():
    with pytest.raises(StreamprocError, match=r"cannot listen on a\.\.b"):
        Endpoints("a..b", free_port(), {})

"""The errors that real clients raise when they call this file's own servers, on loopback."""

import asyncio
import json
import os
import socket
import socketserver
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler

import anthropic
import botocore.config
import botocore.session
import grpc
import httpx2
import openai
import pymysql
import pytest
import sqlalchemy

from streamproc.resilience.classifier import is_transient, retry_after

HOST = "127.0.0.1"
PATIENT, IMPATIENT = 60, 0.05  # Seconds. The second is for a server that never answers.


@pytest.fixture(autouse=True)
def no_other_address(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("AWS_", "OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind((HOST, 0))
        yield held.getsockname()[1]


@pytest.fixture
def silent_port():
    with socket.create_server((HOST, 0)) as listener:
        yield listener.getsockname()[1]


@contextmanager
def serving(handler):
    with socketserver.TCPServer((HOST, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def hanging_up():
    return serving(socketserver.BaseRequestHandler)


def answering(status, code="Whatever"):
    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = json.dumps({"__type": f"service#{code}"}).encode()
            self.send_response_only(status)
            self.send_header("Retry-After", "7")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = answer

    return serving(Handler)


def judge(call, *arguments, **options):
    """Whether the call's error is transient, and how long it asks to wait."""
    try:
        call(*arguments, **options)
    except Exception as error:
        return is_transient(error), retry_after(error, now=0)
    pytest.fail("the call raised nothing")


def call_httpx2(port, timeout=PATIENT):
    httpx2.get(f"http://{HOST}:{port}", timeout=timeout).raise_for_status()


def call_models(client, port, timeout=PATIENT):
    with client(api_key="dummy", base_url=f"http://{HOST}:{port}", max_retries=0, timeout=timeout) as api:
        api.models.list()


def call_openai_async(port, timeout=PATIENT):
    async def call():
        url = f"http://{HOST}:{port}"
        async with openai.AsyncOpenAI(api_key="dummy", base_url=url, max_retries=0, timeout=timeout) as api:
            await api.models.list()

    asyncio.run(call())


def call_botocore(port, timeout=PATIENT):
    client = botocore.session.get_session().create_client(
        "dynamodb",
        "us-east-1",
        endpoint_url=f"http://{HOST}:{port}",
        aws_access_key_id="dummy",
        aws_secret_access_key="dummy",
        config=botocore.config.Config(retries={"total_max_attempts": 1}, read_timeout=timeout),
    )
    with closing(client):
        client.list_tables()


def call_grpc(port, timeout=PATIENT, request=b""):
    with grpc.insecure_channel(f"{HOST}:{port}") as channel:
        channel.unary_unary("/service/method")(request, timeout=timeout)


def call_grpc_async(port, timeout=PATIENT, request=b""):
    async def call():
        async with grpc.aio.insecure_channel(f"{HOST}:{port}") as channel:
            await channel.unary_unary("/service/method")(request, timeout=timeout)

    asyncio.run(call())


def call_pymysql(port, timeout=PATIENT):
    pymysql.connect(host=HOST, port=port, user="dummy", read_timeout=timeout)


def call_sqlalchemy(port, timeout=PATIENT):
    url = f"mysql+pymysql://dummy@{HOST}:{port}/shop"
    sqlalchemy.create_engine(url, connect_args={"read_timeout": timeout}).connect()


HTTP = [
    call_httpx2,
    pytest.param(partial(call_models, openai.OpenAI), id="call_openai"),
    pytest.param(partial(call_models, anthropic.Anthropic), id="call_anthropic"),
    call_openai_async,
    call_botocore,
]
GRPC = [call_grpc, call_grpc_async]
MYSQL = [call_pymysql, call_sqlalchemy]


@pytest.mark.parametrize("call", HTTP + GRPC + MYSQL)
def test_a_server_that_refuses_hangs_up_or_is_silent_is_transient(call, closed_port, silent_port):
    with hanging_up() as port:
        assert judge(call, port) == (True, None)
    assert judge(call, closed_port) == (True, None)
    assert judge(call, silent_port, IMPATIENT) == (True, None)


@pytest.mark.parametrize("call", HTTP)
@pytest.mark.parametrize(
    ("status", "transient"), [(400, False), (401, False), (404, False), (429, True), (503, True)]
)
def test_the_status_decides_and_retry_after_is_read(call, status, transient):
    with answering(status) as port:
        assert judge(call, port) == (transient, 7)


@pytest.mark.parametrize(
    ("code", "transient"),
    [
        ("ThrottlingException", True),
        ("ProvisionedThroughputExceededException", True),
        ("ValidationException", False),
        ("ConditionalCheckFailedException", False),
    ],
)
def test_aws_throttles_with_status_400(code, transient):
    with answering(400, code) as port:
        assert judge(call_botocore, port) == (transient, 7)


@pytest.fixture(scope="module")
def grpc_port():
    def fail(request, context):
        context.set_trailing_metadata([("grpc-retry-pushback-ms", "1500")])
        context.abort(grpc.StatusCode[request.decode()], "as asked")

    methods = {"method": grpc.unary_unary_rpc_method_handler(fail)}
    with ThreadPoolExecutor(1) as pool:
        handlers = [grpc.method_handlers_generic_handler("service", methods)]
        server = grpc.server(pool, handlers, options=[("grpc.max_receive_message_length", 100)])
        port = server.add_insecure_port(f"{HOST}:0")
        server.start()
        yield port
        server.stop(None).wait()


@pytest.mark.parametrize("call", GRPC)
def test_a_grpc_status_decides_and_its_pushback_is_read(call, grpc_port):
    for code in ("UNAVAILABLE", "RESOURCE_EXHAUSTED", "ABORTED"):
        assert judge(call, grpc_port, request=code.encode()) == (True, 1.5)
    for code in ("INVALID_ARGUMENT", "UNAUTHENTICATED", "NOT_FOUND", "UNKNOWN"):
        assert judge(call, grpc_port, request=code.encode()) == (False, 1.5)


@pytest.mark.parametrize("call", GRPC)
def test_a_grpc_message_that_is_too_large_is_no_throttling(call, grpc_port):
    assert judge(call, grpc_port, request=bytes(101)) == (False, None)


@pytest.mark.parametrize("call", MYSQL)
@pytest.mark.parametrize(
    ("number", "state", "transient"),
    [
        pytest.param(1040, b"08004", True, id="too many connections"),
        pytest.param(1205, b"HY000", True, id="lock wait timeout"),
        pytest.param(1213, b"40001", True, id="deadlock"),
        pytest.param(1045, b"28000", False, id="access denied"),
        pytest.param(1054, b"42S22", False, id="unknown column"),
        pytest.param(1062, b"23000", False, id="duplicate key"),
        pytest.param(1153, b"08S01", False, id="packet too large"),
    ],
)
def test_mysqls_error_number_decides(call, number, state, transient):
    packet = struct.pack("<BH", 0xFF, number) + b"#" + state + b"as asked"
    with serving(lambda connection, *_: connection.sendall(struct.pack("<I", len(packet)) + packet)) as port:
        assert judge(call, port) == (transient, None)


def test_a_query_on_a_closed_mysql_connection_is_transient(closed_port):
    connection = pymysql.connect(host=HOST, port=closed_port, user="dummy", defer_connect=True)
    assert judge(connection.query, "SELECT 1") == (True, None)

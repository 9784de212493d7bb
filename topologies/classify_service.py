"""A stand-in for a language model's API on loopback. It enforces two quotas with 429s.

    python topologies/classify_service.py [--port 8099] [--requests 20] [--tokens 4000]

POST /classify takes {"texts": [...]}, and gives {"labels": [...], "tokens": N}. GET /usage has its counts.
Each quota is a bucket that refills evenly and holds two seconds' worth.
"""

import argparse
import json
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

BUCKET_SECONDS = 2
FORBIDDEN = "\N{REPLACEMENT CHARACTER}"  # One text with this in it spoils its whole request.


class Call(NamedTuple):
    at: float  # On the monotonic clock.
    status: HTTPStatus
    tokens: int


def tokens_of(text: str) -> int:
    """One for each four letters of a word, and one for the label."""
    return sum(math.ceil(len(word) / 4) for word in text.split()) + 1


def label_of(text: str) -> str:
    return "complaint" if "broken" in text else "praise"


class Service:
    def __init__(self, requests: float, tokens: float) -> None:
        self.url = ""
        self.down = False
        self.calls: list[Call] = []
        self._rates = requests, tokens
        self._levels = [rate * BUCKET_SECONDS for rate in self._rates]
        self._at = time.monotonic()
        self._lock = threading.Lock()

    def classify(self, texts: list[str]) -> tuple[HTTPStatus, dict[str, Any]]:
        tokens = sum(map(tokens_of, texts))
        answer: dict[str, Any]
        with self._lock:
            if self.down:
                status, answer = HTTPStatus.SERVICE_UNAVAILABLE, {}
            elif wait := self._charge(1, tokens):
                status, answer = HTTPStatus.TOO_MANY_REQUESTS, {"retry_after": math.ceil(wait)}
            elif any(FORBIDDEN in text for text in texts):
                status, answer = HTTPStatus.UNPROCESSABLE_ENTITY, {}
            else:
                status, answer = HTTPStatus.OK, {"labels": list(map(label_of, texts)), "tokens": tokens}
            self.calls.append(Call(time.monotonic(), status, tokens))
        return status, answer

    def usage(self) -> dict[str, int]:
        refused = [call for call in self.calls if call.status is HTTPStatus.TOO_MANY_REQUESTS]
        tokens = sum(call.tokens for call in self.calls if call.status is HTTPStatus.OK)
        return {"calls": len(self.calls), "refused": len(refused), "tokens": tokens}

    def _charge(self, *costs: int) -> float:
        """Takes from both buckets, or returns the seconds until it could."""
        now = time.monotonic()
        levels = [
            min(level + (now - self._at) * rate, rate * BUCKET_SECONDS)
            for level, rate in zip(self._levels, self._rates, strict=True)
        ]
        left = [level - cost for level, cost in zip(levels, costs, strict=True)]
        wait = max(0, *(-level / rate for level, rate in zip(left, self._rates, strict=True)))
        self._levels, self._at = levels if wait else left, now
        return wait


@contextmanager
def serving(requests: float, tokens: float, *, port: int = 0, latency: float = 0.05) -> Iterator[Service]:
    """The quotas are for each second."""
    service = Service(requests, tokens)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self._answer(HTTPStatus.OK, service.usage())

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, answer = service.classify(request["texts"])
            time.sleep(latency if status is HTTPStatus.OK else 0)
            self._answer(status, answer)

        def _answer(self, status: HTTPStatus, answer: dict[str, Any]) -> None:
            with suppress(ConnectionError):  # A client that hangs up is no news.
                self.send_response(status)
                if "retry_after" in answer:
                    self.send_header("Retry-After", str(answer["retry_after"]))
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_: object, **__: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", port), Handler) as server:
        service.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield service
        finally:
            server.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--port", type=int, default=8099)
    parser.add_argument("--requests", type=int, default=20, help="a second")
    parser.add_argument("--tokens", type=int, default=4000, help="a second")
    options = parser.parse_args()
    with serving(options.requests, options.tokens, port=options.port) as running, suppress(KeyboardInterrupt):
        print(f"serving {running.url}", flush=True)
        threading.Event().wait()

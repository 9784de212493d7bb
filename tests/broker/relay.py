"""A proxy on loopback before a broker, which can reset connections and refuse logins as Amazon MSK does."""

import socket
import socketserver
import struct
import threading
from contextlib import suppress

CONSUMER_GROUP_HEARTBEAT = 68
_SASL_AUTHENTICATE = 36
_SASL_AUTHENTICATION_FAILED = 58


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Link)
        self.address = "{}:{}".format(*self.server_address)
        self.target = None  # The broker's port.
        self.refusal = None  # While set, every login is refused with this text.
        self.refused = []  # The client ids that were.
        self.cut_at = None  # The next request with this API key resets its connection.
        self.links = set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        for link in list(self.links):
            _hang_up(link)

    def __exit__(self, *exception):
        self.shutdown()
        self.reset()
        self.server_close()


class _Link(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.server.links.add(self.request)
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target)) as broker:
            threading.Thread(target=self._pass_answers, args=[broker], daemon=True).start()
            while size := self.rfile.read(4):
                request = self.rfile.read(int.from_bytes(size))
                if int.from_bytes(request[:2]) == self.server.cut_at:
                    self.server.cut_at = None
                    break
                if self._refuse(request):
                    self.rfile.read()  # The client hangs up.
                    break
                broker.sendall(size + request)
            _hang_up(broker)
        self.server.links.discard(self.request)

    def _pass_answers(self, broker):
        with suppress(OSError):
            while data := broker.recv(1 << 16):
                self.request.sendall(data)
        _hang_up(self.request)

    def _refuse(self, request):
        key, _, correlation, length = struct.unpack_from(">hhih", request)
        if key != _SASL_AUTHENTICATE or not (text := self.server.refusal):
            return False
        self.server.refused.append(request[10 : 10 + length].decode())
        answer = struct.pack(">ihh", correlation, _SASL_AUTHENTICATION_FAILED, len(text)) + text.encode()
        answer += struct.pack(">iq", 0, 0)  # No bytes for the client, and no session lifetime.
        self.request.sendall(len(answer).to_bytes(4) + answer)
        return True


def _hang_up(link):
    with suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)

"""Who may reach the console, and by what names. No I/O."""

import hmac
import ipaddress
import re
import secrets
from collections.abc import Sequence
from typing import Final
from urllib.parse import quote, unquote

from streamproc.model.errors import DefinitionError
from streamproc.telemetry.endpoints import parse_address

SHORTEST_TOKEN: Final = 16
SESSION_SECONDS: Final = 12 * 3600
_HOST: Final = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+?)\.?)(?::[0-9]{1,5})?")


class Access:
    def __init__(
        self, address: str, *, token: str | None = None, hosts: Sequence[str] = (), read_only: bool = False
    ) -> None:
        any_port = address.rpartition(":")[2] == "0"
        self.host, port = parse_address(f"{address[:-1]}1" if any_port else address)
        self.port = 0 if any_port else port
        self.read_only = read_only
        self.needs_token = token is not None
        if token is not None and len(token.strip()) < SHORTEST_TOKEN:
            raise DefinitionError(f"the console's token has to be at least {SHORTEST_TOKEN} characters long")
        # A name that is not loopback's means a proxy, and so visitors from elsewhere.
        if token is None and (open_to := [each for each in (self.host, *hosts) if not _is_loopback(each)]):
            raise DefinitionError(
                f"the console would be open to anyone who can reach {open_to[0] or 'this machine'}; "
                "set STREAMPROC_CONSOLE_TOKEN, or keep to loopback"
            )
        if wrong := [each for each in hosts if not _name_in(each)]:
            raise DefinitionError(f'--allow-host takes a name such as ops.example.com, not "{wrong[0]}"')
        self._names = {_name_in(each) for each in (self.host, *hosts)} - {None}
        self._secret = _bytes(token.strip()) if token else secrets.token_bytes(32)

    def knows_host(self, header: str) -> bool:
        """A page elsewhere can point a DNS name of its own at us. It cannot do that with an address."""
        name = _name_in(header)
        if name is None:
            return False
        return name in self._names or _is_loopback(name) or (self.needs_token and _address(name) is not None)

    def is_own_origin(self, origin: str, host: str) -> bool:
        """A proxy may have replaced the Host header, and then the origin has one of the allowed names."""
        place = origin.partition("://")[2].lower()
        name = _name_in(place)
        return place == host.lower() or (name in self._names and not _is_loopback(str(name)))

    def is_token(self, given: str) -> bool:
        return hmac.compare_digest(_bytes(given.strip()), self._secret)

    def session(self, name: str, now: float) -> str:
        """Signed with the token, so that it ends when that changes. No two are alike."""
        claim = f"{quote(name, safe='')}|{secrets.token_hex(16)}|{int(now) + SESSION_SECONDS}"
        return f"{claim}|{self._sign(f'session {claim}')}"

    def name_in_session(self, session: str, now: float) -> str | None:
        claim, _, signature = session.rpartition("|")
        if not hmac.compare_digest(_bytes(signature), _bytes(self._sign(f"session {claim}"))):
            return None
        name, *_, expiry = claim.split("|")
        return unquote(name) if now < int(expiry) else None

    def cookie_name(self, host: str, topology: str) -> str:
        """A browser keeps one cookie of a name for all of a host's ports, so each console needs its own."""
        port = host.rpartition("]")[2].partition(":")[2]
        return f"streamproc_session_{self._sign(f'cookie {topology} {self.port} {port}')[:12]}"

    def form_token(self, session: str) -> str:
        return self._sign(f"form {session}")

    def is_form_token(self, given: str, session: str) -> bool:
        return hmac.compare_digest(_bytes(given), _bytes(self.form_token(session)))

    def _sign(self, text: str) -> str:
        return hmac.new(self._secret, _bytes(text), "sha256").hexdigest()


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _name_in(host: str) -> str | None:
    found = _HOST.fullmatch(host.lower())
    return found and (found[1] or found[2])


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name == "localhost"

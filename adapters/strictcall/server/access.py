"""Who may use the server: its keys, the web pages that may call it, and the names it answers to."""

import hashlib
import hmac
import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from strictcall.errors import InvalidRequestError
from strictcall.server.errors import error_response
from strictcall.server.records import record_of
from strictcall.wire.errors import Failure

_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/*\s]+")
_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[\w.-]+?)\.?(?::[0-9]*)?")

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class Access:
    def __init__(
        self,
        keys: str | Sequence[str] | None,
        no_api_key: bool,
        origins: Sequence[str],
        hosts: Sequence[str],
    ) -> None:
        given = [] if keys is None else [key.strip() for key in _listed(keys)]
        if keys is not None and not (given and all(given)):
            raise InvalidRequestError("The API key is empty.")
        if given and no_api_key:
            raise InvalidRequestError("An API key and no_api_key (--no-api-key) conflict.")
        self._digests = [_digest(key.encode()) for key in given]
        self._no_api_key = no_api_key
        self.origins = [_allowed_origin(origin) for origin in _listed(origins)]
        self._hosts = {_allowed_host(host) for host in _listed(hosts)}

    def authorize(self, request: Request) -> str:
        """The digest of the request's key. It is empty where the server has no keys."""
        if not self._digests:
            self._check_keyless(request)
            return ""
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        keys = (bearer if scheme.lower() == "bearer" else "", request.headers.get("x-api-key", ""))
        for key in keys:
            digest = _digest(key.strip().encode("latin-1"))
            if any(hmac.compare_digest(digest, known) for known in self._digests):
                return digest
        challenge = {"www-authenticate": "Bearer"}
        raise Failure(401, "invalid_api_key", "The API key is missing or wrong.", challenge)

    def check_origin(self, request: Request) -> None:
        """CORS alone hides the answer from a page, but lets its request run."""
        for origin in request.headers.getlist("origin"):
            if "*" not in self.origins and origin not in self.origins:
                message = (
                    f"Web pages from {origin!r:.80} may not call this server. "
                    "To allow them, start it with --cors-origin (cors_origins=)."
                )
                raise Failure(403, "origin_not_allowed", message)

    def check_host(self, request: Request) -> None:
        """A page can point its own name at 127.0.0.1, and then needs no `Origin` to read."""
        local, host = _local_address(request), request.headers.get("host")
        if host is None or "*" in self._hosts or not (self._hosts or (local and local.is_loopback)):
            return
        name = _host_name(host)
        if address := _address(name.strip("[]")):
            own = address.is_loopback or address.is_unspecified or address == local
        else:
            own = name.rpartition(".")[2] == "localhost"
        if not own and name not in self._hosts:
            message = (
                f"This server does not answer to the name {host!r:.80}. "
                "If that is a proxy's, start it with --allowed-host (allowed_hosts=)."
            )
            raise Failure(403, "host_not_allowed", message)

    def _check_keyless(self, request: Request) -> None:
        """Under Ray or another ASGI server, only a connection shows where the app listens."""
        local = _local_address(request)
        if local and not local.is_loopback and not self._no_api_key:
            message = (
                "This server has no API key, so it answers only on loopback. Give it api_key=, "
                "or no_api_key=True to let in anyone who can reach it."
            )
            raise Failure(403, "api_key_not_set", message)


@dataclass
class BrowserGuard:
    """Middleware that refuses foreign web pages, on every route."""

    app: ASGIApp
    access: Access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] == "http":
            request = Request(scope)
            try:
                self.access.check_host(request)
                self.access.check_origin(request)
            except Failure as failure:
                record_of(scope).note_failure(failure)
                app = error_response(request, failure)
        await app(scope, receive, send)


def _listed(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


def _allowed_origin(given: str) -> str:
    # A browser sends neither capitals nor the slash that its address bar shows.
    origin = given.strip().lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise InvalidRequestError(
            f"{origin!r} is not an origin. Write one such as http://localhost:3000, or *."
        )
    return origin


def _allowed_host(given: str) -> str:
    name = "*" if given == "*" else _host_name(given)
    if not name:
        raise InvalidRequestError(
            f"{given!r} is not a host's name. Write one such as llm.example.com, or *."
        )
    return name


def _host_name(host: str) -> str:
    """Without the port. Empty if it is malformed."""
    found = _HOST.fullmatch(host.strip().lower())
    return found[1] if found else ""


def _local_address(request: Request) -> Address | None:
    """The server's end of the connection."""
    server = request.scope.get("server")
    return _address(server[0]) if server else None


def _address(text: str) -> Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _digest(key: bytes) -> str:
    """Digests have one length, so comparing them does not tell the key's."""
    return hashlib.sha256(key).hexdigest()

"""Who may ask: the token, the Host header and the origin of a browser's request."""

import hmac
import ipaddress
import re
from functools import lru_cache
from urllib.parse import unquote_to_bytes

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from clicktower.server.answers import refusal

TOKEN_VARIABLE = "CLICKTOWER_TOKEN"
# A load balancer has no token, and the page has to load before it can ask for one.
OPEN_PATHS = {"/", "/page.js", "/page.css", "/words.js", "/health"}
TRUSTED = "clicktower.trusted"


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """By how it is written. What a name resolves to is up to whoever owns the name.

    >>> [is_loopback(host) for host in ("localhost", "[::1]", "127.0.0.2", "127.0.0.1.example.com", "")]
    [True, True, True, False, False]
    """
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _from_another_site(headers: dict[bytes, bytes]) -> bool:
    """Browsers say where a request comes from, and pages cannot alter that. Other programs say nothing."""
    if site := headers.get(b"sec-fetch-site"):
        return site != b"same-origin"
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token and token.encode()

    def _refusal(self, scope: Scope) -> Response | None:
        headers = dict(scope["headers"])
        if self._token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            scope[TRUSTED] = scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._token)
            if not scope[TRUSTED] and scope["path"] not in OPEN_PATHS:
                return refusal(401, "Send `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"})
        else:
            # Otherwise any web page could point its own name at 127.0.0.1, and read the answers.
            scope[TRUSTED] = is_loopback(
                re.sub(r":\d*$", "", headers.get(b"host", b"::1:").decode("latin-1"))
            )
            if not scope[TRUSTED]:
                return refusal(
                    403, f"The Host must be localhost, unless the server has {TOKEN_VARIABLE} set."
                )
        if scope["method"] not in ("GET", "HEAD") and _from_another_site(headers):
            return refusal(403, "Other web pages cannot send to this server.")
        try:
            unquote_to_bytes(scope["query_string"]).decode()
        except UnicodeDecodeError:
            return refusal(400, "The URL's parameters must be percent-encoded UTF-8, not GBK or Latin-1.")
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = self._refusal(scope) if scope["type"] == "http" else None
        await (refused or self._app)(scope, receive, send)

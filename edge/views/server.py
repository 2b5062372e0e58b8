"""Serving the live page. It only reads the store, from threads of its own, so it cannot hold the node up."""

import base64
import hashlib
import ipaddress
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import urlsplit

from edge.node.config import NodeConfig
from edge.node.messages import say
from edge.views.live import LivePage
from edge.views.markup import Markup, document, tag
from firmware_bridge.errors import UserError

_FRESH_S = 1.0
_MAX_CLIENTS = 16
_SCRIPT = """
async function refresh() {
  try {
    const reply = await fetch("live", {signal: AbortSignal.timeout(8000)});
    if (!reply.ok) throw new Error(reply.statusText);
    document.querySelector("main").innerHTML = await reply.text();
    document.body.classList.remove("lost");
  } catch {
    document.body.classList.add("lost");
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
"""
_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; connect-src 'self'; "
    f"script-src 'sha256-{base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()}'"
)
_LOST = "No contact with the node. What you see below is old."


@contextmanager
def serve_page(config: NodeConfig) -> Iterator[None]:
    host, port = config.page_address
    try:
        server = _Server(config)
    except OSError as error:
        problem = f"the live page cannot be served on {host}:{port} ({error.strerror}); choose another --page"
        if not config.unattended:
            raise UserError(problem) from None
        say(problem)  # watching the structure matters more
        yield
        return
    threading.Thread(target=server.serve_forever, args=(0.5,), name="page", daemon=True).start()
    audience = "" if server.is_loopback else ", open to anyone who can reach it"
    say(f"live page on http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}/{audience}")
    with server:
        try:
            yield
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, config: NodeConfig) -> None:
        self.address_family = socket.AF_INET6 if ":" in config.page_address[0] else socket.AF_INET
        super().__init__(config.page_address, _Handler)
        self.name, self.is_loopback = config.name, _is_loopback(str(self.server_address[0]))
        self._page, self._lock = LivePage(config.state_folder), threading.Lock()
        self._content, self._stale_s = Markup(), 0.0
        self._seats = threading.Semaphore(_MAX_CLIENTS)

    def content(self) -> Markup:
        """All viewers share one rendering, and a slow one is repeated less often."""
        with self._lock:
            if (started_s := time.monotonic()) >= self._stale_s:
                self._content = self._page.render()
                self._stale_s = started_s + min(max(_FRESH_S, 10 * (time.monotonic() - started_s)), 10)
            return self._content

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._seats.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(ConnectionError, TimeoutError):
                super().finish_request(request, client_address)
        finally:
            self._seats.release()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        # A web site that points its own name at 127.0.0.1 must not read the page through the user's browser.
        if self.server.is_loopback and not _is_loopback_host(self.headers.get("Host", "localhost")):
            self._reply(HTTPStatus.FORBIDDEN, tag("p", "Open this page as localhost or 127.0.0.1."))
        elif path not in ("/", "/live"):
            self._reply(HTTPStatus.NOT_FOUND, tag("p", "There is only the page at /."))
        else:
            try:
                content = self.server.content()
            except (UserError, OSError) as error:
                content = tag("div", f"The node's state is unknown: {error}", class_="banner critical")
            if path == "/":
                lost = tag("div", _LOST, id="lost", class_="banner critical", role="alert")
                body = lost, tag("main", content), tag("script", Markup(_SCRIPT))
                content = Markup(document(f"{self.server.name} · aezone", body))
            self._reply(HTTPStatus.OK, content)

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each refresh would bury the node's own."""

    def _reply(self, status: HTTPStatus, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)


def _is_loopback_host(header: str) -> bool:
    try:
        return _is_loopback(urlsplit(f"//{header}").hostname or "")
    except ValueError:
        return False


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

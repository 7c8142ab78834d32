"""Just enough of an HTTP client to check a server's answers."""

import re
import socket
import ssl
import struct
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

from . import frames
from .fixtures import CERTIFICATE
from .model import Failure

HOST = "127.0.0.1"
TIMEOUT = 10.0
CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Exchange:
    """A request, and the body that must come back with a 200."""

    target: str
    expected: bytes
    body: bytes = b""
    close: bool = False
    fields: tuple[str, ...] = ()

    @cached_property
    def request(self) -> bytes:
        lines = [f"{'POST' if self.body else 'GET'} {self.target} HTTP/1.1", f"Host: {HOST}"]
        lines += self.fields
        if self.body:
            lines.append(f"Content-Length: {len(self.body)}")
        if self.close:
            lines.append("Connection: close")
        return "\r\n".join([*lines, "", ""]).encode() + self.body


HELLO = Exchange("/", b"Hello, World!")


class Connection:
    def __init__(self, port: int, source: str | None = None, *, tls: bool = False) -> None:
        self.socket = socket.create_connection(
            (HOST, port), TIMEOUT, (source, 0) if source else None
        )
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = secure(self.socket)
        self._received = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, exchange: Exchange, depth: int = 1) -> None:
        self.socket.sendall(exchange.request * depth)

    def receive(self, exchange: Exchange) -> int:
        """Reads one response, checks it, and returns its size with the head."""
        while b"\r\n\r\n" not in self._received:
            self._read()
        head, _, self._received = self._received.partition(b"\r\n\r\n")
        length = CONTENT_LENGTH.search(head)
        if not head.startswith(b"HTTP/1.1 200 ") or not length:
            raise Failure(f"{exchange.target} answered {head[:100]!r}, not 200 with a length")
        size = int(length[1])
        while len(self._received) < size:
            self._read()
        body, self._received = self._received[:size], self._received[size:]
        if body != exchange.expected:
            raise Failure(f"{exchange.target} answered the wrong {size} bytes: {body[:40]!r}")
        return len(head) + 4 + size

    def check(self, exchange: Exchange, depth: int = 1) -> int:
        """Sends `depth` requests at once, checks each response, and returns the size of one."""
        self.send(exchange, depth)
        return min(self.receive(exchange) for _ in range(depth))

    def use_http1(self) -> None:
        self.check(HELLO)

    def use_http2(self) -> None:
        self.socket.sendall(frames.PREFACE + frames.http2_get(1, HELLO.target))
        if (body := frames.http2_body(self.socket)) != HELLO.expected:
            raise Failure(f"HTTP/2 answered {body[:40]!r}")

    def use_websocket(self) -> None:
        self.socket.sendall(frames.UPGRADE)
        frames.upgrade(self.socket)
        frames.echo(self.socket, HELLO.expected)

    def _read(self) -> None:
        data = self.socket.recv(1 << 16)
        if not data:
            raise Failure("the server closed the connection before it had answered")
        self._received += data


def secure(tcp: socket.socket, alpn: str = "") -> socket.socket:
    return _tls_context(alpn or "http/1.1").wrap_socket(tcp, server_hostname=HOST)


def reset_on_close(tcp: socket.socket) -> None:
    tcp.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def narrow(tcp: socket.socket, window: int) -> None:
    """Keeps both kernels' buffers small, so that unread bytes stay in the server. Connect after."""
    tcp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
    tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)


@cache
def _tls_context(alpn: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=CERTIFICATE)
    context.set_alpn_protocols([alpn])
    return context

"""The testbed as the soak's clients see it, on top of the harness. Linux only."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import client, fixtures, frames, process, programs, servers

__all__ = [
    "MIB",
    "Testbed",
    "frames",
    "get",
    "post",
    "post_chunked",
    "prepare",
    "programs",
    "reply",
    "start",
]

MIB = 1 << 20


@dataclass(frozen=True)
class Testbed:
    process: process.Running

    @property
    def is_tls(self) -> bool:
        return self.process.server.is_tls

    def open(self, *, window: int | None = None) -> socket.socket:
        """A TCP connection, with no TLS. Closing it is a reset."""
        tcp = socket.socket()
        tcp.settimeout(30)
        client.reset_on_close(tcp)
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if window:
            client.narrow(tcp, window)
        tcp.connect((client.HOST, self.process.port))
        return tcp

    def send(self, data: bytes, *, window: int | None = None, alpn: str = "") -> socket.socket:
        """Opens a connection, with TLS if the server has it, and sends `data`."""
        tcp = self.open(window=window)
        stream = client.secure(tcp, alpn) if self.is_tls else tcp
        stream.sendall(data)
        return stream

    def ask(self, request: bytes) -> tuple[int, bytes]:
        with self.send(request) as stream:
            return reply(stream)


def get(target: str, fields: str = "") -> bytes:
    return f"GET {target} HTTP/1.1\r\nHost: a\r\n{fields}\r\n".encode()


def post(body: bytes) -> bytes:
    return b"POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


def post_chunked(chunk: bytes, count: int) -> bytes:
    head = b"POST /echo HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
    return head + b"%x\r\n%b\r\n" % (len(chunk), chunk) * count + b"0\r\n\r\n"


def reply(stream: socket.socket) -> tuple[int, bytes]:
    with HTTPResponse(stream) as response:
        response.begin()
        return response.status, response.read()


def prepare() -> None:
    """Builds what `start` needs, once. Call it before threads start testbeds side by side."""
    process.prepare()
    programs.full_testbed()


@contextmanager
def start(settings: str, *, tls: bool = False) -> Iterator[Testbed]:
    """`settings` are `name=value` between commas. The testbed has to end with a clean drain."""
    prepare()
    # The first backtrace loads 30 MB of symbols, which then stay.
    env = {"RUST_BACKTRACE": "0", **servers.NO_WAITS, **(fixtures.TLS_ENV if tls else {})}
    (server,) = servers.testbeds(servers.FULL, env, [settings])
    with process.start(server) as running:
        yield Testbed(running)
        running.child.terminate()
        if status := running.child.wait():
            raise ChildProcessError(f"the testbed ended with {status}; see {process.LOG}")

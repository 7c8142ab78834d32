"""Just enough WebSocket and HTTP/2 to use a connection, and to check what comes back."""

import socket

from .model import Failure

UPGRADE = (
    b"GET /ws HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: MDEyMzQ1Njc4OWFiY2RlZg==\r\n\r\n"
)
BINARY, CLOSE, PING, PONG = 2, 8, 9, 10

DATA, HEADERS, RST_STREAM, SETTINGS, GOAWAY = 0, 1, 3, 4, 7
END_STREAM, ACK, END_HEADERS = 1, 1, 4


def upgrade(stream: socket.socket) -> None:
    """Reads the answer to `UPGRADE`, after which the server is silent."""
    head = b""
    while not head.endswith(b"\r\n\r\n") and (data := stream.recv(1024)):
        head += data
        if not head.startswith(b"HTTP/1.1 101 "):
            break
    if not head.startswith(b"HTTP/1.1 101 "):
        raise Failure(f"the upgrade was answered with {head[:100]!r}")


def message(payload: bytes, opcode: int = BINARY) -> bytes:
    """A client's frame. Its mask is all zeros, which leaves the payload as it is."""
    if len(payload) < 126:
        length = bytes([0x80 | len(payload)])
    elif len(payload) < 1 << 16:
        length = b"\xfe" + len(payload).to_bytes(2)
    else:
        length = b"\xff" + len(payload).to_bytes(8)
    return bytes([0x80 | opcode]) + length + bytes(4) + payload


def echo(stream: socket.socket, payload: bytes, opcode: int = BINARY) -> None:
    """Sends a message or a close, and checks that the same comes back."""
    stream.sendall(message(payload, opcode))
    received = b""
    while True:
        first, length = _read(stream, 2)
        if length >= 126:
            length = int.from_bytes(_read(stream, 2 if length == 126 else 8))
        part = _read(stream, length)
        if first & 0x0F == PING:
            stream.sendall(message(part, PONG))
            continue
        received += part
        if first & 0x80:
            break
    if received != payload:
        raise Failure(f"the echo of {len(payload)} bytes was {received[:40]!r}")


def http2_frame(kind: int, flags: int, stream_id: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream_id.to_bytes(4) + payload


PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + http2_frame(SETTINGS, 0, 0)


def http2_get(stream_id: int, target: str) -> bytes:
    """In HPACK's static table, 1 is `:authority`, 2 is GET, 4 is `:path` and 6 is `http`."""
    fields = b"\x82\x86\x01\x01a\x04" + bytes([len(target)]) + target.encode()
    return http2_frame(HEADERS, END_STREAM | END_HEADERS, stream_id, fields)


def http2_body(stream: socket.socket) -> bytes:
    """Reads until a response ends. Its body must fit the first flow-control window."""
    body = b""
    while True:
        head = _read(stream, 9)
        kind, flags, payload = head[3], head[4], _read(stream, int.from_bytes(head[:3]))
        if kind in (RST_STREAM, GOAWAY):
            raise Failure(f"the server sent a frame of type {kind}: {payload[:40]!r}")
        if kind == SETTINGS and not flags & ACK:
            stream.sendall(http2_frame(SETTINGS, ACK, 0))
        if kind == DATA:
            body += payload
        if kind in (DATA, HEADERS) and flags & END_STREAM:
            return body


def _read(stream: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := stream.recv(count - len(data))):
            raise Failure("the server closed the connection before it had answered")
        data += more
    return data

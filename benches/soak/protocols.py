"""The soak's good and bad clients of TLS, WebSocket and HTTP/2. Each returns its requests."""

import ssl
import subprocess
import time
from contextlib import ExitStack, suppress

from testbed import Testbed, frames, get, programs, reply

GOING_AWAY = (1001).to_bytes(2)


def handshakes(server: Testbed) -> int:
    """Handshakes that are cut short or are no TLS at all."""
    hello = _client_hello()
    openings = [b"", hello[:20], hello, hello + b"\x17\x03\x03\x00\x01x"]
    for opening in openings:
        with server.open() as tcp:
            tcp.sendall(opening)
    with server.open() as tcp:
        tcp.sendall(get("/"))
        if (status := reply(tcp)[0]) != 400:
            raise AssertionError(f"plain HTTP on the TLS port got {status}")
    return len(openings) + 1


def slow_handshakes(server: Testbed) -> int:
    """Each is left to the server's timeout."""
    hello = _client_hello()
    openings = [hello[:20], hello] * 25
    with ExitStack() as clients:
        for opening in openings:
            clients.enter_context(server.open()).sendall(opening)
        time.sleep(5)
    return len(openings)


def websocket(server: Testbed) -> int:
    payloads = [b"", b"small", b"m" * 1000, b"l" * 70_000] * 5
    with server.send(frames.UPGRADE) as stream:
        frames.upgrade(stream)
        for payload in payloads:
            frames.echo(stream, payload)
        frames.echo(stream, GOING_AWAY, frames.CLOSE)
    return len(payloads)


def bad_websocket(server: Testbed) -> int:
    """Each ends in a reset: after nothing, half a frame, broken frames or unread echoes."""
    unmasked, endless = b"\x82\x01x", b"\x82\xff" + (1 << 40).to_bytes(8) + bytes(4)
    message = frames.message(b"x" * 9000)
    openings = [b"", message[:-1], unmasked, endless, message * 10]
    for opening in openings:
        with server.send(frames.UPGRADE, window=2048) as stream:
            frames.upgrade(stream)
            stream.sendall(opening)
            time.sleep(0.01)
    return len(openings)


def http2(server: Testbed) -> int:
    targets = ["/", "/bytes?n=100000", "/stream?chunks=2", "/sleep?ms=20"]
    count = 200
    h2load = programs.require("h2load", "nghttp2-client")
    command = [h2load, f"-n{count}", "-c2", "-m10", "-N30", *map(server.process.url, targets)]
    output = subprocess.check_output(command, text=True)
    expected = (f" {count} succeeded", f" {count} 2xx", "Application protocol: h2")
    if not all(text in output for text in expected):
        raise AssertionError(f"h2load reports failures:\n{output}")
    return count


def bad_http2(server: Testbed) -> int:
    """Streams that are reset at once, streams that are never read, and broken frames."""
    cancel = (8).to_bytes(4)
    resets = [
        frames.http2_get(n, "/sleep?ms=5") + frames.http2_frame(frames.RST_STREAM, 0, n, cancel)
        for n in range(1, 100, 2)
    ]
    targets = ("/events", "/stream?chunks=99999&ms=1", "/bytes?n=1000000")
    unread = [frames.http2_get(2 * n + 1, target) for n, target in enumerate(targets)]
    even_stream, half_a_frame = frames.http2_get(2, "/"), frames.http2_get(1, "/")[:-1]
    openings = [b"".join(resets), b"".join(unread), even_stream, half_a_frame]
    for opening in openings:
        with server.send(frames.PREFACE + opening, window=2048, alpn="h2"):
            time.sleep(0.05)
    return len(openings)


def _client_hello() -> bytes:
    outgoing = ssl.MemoryBIO()
    session = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(
        ssl.MemoryBIO(), outgoing, False, "a"
    )
    with suppress(ssl.SSLWantReadError):
        session.do_handshake()
    return outgoing.read()

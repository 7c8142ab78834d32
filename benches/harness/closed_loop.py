"""Patient clients that send again after each answer, as a pool of connections does.

Their queue never empties, so a server that serves the newest request first leaves some of them
waiting for ever. Goodput does not show that, but the longest wait does.
"""

import asyncio
import time
from contextlib import closing

from . import goodput, servers
from .client import CONTENT_LENGTH, HOST, Exchange
from .goodput import BLOCKING, Window
from .isolation import Figures
from .model import Failure

PATIENT_CLIENTS = 160
IMPATIENT_CLIENTS = 8
# Half of the wait in order of arrival, so that they do give up.
SHORT_PATIENCE = PATIENT_CLIENTS / BLOCKING.capacity / 2


def resending(variant: str, window: Window) -> Figures:
    in_order = PATIENT_CLIENTS / BLOCKING.capacity
    for impatient in (0, IMPATIENT_CLIENTS):
        with goodput.start(BLOCKING, servers.LAMEDUCK, variant) as running:
            longest = asyncio.run(_longest_wait(running.port, impatient, window.end))
        title = f"{PATIENT_CLIENTS} clients that send again, beside {impatient} that give up"
        ratio = f"{longest / in_order:.1f} times that in order of arrival"
        yield f"{title}: longest wait", f"{longest * 1e3:,.0f} ms, {ratio}"


async def _longest_wait(port: int, impatient: int, seconds: float) -> float:
    end = time.monotonic() + seconds
    quitters = [_give_up_often(port, end) for _ in range(impatient)]
    patient = asyncio.gather(*(_send_until(port, end) for _ in range(PATIENT_CLIENTS)))
    waits, _ = await asyncio.gather(patient, asyncio.gather(*quitters))
    return max(waits)


async def _give_up_often(port: int, end: float) -> None:
    while time.monotonic() < end:
        try:
            await _send_until(port, end, SHORT_PATIENCE)
        except TimeoutError:
            continue


async def _send_until(port: int, end: float, patience: float = 90) -> float:
    """Returns the longest wait for an answer. The last one is waited for, too."""
    request, longest = Exchange(BLOCKING.target, b"").request, 0.0
    reader, writer = await asyncio.open_connection(HOST, port)
    with closing(writer):
        while (sent := time.monotonic()) < end:
            writer.write(request)
            await asyncio.wait_for(_receive(reader), patience)
            longest = max(longest, time.monotonic() - sent)
    return longest


async def _receive(reader: asyncio.StreamReader) -> None:
    try:
        head = await reader.readuntil(b"\r\n\r\n")
        length = CONTENT_LENGTH.search(head)
        if not head.startswith(b"HTTP/1.1 200 ") or not length:
            raise Failure(f"a client was answered {head[:100]!r}")
        await reader.readexactly(int(length[1]))
    except asyncio.IncompleteReadError as error:
        raise Failure("the server closed the connection before it had answered") from error

"""Goodput and probe latency against offered load, as an SVG picture with a row for each service."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from .goodput import Point
from .plot import document, text

LEFT, TOP, WIDTH, HEIGHT, GAP_X, GAP_Y = 70, 90, 320, 180, 90, 110
COLOURS = ("#d9730d", "#2f6fb3", "#59636e", "#3a8f5a", "#8a4fb0")
# Lines often coincide at the floor or the ceiling, so colour alone would hide one.
DASHES = ("none", "8 4", "2 4", "12 4 2 4", "4 4")


@dataclass(frozen=True)
class Panel:
    title: str
    # Heights are from 0 to 1.
    height: Callable[[Point], float]
    ticks: Mapping[str, float]


def _probe_height(point: Point) -> float:
    """A logarithmic scale from 1 ms to 1 s."""
    return max(0, math.log10(max(point.probes[0].seconds) * 1e3) / 3)


PANELS = (
    Panel("Answered within 1 s, of capacity", lambda p: p.goodput, {"0": 0, "50%": 0.5, "100%": 1}),
    Panel("The slowest probe", _probe_height, {"1 ms": 0, "10": 1 / 3, "100": 2 / 3, "≥ 1 s": 1}),
)


def svg(points: Sequence[Point]) -> str:
    names = list(dict.fromkeys(point.server for point in points))
    services = list(dict.fromkeys(point.service for point in points))
    styles = {
        name: f'stroke="{COLOURS[i % len(COLOURS)]}" stroke-dasharray="{DASHES[i % len(DASHES)]}"'
        for i, name in enumerate(names)
    }
    parts = []
    for index, name in enumerate(names):
        x = LEFT + 180 * index
        parts += [_line([(x, 20), (x + 30, 20)], styles[name]), text(x + 36, 24, name)]
    for row, service in enumerate(services):
        top = TOP + row * (HEIGHT + GAP_Y)
        parts.append(text(LEFT, top - 32, service.title, 'font-weight="bold"'))
        own = [point for point in points if point.service == service]
        for column, panel in enumerate(PANELS):
            parts += _panel(panel, own, styles, LEFT + column * (WIDTH + GAP_X), top)
    size = LEFT + 2 * WIDTH + GAP_X + 30, TOP + len(services) * (HEIGHT + GAP_Y) - 60
    return document("Goodput and probe latency against offered load", *size, parts)


def _panel(
    panel: Panel, points: list[Point], styles: Mapping[str, str], left: int, top: int
) -> Iterator[str]:
    most = max(point.offered for point in points)
    bottom = top + HEIGHT
    yield text(left, top - 12, panel.title, 'fill="#59636e"')
    for label, height in panel.ticks.items():
        y = bottom - height * HEIGHT
        yield f'<path d="M{left} {y:.1f}h{WIDTH}" stroke="#d5d9de"/>'
        yield text(left - 8, y + 4, label, 'text-anchor="end"')
    centred = 'text-anchor="middle"'
    for offered in sorted({point.offered for point in points}):
        yield text(left + offered / most * WIDTH, bottom + 18, f"{offered:g}×", centred)
    yield text(left + WIDTH / 2, bottom + 36, "offered load, in multiples of capacity", centred)
    for name, style in styles.items():
        own = sorted((p for p in points if p.server == name), key=lambda point: point.offered)
        corners = [
            (left + p.offered / most * WIDTH, bottom - panel.height(p) * HEIGHT) for p in own
        ]
        yield _line(corners, style)


def _line(corners: Sequence[tuple[float, float]], style: str) -> str:
    listed = " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)
    return f'<polyline points="{listed}" fill="none" stroke-width="2.5" {style}/>'

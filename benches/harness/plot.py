"""The results as an SVG picture: a row of bar charts for each workload."""

from collections.abc import Iterable, Iterator, Mapping
from html import escape

from .model import Metric, Series
from .servers import FULL, LAMEDUCK, LIMIT, METRICS, TESTBEDS

PANELS = ((Metric.RATE, "more is better"), (Metric.CPU, "less is better"))
MARGIN, NAMES, PANEL, BAR, ROW, HEADING = 20, 200, 320, 240, 20, 42
WIDTH = 2 * MARGIN + NAMES + len(PANELS) * PANEL
COLOURS = {LAMEDUCK: "#d9730d", FULL: "#d9730d", METRICS: "#eeb27a", LIMIT: "#d5d9de"}
PEER_COLOUR = "#8c9bab"


def svg(workloads: Mapping[str, list[Series]]) -> str:
    """Draws the workloads, given by title, that have a rate."""
    parts = [
        text(_panel_x(index), MARGIN + 8, f"{metric.heading} ({hint})", 'fill="#59636e"')
        for index, (metric, hint) in enumerate(PANELS)
    ]
    y = MARGIN
    for title, all_series in workloads.items():
        rows: dict[str, list[Series]] = {}
        for series in all_series:
            if series.values(Metric.RATE):
                server = series.server
                row = server.label if server.name in TESTBEDS else server.name
                rows.setdefault(row, []).append(series)
        if rows:
            y += HEADING
            parts += [text(MARGIN, y - 8, title, 'font-weight="bold"'), *_chart(rows, y)]
            y += ROW * len(rows)
    y += HEADING
    note = "Bars are medians, each with the server's best settings. Lines span the rounds."
    parts.append(text(MARGIN + NAMES, y - 12, note, 'fill="#59636e"'))
    return document("Requests a second and CPU time a request, by server", WIDTH, y, parts)


def document(title: str, width: int, height: int, parts: Iterable[str]) -> str:
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"',
            f'  width="{width}"',
            '  font-family="system-ui, sans-serif" font-size="13" fill="#1f2328" role="img">',
            f"<title>{escape(title)}</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _chart(rows: Mapping[str, list[Series]], top: int) -> Iterator[str]:
    for row, name in enumerate(rows):
        yield text(MARGIN + NAMES - 8, top + row * ROW + 14, name, 'text-anchor="end"')
    for index, (metric, _) in enumerate(PANELS):
        best = max if metric is Metric.RATE else min
        drawn = [best(variants, key=lambda s: s.median(metric)) for variants in rows.values()]
        scale = BAR / max(max(series.values(metric)) for series in drawn)
        for row, series in enumerate(drawn):
            yield from _bar(series, metric, _panel_x(index), top + row * ROW, scale)


def _bar(series: Series, metric: Metric, x: int, y: int, scale: float) -> Iterator[str]:
    median, values = series.median(metric), series.values(metric)
    low, high = x + min(values) * scale, x + max(values) * scale
    colour = COLOURS.get(series.server.name, PEER_COLOUR)
    yield f'<rect x="{x}" y="{y + 2}" width="{median * scale:.1f}" height="15" fill="{colour}"/>'
    yield f'<path d="M{low:.1f} {y + 9.5}H{high:.1f}" stroke="#1f2328"/>'
    yield text(high + 6, y + 14, format(median, metric.number_format))


def _panel_x(index: int) -> int:
    return MARGIN + NAMES + index * PANEL


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'

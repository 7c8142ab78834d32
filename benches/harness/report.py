"""The results as Markdown."""

from collections.abc import Iterable, Mapping, Sequence

from .footprint import Footprint
from .model import Metric, Series, is_disturbed
from .ratios import BEST_PEER, COMPARED, Comparison

# These qualify the other figures, so the worst round says more than the median.
WORST_OF = (Metric.ERRORS, Metric.OTHER_LOAD)


def workload(title: str, all_series: list[Series]) -> str:
    metrics = [
        metric
        for metric in Metric
        if any(s.values(metric) for s in all_series)
        and (metric is not Metric.ERRORS or any(any(s.values(metric)) for s in all_series))
    ]
    rows = [[s.server.label, *(_cell(s, metric) for metric in metrics)] for s in all_series]
    failures = "".join(
        f"\n- {s.server.label} failed {len(s.failures)} of "
        f"{len(s.failures) + len(s.samples)} rounds: {s.failures[0]}"
        for s in all_series
        if s.failures
    )
    figures = table(title, ["server", *(metric.heading for metric in metrics)], rows)
    return figures + (failures and failures + "\n")


def ratios(by_workload: Mapping[str, list[Comparison]]) -> str:
    found = [(name, each) for name, comparisons in by_workload.items() for each in comparisons]
    metrics = [metric for metric in COMPARED if any(metric in each.ratios for _, each in found)]
    rows = [
        [name, each.own.server.label, each.rival, *(_ratio(each, metric) for metric in metrics)]
        for name, each in found
    ]
    headings = ["workload", "server", "divided by", *(metric.heading for metric in metrics)]
    return table("Ratios: the median, and the rounds' range", headings, rows, 3) if rows else ""


def join(sections: Iterable[str]) -> str:
    return "".join(f"{section}\n" for section in sections if section)


def disturbance(all_series: Iterable[Series]) -> str:
    disturbed = [is_disturbed(sample) for series in all_series for sample in series.samples]
    if not any(disturbed):
        return ""
    return f"**Other programs disturbed {sum(disturbed)} of {len(disturbed)} samples.**\n"


def footprints(measured: Iterable[Footprint]) -> str:
    rows = [
        [f.name, f"{f.seconds:.1f}", f"{f.cpu_seconds:.1f}", str(f.crates), f"{f.size / 1024:,.0f}"]
        for f in measured
    ]
    headings = ["", "clean release build, s", "its CPU, s", "crates", "stripped KiB"]
    return table("Building hello", headings, rows)


def _ratio(comparison: Comparison, metric: Metric) -> str:
    if not (ratio := comparison.ratios.get(metric)):
        return "–"
    best = f"{ratio.against.server.name}: " if comparison.rival == BEST_PEER else ""
    return f"{best}{ratio.median:.2f} ({min(ratio.rounds):.2f}–{max(ratio.rounds):.2f})"


def _cell(series: Series, metric: Metric) -> str:
    values = series.values(metric)
    if not values:
        return "–"
    if metric in WORST_OF:
        return format(max(values), metric.number_format)
    median = series.median(metric)
    spread = f" ±{(max(values) - min(values)) / 2 / median:.0%}" if median and values[1:] else ""
    return format(median, metric.number_format) + spread


def table(
    title: str, headings: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1
) -> str:
    """Padded, so that it reads in a terminal too."""
    widths = [max(3, *map(len, column)) for column in zip(headings, *rows, strict=True)]
    rule = ["-" * (w - 1) + ("-" if i < text_columns else ":") for i, w in enumerate(widths)]
    lines = [
        " | ".join(
            cell.ljust(widths[i]) if i < text_columns else cell.rjust(widths[i])
            for i, cell in enumerate(row)
        )
        for row in (headings, rule, *rows)
    ]
    return f"### {title}\n\n" + "".join(f"| {line} |\n" for line in lines)

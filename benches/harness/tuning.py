"""The peers' settings: which are tried, and which were the best for each workload."""

import json
import sys

from .model import CPUS, ROOT, Metric, Results, Series, is_disturbed

BEST = ROOT / "benches" / "peers" / "best.json"


def candidates(name: str, workload: str, workers: int) -> list[str]:
    """Settings as `peers/src/settings.rs` reads them."""
    threads = ["threads=1", f"threads={CPUS}"]
    runtimes = [*threads, f"threads={CPUS},sharded=true"]
    if workload.startswith("count-"):
        # A count is for one event loop.
        return [
            each
            for each in candidates(name, workload.removeprefix("count-"), workers)
            if "threads=1" in each.split(",")
        ]
    match name:
        case "hyper" | "axum":
            buffering = "pipeline_flush=true" if workload == "pipelined" else "writev=false"
            return [*runtimes, *(f"{runtime},{buffering}" for runtime in runtimes)]
        case "hyper+spawn_blocking":
            return [f"{runtime},writev=false" for runtime in runtimes]
        case "axum+tokio-postgres":
            return [f"{each},writev=false,workers={size}" for each in threads for size in (8, 64)]
        case "hyper+rustls":
            return [*runtimes, "threads=1,writev=false"]
        case "hyper+http2":
            return runtimes
        case "axum+websocket":
            # tungstenite's default of 128 KiB costs memory and CPU time with small messages.
            return [f"{runtime},read_size=1024" for runtime in runtimes]
        case "axum+tower-http":
            return [f"{each},read_size={kib << 10}" for each in threads for kib in (64, 256, 1024)]
        case "may_minihttp":
            return threads
        case "actix-web":
            return [*threads, f"threads={CPUS},nodelay=false"]
        case "tiny_http":
            # It has no pool for handlers that block, so these threads must be enough for them.
            return [f"threads={workers}"] if workload == "sleep" else [*threads, "threads=16"]
        case _:
            return [""]


def best(name: str, workload: str) -> list[str]:
    """Two settings where the fastest is not also the one that takes the least CPU."""
    return _load().get(workload, {}).get(name, [])


def record(results: Results) -> None:
    """Replaces the settings of the peers that ran, going by the undisturbed rounds alone."""
    table = _load()
    for workload, all_series in results.items():
        for name in dict.fromkeys(series.server.name for series in all_series):
            tried = [
                Series(s.server, [sample for sample in s.samples if not is_disturbed(sample)])
                for s in all_series
                if s.server.name == name
            ]
            if all(series.samples for series in tried):
                table.setdefault(workload, {})[name] = _winners(tried)
            else:
                print(
                    f"{workload}: {name} not tuned: a setting had no clean round", file=sys.stderr
                )
    BEST.write_text(json.dumps(table, indent=2, sort_keys=True) + "\n")


def _winners(tried: list[Series]) -> list[str]:
    winners = {
        choose(tried, key=lambda series: series.median(metric)).server.variant
        for metric, choose in (
            (Metric.RATE, max),
            (Metric.CPU, min),
            (Metric.INSTRUCTIONS, min),
            (Metric.MEMORY, min),
        )
        if tried[0].values(metric)
    }
    return sorted(winners)


def _load() -> dict[str, dict[str, list[str]]]:
    table: dict[str, dict[str, list[str]]] = json.loads(BEST.read_text())
    return table

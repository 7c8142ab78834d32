#!/usr/bin/env python3
"""Runs slowhttptest in its three slow modes, and fails unless the testbed stays available."""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from testbed import MIB, start

MODES = {
    "Slow heads (`-H`)": ("/", "-H -i 5"),
    "Slow bodies (`-B`)": ("/echo", "-B -i 5 -s 1000000"),
    "Slow reads (`-X`)": ("/bytes?n=200000", "-X -n 5 -w 512 -y 1024 -z 32 -k 3"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connections", type=int, default=2000)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()

    print("| Mode | Most connections | Seconds available | Most memory |\n|---|---|---|---|")
    outages = 0
    for name, (target, flags) in MODES.items():
        with start("workers=2") as server, tempfile.TemporaryDirectory() as folder:
            command = f"slowhttptest {flags} -c {options.connections} -r 500 -l {options.seconds}"
            command += f" -p 1 -g -o report -u {server.process.url(target)}"
            memory = 0
            with subprocess.Popen(command.split(), cwd=folder, stdout=subprocess.DEVNULL) as run:
                while run.poll() is None:
                    memory = max(memory, server.process.anonymous_bytes())
                    time.sleep(0.5)
            seconds = list(csv.DictReader(Path(folder, "report.csv").read_text().splitlines()))
        available = sum(int(second["Service Available"]) > 0 for second in seconds)
        most = max(int(second["Connected"]) for second in seconds)
        print(f"| {name} | {most} | {available} of {len(seconds)} | {memory / MIB:.1f} MiB |")
        outages += len(seconds) - available
    if outages:
        sys.exit("the service was not always available")


if __name__ == "__main__":
    main()

"""Measures CPU time per request, beside what plain nginx spends on like work.

The cases of a row run in turn, round after round, and each figure is the median
of its rounds.  Requests are 300 bytes, on 32 connections, to one worker and a
mock that answers at once.  A key is required, tasks are stored, and every
reply is checked.
"""

import argparse
import os
import re
import tempfile
from pathlib import Path

import calls
import rivals
import streams
from harness import Lab
from harness.util import allow_many_files
from rig import Rig

OWN = [
    calls.send,
    calls.send_redis,
    calls.get,
    calls.card,
    streams.chunk,
    streams.streams,
    calls.prompt,
    calls.store_size,
    calls.latency,
]
PEERS = [rivals.sdk, rivals.litellm]
ROWS = {row.__name__.replace("_", "-"): row for row in OWN + PEERS}


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {name:12}{row.__doc__}" for name, row in ROWS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="the default is all")
    parser.add_argument("--peers", action="store_true", help="also measure other servers")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2, help="the length of one measurement")
    arguments = parser.parse_args()

    known = {name: row for name, row in ROWS.items() if arguments.peers or row in OWN}
    if unknown := set(arguments.rows) - known.keys():
        parser.error(f"no row {', '.join(unknown)}; the rows are {', '.join(known)}")
    arguments.rows = [known[name] for name in arguments.rows or known]
    return arguments


def print_line(*cells):
    widths = (54, 10, 34, 9, 18)
    print("|", " | ".join(c.ljust(w) for c, w in zip(cells, widths, strict=True)), "|", flush=True)


def print_row(row):
    baseline = ratio = target = ""
    if row.baseline:
        baseline = f"{row.baseline:,.1f} {row.unit}, {row.against}"
        ratio = f"{row.score:.3g} ×"
    if row.target:
        verdict = "met" if row.score <= row.target else "MISSED"
        target = f"≤ {row.target} {'×' if row.baseline else row.unit}, {verdict}"
    print_line(row.work, f"{row.figure:,.1f} {row.unit}", baseline, ratio, target)


def main():
    arguments = parse_arguments()
    allow_many_files()

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{os.cpu_count()} cores, {model[1] if model else 'unknown CPU'};", end=" ")
    print(f"medians of {arguments.rounds} rounds of {arguments.seconds} s\n")
    print_line("Work", "Measured", "Beside", "Ratio", "Target")
    print_line(*["---"] * 5)

    for measure in arguments.rows:
        with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
            for row in measure(Rig(lab, arguments.rounds, arguments.seconds)):
                print_row(row)


if __name__ == "__main__":
    main()

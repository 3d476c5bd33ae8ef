"""Measures CPU time per request, beside what plain nginx spends on like work.

The cases of a row run in turn, round after round, and each figure is the median
of its rounds.  Requests are 300 bytes unless a row says otherwise, on 32
connections, to one worker and a mock that answers at once.  A key is required,
tasks are stored, and every reply is checked.
"""

import argparse
import os
import re
import tempfile
from contextlib import contextmanager
from pathlib import Path

import calls
import loop
import profiler
import relay
import report
import rivals
import shapes
import streams
from harness import Lab
from harness.util import allow_many_files
from rig import Rig

OWN = [
    calls.send,
    calls.send_4k,
    calls.send_32k,
    calls.send_256k,
    calls.send_redis,
    calls.send_jwt,
    calls.get,
    calls.card,
    streams.chunk,
    relay.relay,
    relay.relay_event,
    loop.tools,
    streams.streams,
    shapes.worst,
    calls.https,
    calls.store_size,
    calls.latency,
]
PEERS = [rivals.rust, rivals.go, rivals.js, rivals.python, rivals.litellm]
ROWS = {row.__name__.replace("_", "-"): row for row in OWN + PEERS}


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {name:13}{row.__doc__}" for name, row in ROWS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="the default is all but the other servers")
    add("--peers", action="store_true", help="add the other servers to the default")
    add("--rounds", type=int, default=5)
    add("--seconds", type=int, default=2, help="the length of one measurement")
    add("--shapes", nargs="?", const="", metavar="REGEX", help="list worst's shapes, or only these")
    add("--markdown", action="store_true", help="at the end, print the table without targets")
    add("--chart", type=Path, metavar="FILE", help="write the chart, as SVG")
    for tool, text in (
        (profiler.profile, "print the top symbols by perf, and no table"),
        (profiler.instructions, "count instructions by callgrind, and print no table"),
    ):
        add(f"--{tool.__name__}", dest="profiler", action="store_const", const=tool, help=text)
    arguments = parser.parse_intermixed_args()

    if unknown := set(arguments.rows) - ROWS.keys():
        parser.error(f"no row {', '.join(unknown)}; the rows are {', '.join(ROWS)}")
    if arguments.profiler and (len(arguments.rows) != 1 or arguments.rows[0] not in profiler.CASES):
        parser.error(f"a profile is of one of the rows {', '.join(profiler.CASES)}")
    if not arguments.rows:
        arguments.rows = [name for name, row in ROWS.items() if arguments.peers or row in OWN]
    return arguments


@contextmanager
def new_rig(arguments):
    with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
        yield Rig(lab, arguments.rounds, arguments.seconds, arguments.shapes)


def measure(arguments):
    for name in arguments.rows:
        if ROWS[name] in PEERS:
            rivals.install(name)

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{os.cpu_count()} cores, {model[1] if model else 'unknown CPU'};", end=" ")
    print(f"medians of {arguments.rounds} rounds of {arguments.seconds} s\n")
    report.print_head()

    rows = []
    for name in arguments.rows:
        with new_rig(arguments) as rig:
            for row in ROWS[name](rig):
                report.print_line(row.cells())
                rows.append(row)

    if arguments.markdown:
        print(f"\n{report.markdown(rows)}")
    if arguments.chart:
        arguments.chart.write_text(report.chart(rows))


def main():
    arguments = parse_arguments()
    allow_many_files()

    if arguments.profiler:
        with new_rig(arguments) as rig:
            arguments.profiler(rig, profiler.CASES[arguments.rows[0]])
    else:
        measure(arguments)


if __name__ == "__main__":
    main()

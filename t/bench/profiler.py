"""Where a worker's time goes in one row's work: by perf's samples, or by callgrind's counts.

A case is a context manager.  It gives an nginx and a function that does the
work and returns how many requests or chunks that was.
"""

import os
import re
import shutil
import subprocess
from contextlib import closing, contextmanager
from functools import partial

import loop
import relay
import shapes
from harness import ROOT
from rig import SIZES, standard_request
from streams import PacedMock, Readers, standard_text

TOP = 30

# The default zone, and the least that a task takes in it besides its prompt.
ZONE, TASK = 64 * 1024 * 1024, 1000


def relayed_sends(rig):
    nginx = relay.front(rig, relay.remote(rig).port)
    return nginx, relay.load(rig, nginx, "SendMessage")


@contextmanager
def sends(rig, size=300, store="memory", start=None):
    if start:
        nginx, load = start(rig)
    else:
        nginx = rig.agent(store)
        load = rig.standard_load(nginx, size)
    # Until the zone is full, a send evicts nothing.
    load.run(count=ZONE // (size + TASK) if store == "memory" else 100)
    options = {"seconds": rig.seconds}
    if rig.wrapper:
        # On one connection no request is cut off at the end, so the count is exact.
        options = {"count": 200 if size < 10_000 else 20, "connections": 1}
    yield nginx, lambda: load.run(**options).replies


@contextmanager
def chunks(rig, relayed=False):
    count, tokens = 50 if rig.wrapper else 500, 40
    with closing(relay.paced_remote() if relayed else PacedMock()) as mock:
        start = partial(relay.front, rig) if relayed else rig.agent
        nginx = start(mock_port=mock.port, connections=2048)
        readers = Readers(nginx.port, mock, standard_request("SendStreamingMessage"), count)
        yield nginx, lambda: readers.receive(tokens)
        readers.finish(standard_text, tokens)


@contextmanager
def large_requests(rig):
    nginx = shapes.agents(rig)()
    cases = list(shapes.shapes(rig.shapes).values()) * (1 if rig.wrapper else rig.rounds)
    requests = [(shapes.prepare(nginx, make()), keyed) for make, keyed in cases]

    def work():
        for number, (data, keyed) in enumerate(requests):
            shapes.send(nginx, data, f"key{number}" if keyed else None)
        return len(requests)

    yield nginx, work


CASES = {name: partial(sends, size=size) for name, size in SIZES.items()} | {
    "send-redis": partial(sends, store="redis"),
    "chunk": chunks,
    "relay": partial(sends, start=relayed_sends),
    "tools": partial(sends, start=loop.tasks),
    "relay-event": partial(chunks, relayed=True),
    "worst": large_requests,
}


def output(*command):
    run = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if run.returncode:
        raise SystemExit(f"{command[0]} failed:\n{run.stderr}")
    return run.stdout


def profile(rig, case):
    data = ROOT / "build/perf.data"

    with case(rig) as (nginx, work):
        (worker,) = nginx.workers()
        record = ["perf", "record", "-q", "-N", "-e", "cpu-clock", "-o", data, "-p", str(worker)]
        # perf starts the command once it is recording, and stops when the command ends.
        with subprocess.Popen(
            [*record, "--", "sh", "-c", "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as perf:
            if not perf.stdout.readline():
                raise SystemExit("perf cannot record; see kernel.perf_event_paranoid")
            work()

    for order in ("dso", "dso,symbol"):
        lines = output("perf", "report", "-i", data, "--stdio", "-q", "--sort", order).splitlines()
        # Some versions of perf add empty columns, shown as dashes.
        print(*[line.rstrip(" -") for line in lines if line][:TOP], "", sep="\n")
    print(f"For more: perf report -i {os.path.relpath(data)}")


def instructions(rig, case):
    data, dump = ROOT / "build/callgrind.out", rig.lab.dir / "callgrind"
    rig.wrapper = ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no"]
    # vgdb reaches a forked worker only with --trace-children.
    rig.wrapper += ["--trace-children=yes", f"--callgrind-out-file={dump}.%p"]

    with case(rig) as (nginx, work):
        (worker,) = nginx.workers()
        output("vgdb", f"--pid={worker}", "instrumentation", "on")
        count = work()
        output("vgdb", f"--pid={worker}", "dump")
        shutil.copy(f"{dump}.{worker}.1", data)

    listing = output("callgrind_annotate", "--auto=no", "--threshold=100", data)
    listing = re.sub(r"[^ \[]*/|\?\?\?:", "", listing)  # Directories, and unknown files.
    (total, _), *functions = (
        (int(number.replace(",", "")) / count, name)
        for number, name in re.findall(r"^ *([\d,]+) \(.*?%\) +(.*)", listing, re.M)
    )
    print(f"{total:14,.0f} instructions outside the kernel, the mean of {count}\n")
    for each, name in functions[:TOP]:
        print(f"{each:14,.0f} {each / total:6.1%}  {name}")
    print(f"\nFor more: callgrind_annotate {os.path.relpath(data)}")

"""Load from wrk, and the CPU time and memory that it costs."""

import itertools
import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from statistics import median

KEY = "bench-key-0123456789abcdef"

_numbers = itertools.count()


def cpu(pids):
    """Microseconds that every thread of these processes has spent on a CPU."""
    files = (file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in files) / 1000


def memory(pids):
    """Bytes in use, with pages that the processes share counted once."""
    texts = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(re.search(r"^Pss: +(\d+)", text, re.M)[1]) for text in texts) * 1024


def peak_memory(pid, reset=False):
    """The most bytes that have been resident; reset starts again from what is resident now."""
    if reset:
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    return (
        int(re.search(r"^VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1]) * 1024
    )


def sleeping(pids):
    return all("State:\tS" in Path(f"/proc/{pid}/status").read_text() for pid in pids)


def encode(body):
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()


def http_request(path, body=None, headers=""):
    head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Authorization: Bearer {KEY}\r\n{headers}"
    data = encode(body) if body else b""
    if body:
        head += f"Content-Type: application/json\r\nContent-Length: {len(data)}\r\n"
    return f"{head}\r\n".encode() + data


def interleave(rounds, *measures):
    """Runs the measures in turn, round after round; returns the medians of each."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [
        [median(values) for values in zip(*samples, strict=True)]
        for samples in zip(*results, strict=True)
    ]


@dataclass
class Result:
    replies: int
    p99: int | None = None


class Load:
    """Requests for one server, and the texts that each reply must hold."""

    def __init__(self, lab, url, requests, *wanted):
        self._url = url
        self._file = lab.file(f"requests{next(_numbers)}", b"\0".join(requests))
        self._wanted = "\t".join(wanted)

    def start(self, seconds=600, connections=32, count=0, pause=0, ids=""):
        options = ["-t1", f"-c{connections}", f"-d{seconds}", "--timeout=30"]
        script = ["-s", Path(__file__).with_name("check.lua")]
        arguments = [self._file, self._wanted, count, pause, ids]
        return subprocess.Popen(
            map(str, ["wrk", *options, *script, self._url, "--", *arguments]),
            stdout=subprocess.PIPE,
            text=True,
        )

    @staticmethod
    def finish(wrk):
        output = wrk.communicate()[0]
        found = re.search(r"^replies ([1-9]\d*)(?: p99 (\d+))?$", output, re.M)
        if wrk.returncode or not found:
            raise SystemExit(f"the load failed:\n{output}")
        return Result(*(int(number) for number in found.groups() if number))

    def run(self, **options):
        return self.finish(self.start(**options))

    def cost(self, *groups, **options):
        """Microseconds of CPU per reply, for each group of processes."""
        before = [cpu(pids) for pids in groups]
        replies = self.run(**options).replies
        return [(cpu(pids) - start) / replies for pids, start in zip(groups, before, strict=True)]

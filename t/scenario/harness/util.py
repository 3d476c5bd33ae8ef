"""Waiting, ports and child processes."""

import json
import resource
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]

# Only a failing test waits this long, so it can allow for a loaded machine.
TIMEOUT = 30

_reserved = []


def wait_for(condition, what=None, timeout=TIMEOUT):
    """Calls condition() until its result is true, and returns that result."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition}; last: {result!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


def free_port():
    """A loopback port that refuses connections until a server listens on it.

    A bound socket keeps the kernel from giving the port to anyone else, while
    a server that sets SO_REUSEADDR, as nginx and Redis do, can still take it.
    """
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    _reserved.append(holder)
    return holder.getsockname()[1]


def allow_many_files():
    # Reserved ports and open streams each hold a descriptor.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def spawn(command, log_path, env=None):
    """Starts a server that does not outlive the test run, even a killed one."""
    with open(log_path, "ab") as log:
        return subprocess.Popen(
            ["setpriv", "--pdeathsig", "TERM", *map(str, command)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=env,
        )


def to_bytes(body):
    """Bytes as they are, text as UTF-8, and anything else as JSON."""
    if isinstance(body, bytes):
        return body
    return (body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)).encode()

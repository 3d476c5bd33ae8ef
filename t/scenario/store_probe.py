"""Drives the store's C interface in chosen workers, through t/store/probe.c."""

import base64
import json
import os
import socket
import uuid
from contextlib import suppress

from harness import wait_for
from harness.util import ROOT, TIMEOUT

MODULE = os.environ.get("TEST_A2A_STORE_PROBE", ROOT / "build/release/t/store/probe.so")

TYPES = (
    "create find append read list count poll hook_set hook_delete hook_list hook_ack "
    "get put remember recall rate reserve charge usage"
).split()

OK, NOT_FOUND, EXISTS, CONFLICT, FINISHED, FULL, DOWN, UNSURE, GONE = range(9)
SUBMITTED, WORKING, INPUT_REQUIRED, AUTH_REQUIRED, COMPLETED, FAILED, CANCELED, REJECTED = range(8)
DEADLINE, ORPHAN, HOOK = range(3)

ANY = -1
HOUR = 3_600_000

STRINGS = set(
    "id context owner skill log key value expected hook hook_value provider model".split()
)


class Record(dict):
    """A structure of the interface. Strings hold one byte to a character."""

    def __getattr__(self, name):
        return self.get(name, "" if name in STRINGS else 0)

    def pick(self, names):
        return tuple(getattr(self, name) for name in names.split())

    @property
    def rows(self):
        return self["items"]


def _encode(value):
    if isinstance(value, dict):
        return {name: _encode(member) for name, member in value.items() if member is not None}
    if isinstance(value, str):
        return base64.b64encode(value.encode("latin-1")).decode()
    return value


def _decode(text):
    return base64.b64decode(text).decode("latin-1")


def _record(members):
    return Record({k: _decode(v) if k in STRINGS else v for k, v in members.items()})


def op(name, **fields):
    return {"type": TYPES.index(name), **fields}


def new_id():
    return str(uuid.uuid4())


def create(task, **fields):
    usual = {"created": 1000, "updated": 1000, "log": "first;", "timeout": HOUR, "retention": HOUR}
    return op("create", id=task, **(usual | fields))


def finish(task, **fields):
    usual = {"at": ANY, "log": "end;", "state": COMPLETED, "updated": 2000, "quiet": True}
    return op("append", id=task, **(usual | fields))


def remember_prompt(task, key, prompt, **fields):
    """The turn "<prompt>", of a task whose log has the prompt at offset 3."""
    usual = {"value": f"<{prompt}>", "timeout": HOUR, "in_log": 3, "in_turn": 1}
    return op("remember", id=task, key=key, common=len(prompt), **(usual | fields))


class Worker:
    """One worker's view of one namespace: worker.read(id=...) runs a READ."""

    def __init__(self, pid):
        self.pid = pid
        self.space = 0
        self.notices = []
        self.evictions = self.nanoseconds = 0
        self.exiting = False
        self._socket = socket.socket(socket.AF_UNIX)
        wait_for(lambda: self._socket.connect_ex(f"\0a2a-probe.{pid}") == 0, "the probe")
        self._socket.settimeout(TIMEOUT)
        self._lines = self._socket.makefile("rb")

    def send(self, ops):
        batch = [_encode({"space": self.space} | one) for one in ops]
        self._socket.sendall(json.dumps(batch).encode() + b"\n")

    def receive(self):
        reply = json.loads(self._lines.readline(), object_hook=_record)
        self.notices += [(space, task and _decode(task)) for space, task in reply.notices]
        self.evictions, self.nanoseconds = reply.evictions, reply.nanoseconds
        self.exiting = reply.exiting
        return reply.results

    def run(self, ops):
        """Submits the operations in one turn of the event loop."""
        self.send(ops)
        return self.receive()

    def __getattr__(self, name):
        return lambda **fields: self.run([op(name, **fields)])[0]

    def add(self, **fields):
        task = new_id()
        assert self.run([create(task, **fields)])[0].result == OK
        return task

    def finish(self, task, **fields):
        return self.run([finish(task, **fields)])[0]

    def heard(self):
        """The ids of the notices so far; None stands for every task."""
        self.run([])
        return [task for _, task in self.notices]

    def wait_notice(self, task):
        wait_for(lambda: task in self.heard(), f"a notice of {task}")

    def wait_exiting(self):
        wait_for(lambda: self.run([]) or self.exiting, "the shutdown to begin")

    def wait_due(self, count=1):
        claimed = []

        def enough():
            claimed.extend(self.poll(limit=100).rows)
            return len(claimed) >= count

        wait_for(enough, "due work")
        return claimed

    def close(self):
        """Lets an old worker exit."""
        self._lines.close()
        self._socket.close()


class Rig:
    """An nginx that has only the store, and a connection to each of its workers."""

    def __init__(
        self, lab, store="memory", options="", namespaces=("one", "two"), workers=2, **more
    ):
        self._connected = {}
        self.nginx = lab.nginx(
            store=store,
            load_module=f'load_module "{MODULE}";',
            http=self._http(options, namespaces),
            workers=workers,
            **more,
        )

    @staticmethod
    def _http(options, namespaces):
        store = f"a2a_store memory {options};" if options else ""
        return f"{store} probe_namespaces {' '.join(namespaces)};"

    def workers(self):
        """Oldest first; a worker lives on after a reload until it is closed."""
        pids = self.nginx.workers()
        for pid in set(pids) - self._connected.keys():
            self._connected[pid] = Worker(pid)
            self._connected[pid].run([])
        return [self._connected[pid] for pid in pids]

    def end_leases(self, namespace="one"):
        """Sets Redis's record to what ten silent seconds of every worker would make it."""
        prefix = f"a2a:1:{{{namespace}}}:"
        for worker in self.nginx.redis.call("ZRANGE", f"{prefix}leases", 0, -1):
            self.nginx.redis.call("ZADD", f"{prefix}leases", 0, worker)

    def reload(self, options="", namespaces=("one", "two"), **settings):
        """Returns the new workers."""
        old = self.nginx.reload(http=self._http(options, namespaces), **settings)
        return [worker for worker in self.workers() if worker.pid not in old]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self._connected.values():
            with suppress(OSError):
                worker.close()

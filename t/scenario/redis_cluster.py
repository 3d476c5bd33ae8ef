"""A real Redis Cluster on loopback, and a load that keeps account of its tasks."""

import binascii
import itertools
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from harness import TIMEOUT, RedisError, free_port, wait_for
from redis_rig import send, served, text_of

SLOTS = 16384
PASSWORD = "cluster-secret"

_names = (f"space{n}" for n in itertools.count())


def prefix(namespace):
    return f"a2a:1:{{{namespace}}}:"


def slot_of(namespace):
    return binascii.crc_hqx(namespace.encode(), 0) % SLOTS


def info(node, *command):
    lines = node.call(*command).splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


class Cluster:
    """No node is taken for dead until detect_failures(), however busy the machine is."""

    def __init__(self, lab, primaries=3, replicas=1, host="127.0.0.1", arguments=(), tls=False):
        self.host = host
        self.nodes = []
        config = f"""
            bind 127.0.0.1 {host if host != "127.0.0.1" else ""}
            cluster-enabled yes
            cluster-node-timeout 600000
            cluster-require-full-coverage no
            cluster-replica-no-failover yes
            cluster-replica-validity-factor 0
            cluster-allow-replica-migration no
            repl-diskless-sync-delay 0
            repl-ping-replica-period 1
            masterauth {PASSWORD}
            {"tls-cluster yes" if tls else ""}
        """
        for n in range(primaries * (1 + replicas)):
            bus = free_port()
            node = lab.redis(
                "--cluster-port", bus, *arguments, password=PASSWORD, config=config, tls=tls
            )
            node.id, node.bus = node.call("CLUSTER", "MYID"), bus
            node.announced_port = node.tls_port if tls else node.port
            node.call("CLUSTER", "SET-CONFIG-EPOCH", n + 1)
            if n < primaries:
                first, end = (SLOTS * k // primaries for k in (n, n + 1))
                node.call("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            self.nodes.append(node)

        self._gossip(lambda views: all(len(view) == len(self.nodes) for view in views))
        for n, node in enumerate(self.nodes[primaries:]):
            node.call("CLUSTER", "REPLICATE", self.nodes[n % primaries].id)
        self.settle()

    def directive(self, options="timeout=20s", seeds=None):
        urls = " ".join(node.url for node in seeds or self.nodes[:1])
        return f"a2a_store {urls} password={PASSWORD} {options};"

    def live(self):
        return [node for node in self.nodes if node.process.poll() is None]

    def configure(self, *setting):
        for node in self.live():
            node.call("CONFIG", "SET", *setting)

    def _view(self, node):
        """Each node's id, with its host name, its primary's id or "-", and its slots."""
        rows = map(str.split, node.call("CLUSTER", "NODES").splitlines())
        return {
            row[0]: (row[1].partition(",")[2].partition(",")[0], row[3], row[8:])
            for row in rows
            if "handshake" not in row[2]
        }

    def _gossip(self, done):
        """Nodes with a long timeout seldom talk, but a MEET carries the sender's state."""

        def check():
            if done([self._view(node) for node in self.live()]):
                return True
            for node, other in itertools.permutations(self.live(), 2):
                node.call("CLUSTER", "MEET", self.host, other.announced_port, other.bus)

        wait_for(check, "the nodes to agree")

    def settle(self):
        """Waits until the nodes agree, serve, and replicate."""
        self._gossip(lambda views: all(view == views[0] for view in views))

        def ready(node):
            state = info(node, "CLUSTER", "INFO") | info(node, "INFO", "replication")
            return state["cluster_state"] == "ok" and state.get("master_link_status") != "down"

        wait_for(lambda: all(map(ready, self.live())), "the cluster to be up")

    def _ranges(self, node):
        """The first and last slots that the node itself claims."""
        slots = [text.split("-") for text in self._view(node)[node.id][2] if text[0] != "["]
        return [(int(ends[0]), int(ends[-1])) for ends in slots]

    def primaries(self):
        return [node for node in self.live() if self._ranges(node)]

    def primary(self, namespace):
        slot = slot_of(namespace)
        return next(n for n in self.live() if any(a <= slot <= b for a, b in self._ranges(n)))

    def replica(self, primary):
        return next(node for node in self.live() if self._view(node)[node.id][1] == primary.id)

    def namespace(self, primary, lowest=False):
        """A new one on that node; redis-cli moves a node's lowest slots first."""
        first, last = min(self._ranges(primary))
        return next(
            name for name in _names if first <= slot_of(name) <= (first if lowest else last)
        )

    def call(self, *command):
        """Runs a command on whichever node has its key."""
        for node in self.live():
            try:
                return node.call(*command)
            except RedisError as error:
                if not str(error).startswith("MOVED"):
                    raise
        raise RedisError("every node answers MOVED")

    def reshard(self, source, target, *options):
        """Moves the lowest slot of the source."""
        command = [
            *("redis-cli", "--no-auth-warning", "-a", PASSWORD),
            *("--cluster", "reshard", f"127.0.0.1:{source.port}", "--cluster-yes"),
            *("--cluster-from", source.id, "--cluster-to", target.id, "--cluster-slots", "1"),
            *options,
        ]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=10 * TIMEOUT)

    def wait_replicated(self, primary):
        replica = self.replica(primary)

        def offset(node):
            return int(info(node, "INFO", "replication")["master_repl_offset"])

        wanted = offset(primary)
        wait_for(lambda: offset(replica) >= wanted, "replication")

    def fail_over(self, replica):
        """Redis gives a planned failover up after five seconds, so it may take several."""
        self.settle()
        asked = []

        def promoted():
            if not asked or time.monotonic() > asked[-1] + 6:
                asked.append(time.monotonic())
                with suppress(RedisError):
                    replica.call("CLUSTER", "FAILOVER")
            return replica.call("ROLE")[0] == "master"

        wait_for(promoted, "the promotion")

    def detect_failures(self, replica, milliseconds):
        """Only this replica may take over."""
        replica.call("CONFIG", "SET", "cluster-replica-no-failover", "no")
        self.configure("cluster-node-timeout", milliseconds)


def wait_promoted(replica):
    wait_for(lambda: replica.call("ROLE")[0] == "master", "the promotion")


class Migration:
    """The steps of redis-cli's resharding, stopped with half of the keys moved."""

    def __init__(self, cluster, namespace, target):
        self._cluster, self._slot = cluster, slot_of(namespace)
        self.source, self.target = cluster.primary(namespace), target
        target.call("CLUSTER", "SETSLOT", self._slot, "IMPORTING", self.source.id)
        self.source.call("CLUSTER", "SETSLOT", self._slot, "MIGRATING", target.id)
        self._move(sorted(self._keys(), reverse=True)[: len(self._keys()) // 2])

    def _keys(self):
        return self.source.call("CLUSTER", "GETKEYSINSLOT", self._slot, 1_000_000)

    def _move(self, keys):
        address = "127.0.0.1", self.target.port
        self.source.call("MIGRATE", *address, "", 0, 30000, "AUTH", PASSWORD, "KEYS", *keys)

    def finish(self):
        self._move(self._keys())
        for node in self.target, self.source:
            node.call("CLUSTER", "SETSLOT", self._slot, "NODE", self.target.id)
        self._cluster.settle()


class Load:
    """Callers that send without end.  .done has (id, text, start, end) of each answered task."""

    def __init__(self, nginxes, interval=0.01):
        self.done, self.refused = [], []
        self._nginxes, self._interval = nginxes, interval
        self._numbers = itertools.count()
        self._stop = threading.Event()

    def _call(self, nginx):
        while not self._stop.wait(self._interval):
            text, start = f"load {next(self._numbers)}", time.monotonic()
            reply = send(nginx, text)
            if reply.status == 503:
                self.refused.append(text)
            else:
                assert text_of(reply.result) == f"echo: {text}", reply
                self.done.append((reply.result["task"]["id"], text, start, time.monotonic()))

    def wait_more(self, count=20):
        wanted = len(self.done) + count

        def enough():
            for caller in self._callers:
                if caller.done():
                    caller.result()
            return len(self.done) >= wanted

        wait_for(enough, "the load to go on")

    def __enter__(self):
        self._pool = ThreadPoolExecutor(len(self._nginxes))
        self._callers = [self._pool.submit(self._call, nginx) for nginx in self._nginxes]
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        for caller in self._callers:
            caller.result()


def fate(nginx, task_id, text):
    """Returns "whole", "missing", or the state of a task that has not completed."""
    reply = served(nginx, task_id)
    if "error" in reply.json:
        assert "not found" in reply.error["message"].lower()
        return "missing"
    task = reply.result["task"]
    if task["state"] != "completed":
        return task["state"]
    assert text_of(task) == f"echo: {text}"
    return "whole"

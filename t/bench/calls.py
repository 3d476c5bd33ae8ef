"""The rows about whole requests."""

import math
import random

from load import Load, http_request, interleave
from rig import Row, processes, rpc


def send(rig, store="memory", target=2.5):
    """a send on the memory store, in OmniRoute's dialect and in 1.0"""
    nginx = rig.agent(store)
    groups = processes(nginx)
    (proxy,), *costs = rig.compare(
        (rig.proxy_load(nginx), nginx.workers()),
        (rig.send_load(nginx), *groups),
        (rig.standard_load(nginx), *groups),
    )
    for dialect, (own, *redis) in zip(("OmniRoute's dialect", "A2A 1.0"), costs, strict=True):
        yield Row(f"send, {store}, {dialect}: nginx", own, proxy, "proxy_pass", target)
        if redis:
            yield Row(f"send, {store}, {dialect}: Redis", *redis, proxy, "proxy_pass", 3)


def send_redis(rig):
    """the same with Redis"""
    return send(rig, "redis", 3.5)


def fill(rig, nginx, count):
    """Makes count tasks, and returns a load that gets them in a random order."""
    path = nginx.dir / "ids"
    rig.send_load(nginx).run(count=count, ids=path)
    ids = path.read_text().split()
    random.Random(1).shuffle(ids)
    requests = [http_request("/a2a", rpc("tasks/get", {"taskId": id})) for id in ids]
    return rig.load(nginx, requests, '"completed"', '"artifacts"')


def get(rig):
    """tasks/get on the memory store"""
    nginx = rig.agent()
    (proxy,), (own,) = rig.compare(
        (rig.proxy_load(nginx), nginx.workers()), (fill(rig, nginx, 1000), nginx.workers())
    )
    yield Row("get, memory", own, proxy, "proxy_pass", 1)


def card(rig):
    """the agent card"""
    nginx = rig.agent()
    (plain,), (own,) = rig.compare(
        (rig.load(nginx, [http_request("/plain")], "plain"), nginx.workers()),
        (
            rig.load(nginx, [http_request("/.well-known/agent-card.json")], "smart-routing"),
            nginx.workers(),
        ),
    )
    yield Row("agent card", own, plain, "return 200", 1.5)


def prompt(rig):
    """a send with a 100 kB prompt"""
    nginx = rig.agent()
    (proxy,), (own,) = rig.compare(
        (rig.proxy_load(nginx, 100_000), nginx.workers()),
        (rig.send_load(nginx, 100_000), nginx.workers()),
    )
    yield Row("send, memory, 100 kB prompt", own, proxy, "proxy_pass")


def store_size(rig):
    """get and send with 100,000 tasks in the store, against 1,000"""
    for store in ("memory", "redis"):
        yield from _store_size(rig, store)


def _store_size(rig, store):
    def filled(count):
        zone = "a2a_store memory size=1024m full=refuse;" if store == "memory" else ""
        nginx = rig.agent(store, http=zone)
        return nginx, fill(rig, nginx, count)

    def measure(nginx, gets):
        groups = processes(nginx)
        sends = rig.send_load(nginx)
        return sum(gets.cost(*groups, seconds=rig.seconds)), sum(sends.cost(*groups, count=1000))

    def measure_small():
        # Sends add tasks, so each round needs a new store.
        nginx, gets = filled(1000)
        costs = measure(nginx, gets)
        nginx.stop()
        return costs

    large = filled(100_000)
    few, many = interleave(rig.rounds, measure_small, lambda: measure(*large))
    for work, figure, baseline in zip(("get", "send"), many, few, strict=True):
        yield Row(f"{work}, {store}, 100,000 tasks stored", figure, baseline, "1,000 tasks", 1.2)


def latency(rig):
    """another location's p99 latency while sends come at half their top rate"""
    nginx = rig.agent()
    probe = rig.load(nginx, [http_request("/plain")], "plain")
    sends = rig.send_load(nginx)
    rate = sends.run(seconds=rig.seconds).replies / rig.seconds / 2
    pause = 20
    connections = math.ceil(rate * (pause + 1) / 1000)

    def measure(load):
        busy = load.start(rig.seconds, connections, pause=pause)
        p99 = probe.run(seconds=rig.seconds, connections=1, pause=1).p99
        return p99, Load.finish(busy).replies / rig.seconds

    proxied = rig.proxy_load(nginx)
    (own, own_rate), (proxy, proxy_rate) = interleave(
        rig.rounds, lambda: measure(sends), lambda: measure(proxied)
    )
    work = f"another location's p99 beside {own_rate:,.0f} sends/s"
    yield Row(work, own, proxy, f"proxy_pass at {proxy_rate:,.0f}/s")

"""The rows about whole requests, and about loading the configuration."""

import math
import random
import time

from harness import free_port
from load import KEY, Load, http_request, interleave
from report import PLAIN_NGINX, Row
from rig import ANSWER, SERVER, SIZES, processes, rpc, size_name, standard_request
from tokens import Issuer


def beside_proxy(work, figure, proxy, target, section=PLAIN_NGINX):
    return Row(work, figure, proxy, "`proxy_pass`", target, section=section)


def small_sends(rig, store):
    """The costs of proxy_pass, of a send in 1.0 and of one in OmniRoute's dialect."""
    nginx = rig.agent(store)
    groups = processes(nginx)
    return rig.compare(
        (rig.proxy_load(nginx), nginx.workers()),
        (rig.standard_load(nginx), *groups),
        (rig.send_load(nginx), *groups),
    )


def send(rig):
    """a send of 300 B on the memory store, in A2A 1.0 and in OmniRoute's dialect"""
    (proxy,), (standard,), (omniroute,) = small_sends(rig, "memory")
    yield beside_proxy("Send, 300 B", standard, proxy, 2.3)
    yield beside_proxy("Send, 300 B, OmniRoute's dialect", omniroute, proxy, 2.3, None)


def large_send(rig, size, target):
    nginx = rig.agent()
    (proxy,), (own,) = rig.compare(
        (rig.proxy_load(nginx, size), nginx.workers()),
        (rig.standard_load(nginx, size), nginx.workers()),
    )
    yield beside_proxy(f"Send, {size_name(size)}", own, proxy, target)


def send_4k(rig):
    """a send of 4 kB in A2A 1.0"""
    return large_send(rig, SIZES["send-4k"], 2.8)


def send_32k(rig):
    """a send of 32 kB"""
    return large_send(rig, SIZES["send-32k"], 4.5)


def send_256k(rig):
    """a send of 256 kB"""
    return large_send(rig, SIZES["send-256k"], 9)


def send_redis(rig):
    """a send of 300 B with Redis, in both dialects"""
    (proxy,), standard, omniroute = small_sends(rig, "redis")
    for dialect, costs, section in (
        ("", standard, PLAIN_NGINX),
        (", OmniRoute's dialect", omniroute, None),
    ):
        for process, cost in zip(("nginx", "Redis"), costs, strict=True):
            yield beside_proxy(
                f"Send with Redis, 300 B{dialect}: {process}", cost, proxy, 3, section
            )


def send_jwt(rig):
    """a send of 300 B with a repeated RS256 token of Keycloak's size, beside one with a key"""
    issuer = Issuer(alg="RS256")
    roles = [f"some-role-of-the-realm-{n}" for n in range(20)]
    token = issuer.token(typ="Bearer", scope="openid profile", realm_access={"roles": roles})

    # Otherwise the gateway would be sent the key, but not the token.
    server = SERVER.replace("a2a_gateway /v1;", "a2a_gateway /v1 key=gateway auth=key;")
    nginx = rig.agent(server=server + issuer.block(rig.lab))

    request = standard_request().replace(KEY.encode(), token.encode())
    (key,), (own,) = rig.compare(
        (rig.standard_load(nginx), nginx.workers()),
        (rig.load(nginx, [request], ANSWER, '"TASK_STATE_COMPLETED"'), nginx.workers()),
    )
    yield Row(f"Send, 300 B, with a token of {len(token):,} B", own, key, "with a key", 1.15)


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
    yield beside_proxy("Get", own, proxy, 1)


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
    yield Row("Agent card", own, plain, "`return 200`", 1.5, section=PLAIN_NGINX)


def https(rig):
    """nginx -t with 100 https targets, which it does not contact"""
    port = free_port()
    skills = (f"a2a_skill s{n} {{ pass https://127.0.0.{n}:{port}/; }}" for n in range(1, 101))
    nginx = rig.lab.nginx("\n".join(["a2a on;", *skills]), start=False)

    def measure():
        start = time.monotonic()
        passed, output = nginx.test_config()
        assert passed, output
        return [(time.monotonic() - start) * 1000]

    ((elapsed,),) = interleave(rig.rounds, measure)
    yield Row("Loading 100 https targets: `nginx -t`", elapsed, target=300, unit="ms")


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

    place = "Redis" if store == "redis" else "memory"
    large = filled(100_000)
    few, many = interleave(rig.rounds, measure_small, lambda: measure(*large))
    for work, figure, baseline in zip(("Get", "Send"), many, few, strict=True):
        yield Row(f"{work}, 100,000 tasks in {place}", figure, baseline, "1,000 tasks", 1.2)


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
    work = f"Another location's p99 beside {own_rate:,.0f} sends/s"
    yield Row(work, own, proxy, f"`proxy_pass` at {proxy_rate:,.0f}/s")

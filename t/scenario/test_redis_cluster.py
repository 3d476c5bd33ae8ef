"""Redis Cluster: finding the shards, and what moves them."""

import re
import socket
import time

import pytest

from harness import free_port, wait_for
from harness.dns import Dns
from harness.util import alive
from redis_cluster import (
    PASSWORD,
    Cluster,
    Load,
    Migration,
    fate,
    info,
    prefix,
    slot_of,
    wait_promoted,
)
from redis_rig import (
    FIRST_ACL,
    Proxy,
    Running,
    agent,
    assert_refuses,
    assert_works,
    charged,
    documented_acl,
    get,
    wait_recovered,
)
from store_probe import ANY, HOUR, OK, ORPHAN, Rig, op
from test_conf_examples import answer, run  # noqa: F401
from test_conf_examples import send as send_standard


@pytest.fixture(scope="module")
def cluster(module_lab):
    cluster = Cluster(module_lab)
    for node in cluster.nodes:
        node.call("ACL", "SETUSER", "a2a", "on", f">{PASSWORD}", *documented_acl())
        node.call("ACL", "SETUSER", "first", "on", f">{PASSWORD}", *FIRST_ACL)
    return cluster


def agent_in(lab, namespace, store, **settings):
    return agent(lab, store, server=f"a2a_namespace {namespace};", **settings)


def assert_stored(cluster, namespace, task_id):
    assert cluster.primary(namespace).call("EXISTS", f"{prefix(namespace)}task:{task_id}")


def refusals(node, code):
    text = info(node, "INFO", "errorstats").get(f"errorstat_{code}", "count=0")
    return int(text.partition("=")[2])


@pytest.mark.parametrize("first", ["down", "a primary"])
def test_each_namespace_goes_straight_to_its_shard(lab, cluster, first):
    """The second seed is a replica, and only the first has the password."""
    primaries = cluster.primaries()
    names = [cluster.namespace(node) for node in primaries * 2]
    port = free_port() if first == "down" else primaries[0].port
    seeds = f"redis://a2a:{PASSWORD}@127.0.0.1:{port} {cluster.replica(primaries[0]).url}"
    for node in cluster.nodes:
        node.call("CONFIG", "RESETSTAT")
        node.call("ACL", "LOG", "RESET")

    with Rig(lab, namespaces=names, workers=1, start=False) as rig:
        rig.nginx.configure(store=f"a2a_store {seeds} timeout=20s;")
        rig.nginx.start()
        (worker,) = rig.workers()
        for worker.space, name in enumerate(names):
            assert_stored(cluster, name, worker.add())

        for node in primaries:
            wait_for(lambda node=node: node.call("PUBSUB", "CHANNELS"), "a subscription")
            finder = node.port == port
            assert node.call("CLIENT", "LIST").count("name=nginx-a2a") == 2 + finder
    for node in cluster.nodes:
        assert (refusals(node, "MOVED"), node.call("ACL", "LOG")) == (0, [])


@pytest.mark.parametrize("endpoint", ["ip", "hostname", "unknown-endpoint"])
def test_announced_endpoints(lab, cluster, endpoint):
    """A user with the first release's rule gets no map, and so goes by MOVED."""
    seed, primary, _ = cluster.primaries()
    namespace = cluster.namespace(primary)
    primary.call("CONFIG", "SET", "cluster-announce-hostname", "Shard.test")
    cluster.settle()
    cluster.configure("cluster-preferred-endpoint-type", endpoint)
    try:
        with Dns({"shard.test": ["127.0.0.1"]}) as dns:
            for user in "a2a", "first":
                store = cluster.directive(f"user={user} timeout=20s", [seed])
                nginx = agent_in(lab, namespace, store, http=dns.directive)
                assert_stored(cluster, namespace, assert_works(nginx))
                assert ("may not run CLUSTER SLOTS" in nginx.log()) == (user == "first")
                assert ("[error]" in nginx.log()) == (user == "first")

                # It is the same node, though nginx's resolver has put its name in lower case.
                if user == "a2a":
                    primary.call("CLIENT", "KILL", "USER", user)
                    assert_works(nginx)
                    assert nginx.log().count("is now on") == 1
                nginx.stop()
            assert bool(dns.asked) == (endpoint == "hostname")

        if endpoint == "hostname":
            nginx = agent_in(lab, namespace, store)
            assert_refuses(nginx)
            nginx.wait_log(r'Shard\.test:\d+: cannot resolve the name .*no "resolver"')
    finally:
        cluster.configure("cluster-preferred-endpoint-type", "ip")


def test_a_database_other_than_0_is_refused(lab, cluster):
    nginx = agent(lab, cluster.directive("database=2"))
    assert_refuses(nginx)
    nginx.wait_log("the cluster has no database 2")


@pytest.mark.parametrize(
    "reply",
    [
        "TRYAGAIN Multiple keys request during rehashing of slot",
        "MOVED",
        "MOVED 1 ?:6379",
        "MOVED 1 127.0.0.1:99999",
        f"MOVED 1 {'x' * 300}:1",
    ],
    ids=lambda reply: reply[:16],
)
def test_a_refusal_that_leads_nowhere_is_tried_again(lab, cluster, reply):
    """Without a map, a worker stays with the seed that has its slot."""
    primary = cluster.primaries()[0]
    with Proxy(primary) as proxy:
        store = proxy.directive(f"user=first password={PASSWORD} timeout=20s")
        nginx = agent_in(lab, cluster.namespace(primary), store)
        assert_works(nginx)
        proxy.forged = f"-{reply}\r\n".encode()
        assert_works(nginx)
        assert proxy.forged is None


def test_a_slot_that_nobody_serves(lab, cluster):
    primary = cluster.primaries()[0]
    namespace = cluster.namespace(primary)
    nginx = agent_in(lab, namespace, cluster.directive("timeout=1s"))
    wait_recovered(nginx)
    task = Running(nginx)

    primary.call("CLUSTER", "DELSLOTS", slot_of(namespace))
    try:
        task.release()
        assert_refuses(nginx)
        nginx.wait_log(f'"{namespace}" is not served: CLUSTERDOWN')
    finally:
        primary.call("CLUSTER", "ADDSLOTS", slot_of(namespace))
    task.assert_finishes(nginx)


def test_an_unserved_slot_does_not_tie_other_namespaces_to_the_seed(lab, cluster):
    seed, primary, _ = cluster.primaries()
    names = served, unserved = [cluster.namespace(node) for node in (primary, seed)]

    seed.call("CLUSTER", "DELSLOTS", slot_of(unserved))
    try:
        with Rig(lab, namespaces=names, workers=1, start=False) as rig:
            with Proxy(seed) as proxy:
                rig.nginx.configure(store=proxy.directive(f"password={PASSWORD} timeout=20s"))
                rig.nginx.start()
                (worker,) = rig.workers()
                assert_stored(cluster, served, worker.add())
                rig.nginx.wait_log(f'no address for slot .* "{unserved}"')

            primary.call("CLIENT", "KILL", "TYPE", "normal")
            wait_for(lambda: worker.count().result == OK, "another node to show the way")
    finally:
        seed.call("CLUSTER", "ADDSLOTS", slot_of(unserved))


def test_operations_wait_in_order_while_their_slot_moves(lab, cluster):
    source, target, _ = cluster.primaries()
    names = moving, staying, _ = [cluster.namespace(node) for node in (source, source, target)]
    assert slot_of(moving) != slot_of(staying)

    with Rig(lab, cluster, namespaces=names) as rig:
        writer, watcher = rig.workers()
        task = writer.add(log="")
        watcher.read(id=task, watch=True)
        wait_for(lambda: watcher.heard().count(None) == len(names), "the subscriptions")
        watcher.notices.clear()
        asked = refusals(source, "ASK")
        migration = Migration(cluster, moving, target)

        appends = [op("append", id=task, at=ANY, log=f"{n};") for n in range(300)]
        writer.send([*appends, op("remember", key="k", value="once", timeout=HOUR)])
        wait_for(lambda: refusals(source, "ASK") > asked + 3, "several attempts")
        assert_stored(cluster, staying, watcher.add(space=1))
        migration.finish()

        assert {result.result for result in writer.receive()} == {OK}
        assert watcher.read(id=task).log == "".join(f"{n};" for n in range(300))
        assert len(watcher.recall(key="k").rows) == 1

        # The watcher was connected to the target already, and is told what it may have missed.
        watcher.wait_notice(None)
        watcher.notices.clear()
        writer.finish(task)
        watcher.wait_notice(task)


def test_a_migration_that_outlasts_the_leases_hands_out_no_living_task(lab, cluster):
    source, target, _ = cluster.primaries()
    namespace = cluster.namespace(source)
    leases, clock = (prefix(namespace) + key for key in ("leases", "lease:clock"))

    with Rig(lab, cluster, namespaces=[namespace]) as rig:
        runner, other = rig.workers()
        runner.poll()
        runner.add(running=True)
        other.poll()
        Migration(cluster, namespace, target).finish()

        def age(milliseconds):
            for worker in target.call("ZRANGE", leases, 0, -1):
                target.call("ZINCRBY", leases, -milliseconds, worker)
            target.call("HINCRBY", clock, "polled", -milliseconds)

        # As if the migration had taken a minute, in which nobody could poll.
        age(60_000)
        target.call("HINCRBY", clock, "grace", -60_000)
        assert other.poll(limit=9).rows == other.poll(limit=9).rows == []

        # Only the grace has kept the task with its runner.
        target.call("HINCRBY", clock, "grace", -60_000)
        assert [due.kind for due in other.wait_due()] == [ORPHAN]


def test_a_long_migration_is_an_outage(lab, cluster):
    source, target, _ = cluster.primaries()
    namespace = cluster.namespace(source)
    runner, other = (agent_in(lab, namespace, cluster.directive("timeout=1s")) for _ in range(2))
    for nginx in runner, other:
        wait_recovered(nginx)
    task, canceled = Running(runner), Running(runner)

    migration = Migration(cluster, namespace, target)
    task.release()
    assert_refuses(runner)
    assert get(other, task.id).status == 503
    runner.wait_log("waits until its slot has moved")
    (old,) = runner.reload()
    migration.finish()

    task.assert_finishes(other)
    wait_for(lambda: other.rpc("tasks/cancel", {"id": canceled.id}).status == 200, "the cancel")
    canceled.call.wait_closed()
    canceled.stream.close()
    wait_for(lambda: not alive(old), "the old worker to exit")
    assert "waits no longer" not in runner.log()


def test_resharding_and_a_planned_failover_under_load_lose_and_refuse_nothing(lab, cluster):
    source, target, _ = cluster.primaries()
    namespace = cluster.namespace(source, lowest=True)
    mock = lab.mock()
    pair = [agent_in(lab, namespace, cluster.directive(), mock=mock, workers=2) for _ in range(2)]
    tasks = [Running(nginx) for nginx in pair]
    replica = cluster.replica(target)
    cluster.settle()

    # Enough keys that the load meets the migration.
    source.call("MSET", *(w for n in range(2000) for w in (f"{prefix(namespace)}filler{n}", "")))
    asked = refusals(source, "ASK")

    with Load(pair * 2) as load:
        load.wait_more()
        cluster.reshard(source, target, "--cluster-pipeline", "1")
        assert cluster.primary(namespace) is target and refusals(source, "ASK") > asked
        for task in tasks:
            task.advance()
        load.wait_more()

        cluster.fail_over(replica)
        load.wait_more()

    for task in tasks:
        task.assert_finishes(*pair)
    cluster.settle()

    assert load.refused == []
    assert {fate(pair[0], *sent[:2]) for sent in load.done} == {"whole"}
    total = len(load.done) + len(tasks)
    wait_for(lambda: charged(replica, prefix(namespace)) >= total, "the charges")
    stored = replica.call("KEYS", f"{prefix(namespace)}task:*")
    assert len(stored) == charged(replica, prefix(namespace)) == len(mock.requests) == total
    for nginx in pair:
        # A primary that is slow to answer may be left before it says MOVED.
        assert not re.findall(r"\[error\](?!.*has been replaced).*", nginx.log())


def test_a_silent_primary_is_left_once_it_is_replaced(lab, cluster):
    """Waiting out this timeout would cost the worker its lease."""
    seed, _, primary = cluster.primaries()
    replica = cluster.replica(primary)
    nginx = agent_in(lab, cluster.namespace(primary), cluster.directive("timeout=5m", [seed]))
    task = Running(nginx)

    primary.freeze()
    try:
        replica.call("CLUSTER", "FAILOVER", "TAKEOVER")
        task.assert_finishes(nginx)
    finally:
        primary.thaw()
        cluster.settle()


def test_a_killed_primary_loses_only_what_its_replica_never_got(lab):
    """The primary is also the only seed."""
    cluster = Cluster(lab)
    primary = cluster.primaries()[0]
    replica = cluster.replica(primary)
    namespace = cluster.namespace(primary)
    store = cluster.directive(seeds=[primary])
    pair = [agent_in(lab, namespace, store, workers=2) for _ in range(2)]
    kept, ended = Running(pair[0]), Running(pair[1])

    # Its own nginx, as a gateway's queued reply goes to the next call.
    late = agent_in(lab, namespace, store)

    with Load(pair * 2) as load:
        load.wait_more()
        replicated = list(load.done)
        cluster.wait_replicated(primary)

        replica.call("CONFIG", "SET", "masterauth", "wrong")
        assert replica.call("CLIENT", "KILL", "TYPE", "master") == 1
        cut = time.monotonic()
        unknown = Running(late)
        kept.advance()
        ended.assert_finishes()
        load.wait_more()

        killed = time.monotonic()
        primary.stop()
        dead = time.monotonic()
        assert_refuses(late)
        cluster.detect_failures(replica, 1000)
        wait_promoted(replica)
        cluster.configure("cluster-node-timeout", 5000)
        load.wait_more(40)

    kept.assert_finishes(*pair)
    unknown.assert_finishes(*pair)
    wait_for(lambda: "lost the end" in get(pair[0], ended.id).text, "the task to fail")

    def fates(tasks):
        return {fate(pair[0], *sent[:2]) for sent in tasks}

    assert fates(replicated) == fates(s for s in load.done if s[2] > dead) == {"whole"}
    assert fates(s for s in load.done if cut < s[2] and s[3] < killed) == {"missing"}
    wait_for(lambda: fates(load.done) <= {"whole", "missing", "failed"}, "every task to end")


def loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return "127.0.0.1"
    return "::1"


def test_redis_cluster(lab, run):  # noqa: F811
    """The example.  As in a managed service, nodes announce addresses but certify one name."""
    certificate, key = lab.ca.issue("localhost")
    tls = ("--tls-auth-clients", "yes", "--tls-cert-file", certificate, "--tls-key-file", key)
    cluster = Cluster(lab, replicas=0, host=loopback(), arguments=tls, tls=True)
    for node in cluster.nodes:
        node.call("ACL", "SETUSER", "a2a", "on", ">redis-secret", *documented_acl())
    primary = cluster.primary("production")
    seed = next(node for node in cluster.nodes if node is not primary)
    certificate, key = lab.ca.issue("nginx")

    urls = {f"rediss://redis-{n}.internal:6379": seed.url for n in (1, 2, 3)}
    nginx = run(
        "redis-cluster",
        urls | {"127.0.0.1:4000": lab.mock().address, "resolver 127.0.0.53;": ""},
        {
            "tls/ca.crt": lab.ca.path,
            "tls/redis-client.crt": certificate,
            "tls/redis-client.key": key,
        },
    )
    reply = wait_for(lambda: (r := send_standard(nginx, key="app-secret")).status == 200 and r)
    assert answer(reply) == "echo: Hello"
    assert_stored(cluster, "production", reply.result["task"]["id"])

    options = f"ca={lab.ca.path} cert={certificate} cert_key={key} user=first timeout=20s"
    for node in cluster.nodes:
        node.call("ACL", "SETUSER", "first", "on", f">{PASSWORD}", *FIRST_ACL)
    redirected = agent_in(lab, "production", cluster.directive(options, [seed]))
    assert_works(redirected)

    # Being of the same authority is not enough.
    certificate, key = lab.ca.issue("elsewhere.test")
    primary.call("CONFIG", "SET", "tls-cert-file", str(certificate), "tls-key-file", str(key))
    primary.call("CLIENT", "KILL", "USER", "first")
    assert_refuses(redirected)
    redirected.wait_log(f'not trusted for "{re.escape(cluster.host)}" .*address mismatch')

"""Sends tasks to two instances while their shard of a Redis Cluster moves and fails.

For each event it prints the tasks that were answered, the sends that got 503, the answered tasks
that are lost, and the longest time without an answer.  A stream on each instance must outlive it.
"""

import argparse
import itertools
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import Lab
from harness.util import allow_many_files
from redis_cluster import Cluster, Load, Migration, fate, prefix, wait_promoted
from redis_rig import Running, agent

NODE_TIMEOUT = 3000
OPEN_SLOT = 15


def reshard(cluster, namespace):
    source, target, _ = cluster.primaries()
    keys = source.call("EVAL", "return #redis.call('KEYS', ARGV[1])", 0, prefix(namespace) + "*")
    cluster.reshard(source, target)
    return f"redis-cli reshards {keys} keys"


def leave_open(cluster, namespace):
    migration = Migration(cluster, namespace, cluster.primaries()[1])
    time.sleep(OPEN_SLOT)
    migration.finish()
    return f"a migration rests for {OPEN_SLOT} s"


def fail_over(cluster, namespace):
    cluster.fail_over(cluster.replica(cluster.primary(namespace)))
    return "planned failover"


def lose_primary(how):
    def event(cluster, namespace):
        primary = cluster.primary(namespace)
        replica = cluster.replica(primary)
        cluster.detect_failures(replica, NODE_TIMEOUT)
        getattr(primary, how)()
        wait_promoted(replica)
        return f"the primary is {'killed' if how == 'stop' else 'frozen'}"

    return event


def measure(lab, event, seconds, may_lose):
    cluster = Cluster(lab)
    namespace = cluster.namespace(cluster.primaries()[0], lowest=True)
    server = f"a2a_namespace {namespace};"
    pair = [agent(lab, cluster.directive(""), server=server, workers=2) for _ in range(2)]
    streams = [Running(nginx) for nginx in pair]

    with Load(pair * 4, interval=0) as load:
        time.sleep(seconds)
        name = event(cluster, namespace)
        load.wait_more()
        for stream in streams:
            stream.assert_finishes(*pair)
        time.sleep(seconds)

    fates = Counter(fate(pair[0], *sent[:2]) for sent in load.done)
    lost = len(load.done) - fates["whole"]
    pause = max(b - a for a, b in itertools.pairwise(sorted(sent[3] for sent in load.done)))
    print(f"| {name} | {len(load.done)} | {len(load.refused)} | {lost} | {pause:.2f} s |")
    assert set(fates) <= ({"whole", "missing", "failed"} if may_lose else {"whole"}), fates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8, help="of load before and after each")
    seconds = parser.parse_args().seconds
    allow_many_files()

    print("| Event | Tasks | 503 | Lost | Longest pause |")
    crashes = lose_primary("stop"), lose_primary("freeze")
    for event in reshard, leave_open, fail_over, *crashes:
        with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
            measure(lab, event, seconds, event in crashes)


if __name__ == "__main__":
    main()

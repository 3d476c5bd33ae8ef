"""Real failovers under load, with two nginx instances."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import free_port, wait_for
from redis_rig import PREFIX, Running, agent, assert_works, get, send, text_of, try_call

PASSWORD = "data-secret"
SENTINEL_PASSWORD = "sentinel-secret"


def start_group(lab, down_after):
    config = f"masterauth {PASSWORD}\nrepl-diskless-sync-delay 0"
    primary = lab.redis(password=PASSWORD, config=config)
    replica = lab.redis("--replicaof", "127.0.0.1", primary.port, password=PASSWORD, config=config)
    wait_for(lambda: "state=online" in primary.call("INFO", "replication"), "replication")

    config = f"""
        sentinel monitor main 127.0.0.1 {primary.port} 1
        sentinel auth-pass main {PASSWORD}
        sentinel down-after-milliseconds main {down_after}
        sentinel failover-timeout main 2000
    """
    sentinel = lab.redis("--sentinel", password=SENTINEL_PASSWORD, config=config)
    wait_for(lambda: "ok" in sum(sentinel.call("SENTINEL", "REPLICAS", "main"), []), "the replica")
    return primary, replica, sentinel


@pytest.mark.parametrize("how", ["crash", "planned"])
def test_failover(lab, how):
    primary, replica, sentinel = start_group(lab, 2000 if how == "crash" else 60000)
    store = f"""a2a_store redis://127.0.0.1:{free_port()}
        redis://:{SENTINEL_PASSWORD}@127.0.0.1:{sentinel.port}
        sentinel=main password={PASSWORD} timeout=5s;"""
    pair = [agent(lab, store, workers=2) for _ in range(2)]

    # The first request waits while the dead sentinel is passed over.
    before = [assert_works(nginx) for nginx in pair]
    tasks = [Running(nginx) for nginx in pair]
    wait_for(lambda: replica.call("EXISTS", f"{PREFIX}task:{tasks[1].id}"), "replication")

    stop, sent = threading.Event(), []

    def load(nginx):
        while not stop.wait(0.01):
            reply = send(nginx, "load")
            if reply.status != 503:
                assert text_of(reply.result) == "echo: load"
                sent.append(reply.result["task"]["id"])

    with ThreadPoolExecutor() as pool:
        loads = [pool.submit(load, nginx) for nginx in pair * 2]
        try:
            wait_for(lambda: len(sent) > 20, "the load to start")
            if how == "crash":
                primary.stop()
            else:
                wait_for(lambda: try_call(sentinel, "SENTINEL", "FAILOVER", "main"), "a failover")

            # A promotion disconnects the replica's clients, so the sentinel is asked.
            promoted = ["127.0.0.1", str(replica.port)]
            question = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")
            wait_for(lambda: sentinel.call(*question) == promoted, "the promotion")

            # In a planned failover, the old primary may still take these chunks.
            for task in tasks:
                task.advance()

            wait_for(lambda: len(replica.call("PUBSUB", "CHANNELS", "a2a:*")) == 4, "all workers")
            count = len(sent)
            wait_for(lambda: len(sent) > count + 20, "the load to go on")
        finally:
            stop.set()
        for future in loads:
            future.result()

    for task in tasks:
        task.assert_finishes(*pair)
    for task_id in [*before, *sent[-10:]]:
        assert replica.call("EXISTS", f"{PREFIX}task:{task_id}")
        assert get(pair[0], task_id).result["task"]["state"] == "completed"

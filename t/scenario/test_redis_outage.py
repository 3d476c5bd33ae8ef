"""Outages that are measured against the lease and against a worker's patience."""

import time

from harness import wait_for
from harness.util import alive
from redis_rig import Running, agent, assert_refuses, get, wait_recovered

LEASE = 10
PATIENCE = 30


def test_long_outages(lab):
    """Two cases that only wait, and so share the time."""
    gone = lab.redis()
    leaving = agent(lab, gone.directive())
    stranded = Running(leaving)
    gone.stop()
    stranded.release()
    (old,) = leaving.reload()

    redis = lab.redis()
    runner, lost, other = (agent(lab, redis.directive("timeout=1s")) for _ in range(3))
    for nginx in (runner, lost, other):
        wait_recovered(nginx)
    task, orphan = Running(runner), Running(lost)

    redis.freeze()
    lost.kill()
    task.advance()
    until = time.monotonic() + LEASE + 2
    while time.monotonic() < until:
        assert_refuses(other)
        time.sleep(0.5)
    redis.thaw()
    wait_recovered(other)

    def state(running):
        return get(other, running.id).json.get("result", {}).get("task", {}).get("state")

    # Every lease has run out, but only the worker that stays away is dead.
    wait_for(lambda: state(orphan) == "failed", "the lost host's task to fail")
    task.assert_finishes(other)

    wait_for(lambda: not alive(old), "the old worker to give up", timeout=2 * PATIENCE)
    assert "waits no longer" in leaving.log()

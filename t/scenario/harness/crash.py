"""Ways to lose a worker."""

import os
import signal

from .util import alive, wait_for


def end_leases(ng):
    """Saves the ten seconds for which Redis waits.  A lone living worker renews its own first."""
    for key in ng.redis.call("KEYS", "*:leases") if ng.redis else []:
        for worker in ng.redis.call("ZRANGE", key, 0, -1):
            ng.redis.call("ZADD", key, 0, worker)


def kill(ng, pid=None):
    ng.kill_worker(pid)
    end_leases(ng)


def replace_and_kill(ng, **settings):
    (old,) = ng.reload(**settings)
    ng.expect(rf"process {old} exited on signal 9")
    os.kill(old, signal.SIGKILL)
    wait_for(lambda: not alive(old))
    end_leases(ng)

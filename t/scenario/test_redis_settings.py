"""Redis's eviction policies, and users who lack a command."""

import re

import pytest

from harness import wait_for
from harness.util import ROOT
from redis_rig import ADMIN, Running, agent, assert_refuses, assert_works, wait_recovered
from store_probe import EXISTS, HOUR, OK, Rig, create, finish, new_id, op

DAY = 20_000
PREFIX = "a2a:1:{one}:"
ACCOUNT = {"key": "account", "id": "task", "timeout": HOUR, "budget": 100}
ROW = {"day": DAY, "provider": "p", "model": "m", "owner": "key:a", "requests": 1, "cost": 7}

SCRIPTS = {path.name: path.read_text() for path in (ROOT / "src/store/redis").glob("*.lua")}
COMMANDS = set(re.findall(r'(?:call|later)\("([A-Z]+)"', "".join(SCRIPTS.values())))
OPTIONAL = {"BITOP", "INFO", "PUBLISH"}


def money_keys(redis):
    keys = redis.call("KEYS", f"{PREFIX}[bu]*")
    return {key.removeprefix(PREFIX) for key in keys} - {"usage:expiry"}


def evict_all_that_can_be(redis):
    redis.call("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
    redis.call("SET", "canary", "v", "EX", 9999)
    redis.call("CONFIG", "SET", "maxmemory", 1)
    wait_for(lambda: "expires=0" in redis.call("INFO", "keyspace"), "eviction")
    redis.call("CONFIG", "SET", "maxmemory", 0)


@pytest.mark.parametrize("written_by", ["this release", "the first release"])
def test_budgets_the_ledger_and_keys_survive_volatile_eviction(lab, written_by):
    redis = lab.redis()
    with Rig(lab, redis, workers=1) as rig:
        (one,) = rig.workers()
        one.poll()
        one.finish(one.add(key="once", value="d"))
        one.charge(amount=7, usage=ROW, **ACCOUNT)
        keys = money_keys(redis)
        assert len(keys) == 5

        if written_by == "the first release":
            redis.call("EVAL", "for i = 1, 5000 do redis.call('SET', i, 1) end", 0)
            redis.call("DEL", f"{PREFIX}usage:expiry")
            for key in keys:
                redis.call("EXPIRE", PREFIX + key, 3600)
            old, (one,) = one, rig.reload()
            old.close()
            wait_for(
                lambda: one.poll() and all(redis.call("TTL", PREFIX + k) == -1 for k in keys),
                "the keys to lose their TTLs",
            )

        evict_all_that_can_be(redis)

        assert one.reserve(amount=101, **ACCOUNT).spent == 7
        for owner in None, "key:a":
            rows = one.usage(filter={"since": DAY, "until": DAY, "owner": owner}).rows
            assert [row.cost for row in rows] == [7]
        assert one.find(key="once", value="d").result == EXISTS

        # They go when their time has come; the list of days is trimmed with each new day.
        now = int(redis.call("TIME")[0]) * 1000
        for key in keys - {"usage:days"}:
            ledger = key.startswith("usage") and written_by == "this release"
            left = float(redis.call("ZSCORE", f"{PREFIX}usage:expiry", key)) - now
            assert left == pytest.approx(367 * 24 * HOUR if ledger else HOUR, abs=120_000)
            redis.call("ZADD", f"{PREFIX}usage:expiry", 1, key)
        one.poll()
        assert money_keys(redis) == {"usage:days"}


def test_an_allkeys_policy_is_an_error_in_the_log_and_in_status(lab):
    redis = lab.redis(config="maxmemory-policy allkeys-lru")
    nginx = agent(lab, redis.directive())

    nginx.wait_log(r"\[error\].*maxmemory-policy is allkeys-lru")
    assert_works(nginx)
    status = nginx.get("/api/a2a/status", key=ADMIN).json
    assert status["status"] == "degraded" and "allkeys-lru" in status["error"]

    redis.call("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
    status = nginx.get("/api/a2a/status", key=ADMIN).json
    assert status["status"] == "ok" and "error" not in status


@pytest.mark.parametrize("command", sorted(OPTIONAL))
def test_a_task_needs_no_optional_command(lab, command):
    redis = lab.redis()
    redis.call("ACL", "SETUSER", "default", f"-{command}")
    nginx = agent(lab, redis.directive())

    Running(nginx).assert_finishes(nginx)
    assert nginx.get("/api/a2a/status", key=ADMIN).json["status"] == "ok"


def test_every_other_command_is_asked_about_first():
    asked = set(re.findall(r'"([A-Z]+)", -?\d', SCRIPTS["rights.lua"]))
    assert COMMANDS - OPTIONAL == asked


def dump(redis):
    return {key: redis.call("DUMP", key) for key in redis.call("KEYS", "*")}


@pytest.mark.parametrize("command", ["SETRANGE", "HSET", "ZADD", "TIME", "PERSIST"])
def test_a_batch_writes_nothing_while_a_command_is_denied(lab, command):
    redis = lab.redis()
    with Rig(lab, redis, workers=1) as rig:
        (one,) = rig.workers()
        task = one.add()
        before = dump(redis)
        redis.call("ACL", "SETUSER", "default", f"-{command}")
        redis.call("CLIENT", "KILL", "TYPE", "normal")

        steps = [create(new_id()), finish(task), op("charge", amount=7, usage=ROW, **ACCOUNT)]
        one.send([step | {"durable": True} for step in steps])
        rig.nginx.wait_log(f"needs the command {command}")
        assert dump(redis) == before

        redis.call("ACL", "SETUSER", "default", "+@all")
        assert [done.result for done in one.receive()] == [OK] * 3
        assert one.read(id=task).log == "first;end;"
        assert one.reserve(amount=101, **ACCOUNT).spent == 7


def test_a_renamed_command_is_named_and_refuses_sends(lab):
    redis = lab.redis(config='rename-command SETRANGE ""')
    nginx = agent(lab, redis.directive())

    assert_refuses(nginx)
    assert "needs the command SETRANGE" in nginx.log() and redis.call("DBSIZE") == 0


def test_a_command_that_is_denied_in_the_middle_of_a_task_only_delays_it(lab):
    redis = lab.redis()
    if redis.call("EVAL", "return redis.acl_check_cmd and 1", 0) is None:
        pytest.skip("this Redis is asked only on a new connection")
    nginx = agent(lab, redis.directive())
    task = Running(nginx)

    redis.call("ACL", "SETUSER", "default", "-zadd")
    task.release()
    nginx.wait_log("needs the command ZADD")
    redis.call("ACL", "SETUSER", "default", "+@all")

    task.assert_finishes(nginx)
    wait_recovered(nginx)

"""a2a_state_path: the memory store's budgets and usage over restarts, crashes and upgrades."""

import os
import random
import resource
import shutil
import signal
import struct
import tempfile
import zlib
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import wait_for
from harness.util import alive
from store_probe import DOWN, HOUR, OK, Rig, op

DAY = 20_000
STATE = "a2a_state_path state;"
SANITIZERS = "env LD_PRELOAD; env ASAN_OPTIONS; env LSAN_OPTIONS; env UBSAN_OPTIONS;"
ACCOUNT = {"key": "account", "timeout": HOUR, "budget": 10**9}


@contextmanager
def started(lab, **settings):
    with Rig(lab, start=False, **{"workers": 1} | settings) as rig:
        rig.nginx.configure(store=STATE)
        rig.nginx.start()
        yield rig


@pytest.fixture
def rig(lab):
    with started(lab) as rig:
        yield rig


def row(cost, model="m", **more):
    return {"day": DAY, "provider": "p", "model": model, "requests": 1, "cost": cost} | more


def spend(worker, cost, task="task", **more):
    assert worker.charge(id=task, amount=cost, usage=row(cost), **ACCOUNT, **more).result == OK


def hold(worker, task, cost):
    guess = row(cost, "guess", estimated=1)
    assert worker.reserve(id=task, amount=1, usage=guess, **ACCOUNT).result == OK


def look(worker, **more):
    return worker.reserve(id="look", amount=2 * 10**9, **ACCOUNT, **more)


def books(worker, **more):
    """What is spent, and each model's requests and cost."""
    rows = worker.usage(filter={"since": DAY, "until": DAY}, **more).rows
    return look(worker, **more).spent, {r.model: (r.requests, r.cost) for r in rows}


def state_file(nginx, directory=None):
    (path,) = (directory or nginx.dir / "state").glob("*.state")
    return path


def wait_saved(rig, worker, name, directory=None):
    """Changes are written in order, so all are in the file once this one is."""
    worker.charge(key=name, id="task", amount=1, timeout=HOUR)
    wait_for(lambda: name.encode() in state_file(rig.nginx, directory).read_bytes(), "the file")


def stop(rig):
    for worker in rig.workers():
        worker.close()
    rig.nginx.stop()


def restart(rig, **settings):
    stop(rig)
    rig.nginx.configure(**settings)
    rig.nginx.start()
    return rig.workers()[0]


def test_restarts_keep_budgets_and_usage_and_nothing_else(rig):
    (one,) = rig.workers()
    task = one.add(log="a private prompt")
    spend(one, 7)
    spend(one, 100, space=1)
    one.charge(usage=row(1, "own", owner="key:a"))
    one.charge(key="brief", id="task", amount=9, timeout=1)

    for n in 1, 2:
        one = restart(rig)
        assert books(one) == (7 * n, {"m": (n, 7 * n), "own": (1, 1)})
        assert books(one, space=1) == (100, {"m": (1, 100)})
        spend(one, 7)

    own = one.usage(filter={"since": DAY, "until": DAY, "owner": "key:a"}).rows
    assert [r.model for r in own] == ["own"]
    assert one.reserve(key="brief", id="task", amount=1, budget=5).pick("result spent") == (OK, 0)
    assert one.read(id=task).result != OK
    assert b"private" not in state_file(rig.nginx).read_bytes()


def test_a_crash_of_everything_books_the_open_holds(rig):
    (one,) = rig.workers()
    hold(one, "ended", 500)
    hold(one, "open", 30)
    wait_saved(rig, one, "first mark")
    spend(one, 4, "ended")
    wait_saved(rig, one, "second mark")
    assert books(one) == (4, {"m": (1, 4)})

    rig.nginx.kill()
    with state_file(rig.nginx).open("ab") as file:
        file.write(b"the start of a torn frame")
    rig.nginx.start()

    assert books(rig.workers()[0]) == (34, {"m": (1, 4), "guess": (1, 30)})
    assert books(restart(rig)) == (34, {"m": (1, 4), "guess": (1, 30)})


def test_long_names_are_saved_whole(rig):
    (one,) = rig.workers()
    account, owner = ACCOUNT | {"key": "a" * 700}, "key:" + "o" * 300
    spent, held, too_long = "s" * 400, "h" * 400, "x" * 900
    one.charge(id="spent", amount=1, usage=row(1, spent, owner=owner), **account)
    for cost, model in (2, held), (4, too_long):
        one.reserve(id=str(cost), amount=1, usage=row(cost, model, owner=owner), **account)
    wait_saved(rig, one, "the mark")

    rig.nginx.kill()
    rig.nginx.start()

    (one,) = rig.workers()
    rows = one.usage(filter={"since": DAY, "until": DAY, "owner": owner}).rows
    assert {r.model: r.cost for r in rows} == {spent: 1, held: 2, "other": 4}
    assert one.reserve(id="look", amount=1, **account).spent == 7


@pytest.mark.parametrize("change", ["reload", "resize", "upgrade"])
def test_old_and_new_workers_count_everything_once(lab, change):
    with started(lab, options="size=2m", daemon="on", main=SANITIZERS) as rig:
        nginx, (old,) = rig.nginx, rig.workers()
        master = nginx.pid
        spend(old, 1)
        hold(old, "across", 500)
        wait_saved(rig, old, "mark")

        if change == "upgrade":
            nginx.signal(signal.SIGUSR2)
            wait_for(lambda: len(nginx.workers()) == 2, "the new binary's worker")
            os.kill(master, signal.SIGQUIT)
        else:
            rig.reload("size=2m" if change == "reload" else "size=3m")
        new = rig.workers()[1]

        seen = look(new)
        assert (seen.spent, seen.held) == ((1, 1) if change == "reload" else (501, 0))
        spend(new, 10)
        spend(old, 100, "across")
        total = (111, {"m": (3, 111)})
        wait_for(lambda: books(old) == books(new) == total, "both to agree")

        spend(old, 1000)
        old.close()
        wait_for(lambda: not alive(old.pid), "the old worker to exit")
        if change == "upgrade":
            wait_for(lambda: not alive(master), "the old master to exit")
        total = (1111, {"m": (4, 1111)})
        wait_for(lambda: books(new) == total, "the old worker's last charge")
        assert books(restart(rig)) == total


def test_many_zones_at_once_count_everything_once(lab):
    dice, holds, total = random.Random(1), {}, 0
    bulk = [op("charge", space=1, usage=row(1, f"{n:0300}", owner=str(n))) for n in range(100)]

    with started(lab, workers=2, options="size=32m") as rig:
        for turn in range(6):
            for n in range(200):
                cost = dice.randrange(1, 100)
                total += cost
                if holds and dice.random() < 0.45:
                    worker, task = dice.choice(list(holds))
                    total -= holds.pop((worker, task))
                    spend(worker, cost, task)
                else:
                    worker, task = dice.choice(rig.workers()), f"{turn}.{n}"
                    holds[worker, task] = cost
                    hold(worker, task, cost)

            # So much makes the zones replace the file under one another.
            for n in range(4):
                worker.run(bulk)
                wait_saved(rig, worker, f"mark {turn}.{n}")
            rig.reload(f"size={dice.choice([31, 32, 33])}m")

        spent, rows = books(restart(rig))
        assert spent == sum(cost for _, cost in rows.values()) == total


def test_a_reset_of_the_zone_gives_no_fresh_budget(lab):
    with started(lab, workers=2) as rig:
        doomed, other = rig.workers()
        spend(other, 7)
        hold(doomed, "open", 30)
        wait_saved(rig, other, "mark")
        rig.nginx.expect(f"process {doomed.pid} exited on signal 9|was locked by {doomed.pid}")

        doomed.send([{"crash": True, "dirty": True}])
        rig.nginx.wait_log("exited on signal 9")

        spend(other, 100)
        seen = wait_for(lambda: (seen := look(other)).result != DOWN and seen, "the file")
        assert seen.spent == 137 and "was reset" in rig.nginx.log()
        assert books(restart(rig)) == (137, {"m": (2, 107), "guess": (1, 30)})


def next_format(data):
    rest = struct.pack("I", 2) + data[8:48]
    return struct.pack("I", zlib.crc32(rest)) + rest + data[48:]


DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[:-1],
    "header only": lambda data: data[:48],
    "zeros": lambda data: bytes(len(data)),
    "one bit": lambda data: data[:-20] + bytes([data[-20] ^ 1]) + data[-19:],
    "another format": next_format,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_stops_budgets_until_it_is_restored(rig, damage):
    spend(rig.workers()[0], 7)
    stop(rig)
    path = state_file(rig.nginx)
    good = path.read_bytes()
    path.write_bytes(DAMAGE[damage](good))
    cause = "format of another release" if damage == "another format" else "is damaged"

    for _ in range(2):
        one = restart(rig)
        assert look(one).result == DOWN and cause in look(one).value
    assert one.count().value == look(one).value
    assert one.add() and one.charge(usage=row(1, "free")).result == OK
    assert path.read_bytes() == DAMAGE[damage](good)
    assert f'[error] {one.pid}#{one.pid}: a2a: "{path}"' in rig.nginx.log()

    path.write_bytes(good)
    wait_for(lambda: look(one).result != DOWN, "the file to be read")
    assert books(one) == (7, {"m": (1, 7), "free": (1, 1)}) and one.count().value == ""


@pytest.mark.parametrize("damage", ["empty", "header only", "deleted"])
def test_a_file_that_is_damaged_while_nginx_runs_is_written_again(rig, damage):
    (one,) = rig.workers()
    spend(one, 7)
    wait_saved(rig, one, "mark")
    path = state_file(rig.nginx)
    if damage == "deleted":
        path.unlink()
    else:
        os.truncate(path, len(DAMAGE[damage](path.read_bytes())))

    assert books(restart(rig)) == (7, {"m": (1, 7)})


def test_a_directory_that_goes_away_stops_budgets_and_loses_nothing(rig):
    (one,) = rig.workers()
    spend(one, 7)
    directory = rig.nginx.dir / "state"
    directory.rename(rig.nginx.dir / "away")

    wait_for(lambda: "cannot be written" in look(one).value, "the refusal")
    spend(one, 10)
    directory.mkdir()
    wait_for(lambda: look(one).result != DOWN, "the recovery")

    assert books(restart(rig)) == (17, {"m": (2, 17)})


def assert_never_refused(rig, worker, directory=None):
    """Over more turns of the file's threads than a failed one rests for."""
    for n in range(40):
        wait_saved(rig, worker, f"mark {n:02}", directory)
    assert "are refused" not in rig.nginx.log()


def test_a_worker_that_is_short_of_descriptors_stops_no_budget(lab):
    with started(lab, workers=2) as rig:
        short, other = rig.workers()

        def kept():
            return set(map(int, os.listdir(f"/proc/{short.pid}/fd")))

        # Room for the directory, but not for the file.
        free = min(set(range(1024)) - set.intersection(*(kept() for _ in range(200))))
        before = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.prlimit(short.pid, resource.RLIMIT_NOFILE, (free + 1, before[1]))

        assert_never_refused(rig, other)
        resource.prlimit(short.pid, resource.RLIMIT_NOFILE, before)


def test_reloads_that_switch_the_file_lose_nothing(rig):
    for n, path in enumerate(["off", "state", "moved", "state"], 1):
        (old,) = rig.workers()
        spend(old, 1)
        (new,) = rig.reload(store=f"a2a_state_path {path};")
        old.close()
        wait_for(lambda old=old: not alive(old.pid), "the old worker to exit")
        assert look(new).spent == n

    assert books(restart(rig)) == (4, {"m": (4, 4)})
    assert books(restart(rig, store="a2a_state_path off;")) == (0, {})


def test_the_file_does_not_grow_with_traffic(rig):
    (one,) = rig.workers()
    charges = [op("charge", usage=row(1, f"{n:0300}", owner=str(n))) for n in range(100)]
    for n in range(20):
        one.run(charges)
        wait_saved(rig, one, f"mark {n:02}")

    assert state_file(rig.nginx).stat().st_size < 700_000
    assert set(books(restart(rig))[1].values()) == {(20, 20)}


def test_instances_that_share_a_directory_have_their_own_files(lab, rig):
    spend(rig.workers()[0], 7)
    stop(rig)
    with Rig(lab, start=False, workers=1) as other:
        other.nginx.configure(store=f"a2a_state_path {rig.nginx.dir}/state;")
        other.nginx.start()
        assert books(other.workers()[0]) == (0, {})
    assert books(restart(rig))[0] == 7


@pytest.mark.skipif(os.geteuid(), reason="only root's workers change their user")
def test_workers_of_another_user_keep_the_file(rig):
    directory = Path(tempfile.mkdtemp())
    try:
        directory.chmod(0o755)
        for n, user in enumerate(["nobody nogroup", "daemon"]):
            one = restart(rig, user=f"user {user};", store=f"a2a_state_path {directory}/a2a;")
            assert books(one)[0] == 7 * n
            spend(one, 7)

        # The old worker can no longer open the file.
        (new,) = rig.reload(user="user nobody nogroup;")
        spend(one, 7)
        assert_never_refused(rig, new, directory / "a2a")
        assert books(restart(rig))[0] == 21
        stop(rig)
    finally:
        shutil.rmtree(directory)


@pytest.mark.skipif(os.geteuid(), reason="only root gives a directory away")
@pytest.mark.parametrize("path", ["", "a2a", "link", "link/", "link/."])
def test_root_gives_away_nothing_but_a_directory_of_state_files(lab, path):
    http = f"a2a_state_path {path};" if path else ""
    nginx = agent(lab, http=http, user="user nobody nogroup;", start=False)
    used, empty = nginx.dir / "a2a", nginx.dir / "empty"
    used.mkdir()
    (used / "keys.conf").touch()
    empty.mkdir()
    (nginx.dir / "link").symlink_to(empty)

    nginx.start()

    assert (used.stat().st_uid, empty.stat().st_uid) == (0, 0)


@pytest.mark.parametrize("obstacle", ["a file", "a directory in use"])
def test_the_default_moves_into_the_directory_of_bodies_if_it_must(lab, obstacle):
    nginx = agent(lab, start=False)
    taken = nginx.dir / "a2a"
    file = taken if obstacle == "a file" else taken / "keys.conf"
    file.parent.mkdir(exist_ok=True)
    file.touch()
    assert nginx.test_config()[0] and not list(nginx.dir.glob("body/*"))

    for n in 1, 2:
        nginx.start()
        assert ask(nginx, "ann").result["task"]["state"] == "completed"
        assert manage(nginx, "usage").json["usage"][0]["requests"] == n
        nginx.stop()
        file.unlink(missing_ok=True)

    assert len(list(nginx.dir.glob("body/a2a/*.state"))) == 1


@pytest.mark.skipif(os.geteuid(), reason="only root can start nginx as another user")
def test_budgets_work_where_only_nginxs_own_directories_can_be_written(lab):
    nginx = agent(lab, start=False, user="")
    assert nginx.test_config()[0]
    for path in nginx.dir.iterdir():
        shutil.chown(path, "nobody")
    # It may read the tests' private directories, and write nothing more.
    reads = "+dac_read_search"
    nginx._command[:0] = ["setpriv", "--reuid=nobody", f"--inh-caps={reads}"]
    nginx._command[3:3] = [f"--ambient-caps={reads}", "--pdeathsig=TERM"]

    assert nginx.test_config()[0]
    nginx.expect(r'unlink\(\) ".*nginx.pid" failed')
    nginx.start()

    assert ask(nginx, "ann").result["task"]["state"] == "completed"


def agent(lab, budget="budget=1/day", http="", **settings):
    provider = f"a2a_provider p {{ url {lab.mock().url}/v1; model m input=1 output=1; }} {http}"
    keys = f"a2a_key ann ann-secret {budget}; a2a_key root root-secret scope=manage;"
    return lab.nginx(f"a2a on; a2a_default_model p/m; {keys}", provider, **settings)


def ask(nginx, key):
    nginx.headers["Authorization"] = f"Bearer {key}-secret"
    return nginx.rpc("message/send", {"messages": [{"role": "user", "content": "hi"}]})


def manage(nginx, route):
    nginx.headers["Authorization"] = "Bearer root-secret"
    return nginx.get(f"/api/a2a/{route}")


@pytest.mark.parametrize("budget", ["", "budget=1/day"])
def test_by_default_there_is_a_file_only_for_a_budget(lab, budget):
    nginx = agent(lab, budget)
    assert ask(nginx, "ann").result["task"]["state"] == "completed"
    nginx.stop()
    nginx.start()

    assert len(manage(nginx, "usage").json["usage"]) == bool(budget)
    assert len(list(nginx.dir.glob("a2a/*"))) == bool(budget)


def test_an_unwritable_path_stops_only_budgeted_sends(lab):
    nginx = agent(lab, http="a2a_state_path nginx.conf/state;")

    assert "completed" not in ask(nginx, "ann").text
    assert ask(nginx, "root").result["task"]["state"] == "completed"
    status = manage(nginx, "status")
    assert (status.status, status.json["status"], status.json["online"]) == (200, "degraded", True)
    assert "state file cannot be written" in status.json["error"]
    assert "Not a directory" in nginx.log()


@pytest.mark.parametrize("path", ['""', "on", "/tmp/$host", "a; a2a_state_path b"])
def test_mistakes(lab, path):
    assert '"a2a_state_path" directive' in lab.config_error(http=f"a2a_state_path {path};")

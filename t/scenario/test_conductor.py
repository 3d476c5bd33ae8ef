"""Delegation to a Conductor hub, and the mirror of its tasks."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Gate, Raw, Reply, free_port, wait_for
from harness.util import alive
from hub import Hub

REPO = {"url": "https://git.example/r.git"}
TASKS = "/api/a2a/tasks"
KEYS = "a2a_key ops ops-secret scope=manage; a2a_key app app-secret;"


def conf(hub, options=""):
    return f"a2a on; {KEYS} a2a_conductor {hub.mock.url} token=hub-token {options};"


def start(lab, store, hub, options="", extra="", **settings):
    ng = lab.nginx(conf(hub, options) + extra, store=store, workers=2, **settings)
    ng.headers = {"Authorization": "Bearer ops-secret"}
    return ng


def job(prompt="Fix the build", skill=None, **conductor):
    body = {
        "messages": [{"role": "user", "content": prompt}],
        "metadata": {"conductor": {"repo": REPO, **conductor}},
    }
    return body | ({"skill": skill} if skill else {})


def delegate(ng, **options):
    reply = ng.post(TASKS, job(**options))
    assert reply.status == 201, reply
    return reply.json["conductor_task_id"]


def task(ng, id):
    return ng.get(f"{TASKS}/{id}").json.get("task")


def reach(ng, id, state):
    return wait_for(lambda: (t := task(ng, id)) and t["state"] == state and t, f"{id} {state}")


def mirrors(ng):
    tasks = ng.get(f"{TASKS}?skill=conductor&limit=200").json["tasks"]
    return [t["metadata"]["conductor"].get("task_id") for t in tasks]


@pytest.fixture(scope="module")
def shared(module_lab, store):
    hub = Hub(module_lab)
    hub.runners = [
        {
            "id": "r1",
            "online": True,
            "capabilities": {
                "clis": [{"profile": "codex", "models": [{"id": "m1"}, {"id": "m2"}]}],
                "skills": ["review", "a|b"],
            },
        },
        {"id": "r2", "capabilities": {"clis": [{"profile": "codex"}, {"profile": "aider"}]}},
        {"id": "r3", "online": False, "capabilities": {"skills": ["gone"]}},
        "nonsense",
    ]
    return start(module_lab, store, hub, "orchestrator_token=boss-token"), hub


@pytest.fixture
def fleet(shared):
    yield shared
    shared[1].on_delegation(shared[1].accept)


def test_delegation_reaches_the_hub_in_its_shape(fleet):
    ng, hub = fleet
    body = job(skill="conductor-cli-codex", model="m1")
    body["metadata"]["conductor"]["repo"] = REPO | {"base_ref": "dev"}
    body["messages"].append({"role": "assistant", "content": "later"})
    reply = ng.post(TASKS, body)
    assert (reply.status, reply.json["state"]) == (201, "submitted")
    sent = hub.requests("/v1/tasks")[-1]
    assert sent.headers["Authorization"] == "Bearer boss-token"
    assert sent.json == {
        "repo": REPO | {"base_ref": "dev"},
        "spec": {"prompt": "Fix the build"},
        "mode": "solo",
        "requirements": {"cli": "codex", "model": "m1"},
    }
    assert task(ng, reply.json["conductor_task_id"])["id"] == reply.json["task_id"]

    delegate(ng)
    sent = hub.requests("/v1/tasks")[-1].json
    assert sent["repo"]["base_ref"] == "main" and "requirements" not in sent


def test_events_move_the_callers_task(fleet):
    ng, hub = fleet
    id = delegate(ng)
    hub.emit("task.created", id, mode="solo", **{"from": "cli"})
    hub.emit("runner.online", id)
    hub.emit_raw("data: {broken\n\n: comment\r\n\r\n")
    hub.emit("task.scheduled", id, runner_id="r1")
    hub.emit("task.input_required", id)
    hub.emit("task.completed", id, manifest={"summary": "done <b>", "branch": "task/1"})
    hub.emit("task.failed", id, manifest={"error": "too late"})
    hub.emit("task.created", "after-" + id)
    reach(ng, "after-" + id, "submitted")

    done = task(ng, id)
    assert done["owner"] == "key:ops"
    assert [event["state"] for event in done["events"]] == ["submitted", "working", "completed"]
    expected = {
        "task_id": id,
        "mode": "solo",
        "from": "cli",
        "runner": "r1",
        "input_required": True,
        "summary": "done <b>",
        "branch": "task/1",
    }
    assert expected.items() <= done["metadata"]["conductor"].items()
    assert "error" not in done["metadata"]["conductor"]
    assert mirrors(ng).count(id) == 1
    assert hub.subscriptions()[0].headers["Authorization"] == "Bearer hub-token"


def test_a_job_from_elsewhere_is_mirrored_and_passes_through_working(fleet):
    ng, hub = fleet
    hub.emit("task.completed", "far/1 é", mode="council", manifest={"summary": "ok"})
    done = wait_for(
        lambda: (
            (t := ng.rpc("tasks/get", {"taskId": "far/1 é"}).json.get("result"))
            and t["task"]["state"] == "completed"
            and t["task"]
        )
    )
    assert "owner" not in done
    assert done["input"]["messages"] == [
        {"role": "user", "content": "Conductor task far/1 é (council)"}
    ]
    assert [event["state"] for event in done["events"]] == ["submitted", "working", "completed"]
    assert ng.rpc("GetTask", {"id": "far/1 é"}, key="app-secret").error["code"] == -32001


def test_an_event_that_outruns_the_hubs_answer_makes_no_second_mirror(fleet):
    ng, hub = fleet
    gate = Gate()
    hub.on_delegation(Reply({"id": "early"}, hold=gate))
    with ThreadPoolExecutor() as pool:
        delegated = pool.submit(delegate, ng)
        gate.wait_reached()
        hub.emit("task.scheduled", "early", runner_id="r1")
        assert ng.get(f"{TASKS}/early").status == 404
        gate.open()
        assert delegated.result() == "early"
    assert reach(ng, "early", "working")["owner"] == "key:ops"
    assert mirrors(ng).count("early") == 1


def test_cancel_reaches_the_hub_and_waits_for_it(fleet):
    ng, hub = fleet
    id = delegate(ng)
    hub.mock.on(f"/v1/tasks/{id}/", Reply({}, 500))
    assert ng.post(f"{TASKS}/{id}/cancel").status == 503
    assert task(ng, id)["state"] == "submitted"

    hub.mock.on(f"/v1/tasks/{id}/", Reply({}))
    assert ng.post(f"{TASKS}/{id}/cancel").json["task"]["state"] == "cancelled"
    assert [r.method for r in hub.requests(f"/v1/tasks/{id}/cancel")] == ["POST", "POST"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "Invalid JSON"),
        ({"metadata": job()["metadata"]}, "messages"),
        (job(skill="smart-routing"), "conductor-cli-"),
        (job(skill="conductor-other"), "Unknown skill"),
        (job(skill="conductor-cli-nope"), "Unknown skill"),
        (job(skill="conductor-cli-review"), "Unknown skill"),
        (job(skill="conductor-skill-gone"), "Unknown skill"),
        ({"messages": job()["messages"]}, "repo.url"),
        (job(mode=3), "metadata.conductor.mode"),
        (job(repo=REPO | {"base_ref": "x" * 5000}), "repo.base_ref"),
    ],
)
def test_a_bad_delegation_names_its_fault_and_calls_nothing(fleet, body, cause):
    ng, hub = fleet
    before = len(hub.requests("/v1/tasks"))
    reply = ng.post(TASKS, body)
    assert reply.status == 400 and cause in reply.json["error"], reply
    assert len(hub.requests("/v1/tasks")) == before


@pytest.mark.parametrize(
    ("answer", "status", "cause"),
    [
        (Reply({}, 422), 422, "Conductor hub refused the delegation (HTTP 422)"),
        (Reply({}, 401), 502, "(HTTP 401)"),
        (Reply("<html>"), 503, "without a task id"),
        (Raw("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"), 503, "unreachable"),
    ],
)
def test_the_hubs_refusal_is_passed_on(fleet, answer, status, cause):
    ng, hub = fleet
    hub.on_delegation(answer)
    reply = ng.post(TASKS, job())
    assert reply.status == status and cause in reply.json["error"], reply


def test_fleet_skills_are_on_the_card_and_can_be_sent(fleet):
    ng, hub = fleet

    def listed():
        skills = ng.get("/.well-known/agent-card.json").json["skills"]
        fleet = {skill["id"]: skill for skill in skills if "conductor" in skill["id"]}
        return len(fleet) > 1 and fleet

    skills = wait_for(listed)
    assert list(skills) == [
        "conductor",
        "conductor-cli-aider",
        "conductor-cli-codex",
        "conductor-skill-a|b",
        "conductor-skill-review",
    ]
    codex = skills["conductor-cli-codex"]
    assert codex["name"] == "Conductor fleet: codex CLI"
    assert codex["tags"] == ["conductor", "fleet", "cli", "codex"]
    assert "2 runners" in codex["description"] and "m1, m2" in codex["description"]

    body = job(skill="conductor-skill-review")
    assert ng.rpc("message/send", body, key="app-secret").status == 403
    assert ng.rpc("message/send", body).result["task"]["state"] == "submitted"
    assert hub.requests("/v1/tasks")[-1].json["requirements"] == {"skills": ["review"]}


def test_a_standard_client_streams_a_delegated_job_to_its_end(fleet):
    ng, hub = fleet
    hub.on_delegation(Reply({"id": "streamed"}))
    stream = ng.rpc_stream(
        "SendStreamingMessage",
        {
            "message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "Go"}]},
            "metadata": job()["metadata"] | {"skill": "conductor-cli-codex"},
        },
        headers={"A2A-Version": "1.0"},
    )
    reach(ng, "streamed", "submitted")
    hub.emit("task.failed", "streamed", manifest={"error": "tests fail"})
    status = list(stream)[-1].json["result"]["statusUpdate"]["status"]
    assert status["state"] == "TASK_STATE_FAILED"
    assert status["message"]["parts"][0]["text"] == "tests fail"


def test_a_job_outlives_the_task_ttl_but_not_its_own(lab, store):
    hub = Hub(lab)
    long = start(lab, store, hub, extra="a2a_task_ttl 1s; a2a_namespace long;")
    id = delegate(long)
    short = start(lab, long.redis or store, hub, "ttl=3500ms")
    assert reach(short, delegate(short), "failed")["events"][-1]["message"] == "TTL expired"
    assert task(long, id)["state"] == "submitted"


def test_one_subscription_survives_reload_crash_and_replay(lab, store):
    hub = Hub(lab)
    ng = start(lab, store, hub)
    hosts = [ng, start(lab, ng.redis, hub)] if ng.redis else [ng]
    ids = [delegate(ng), "foreign"]

    for id in ids:
        hub.emit("task.created", id)
    reach(ng, "foreign", "submitted")
    assert len(hub.requests("/v1/events")) == 1

    old = {pid for host in hosts for pid in host.reload()}
    for id in ids:
        hub.emit("task.scheduled", id, runner_id="r1")
    reach(ng, "foreign", "working")
    assert hub.cursor(hub.requests("/v1/events")[-1]) >= 1

    # A hub that has lost its place sends everything again.
    hub.cursor = lambda _: 0
    wait_for(lambda: not any(map(alive, old)), "the old workers to exit")
    for host in hosts:
        for pid in host.workers():
            host.kill_worker(pid)
    for id in ids:
        hub.emit("task.completed", id)
    for id in ids:
        events = reach(ng, id, "completed")["events"]
        assert [event["state"] for event in events] == ["submitted", "working", "completed"]
    assert sorted(mirrors(ng)) == sorted(ids)
    wait_for(lambda: len(hub.subscriptions()) == 1)


def test_a_backlog_larger_than_the_buffer_is_applied_whole(lab, store):
    hub = Hub(lab)
    for n in range(150):
        hub.emit("task.canceled", f"old-{n}", padding="x" * 60_000)
    ng = start(lab, store, hub)
    reach(ng, "old-149", "cancelled")
    assert sorted(mirrors(ng)) == sorted(f"old-{n}" for n in range(150))


def test_a_stalled_hub_stalls_neither_the_card_nor_a_stop(lab):
    hub = Hub(lab)
    gate = Gate()
    hub.mock.on("/v1/runners", Reply([], hold=gate))
    hub.on_delegation(Reply({"id": "never"}, hold=gate))
    ng = start(lab, "memory", hub, "timeout=300ms")
    gate.wait_reached()
    skills = ng.get("/.well-known/agent-card.json").json["skills"]
    assert [skill["id"] for skill in skills if "conductor" in skill["id"]] == ["conductor"]
    assert ng.post(TASKS, job()).status == 503
    assert hub.requests("/v1/tasks")[0].headers["Authorization"] == "Bearer hub-token"


def test_without_a_hub_delegation_is_unavailable(lab):
    ng = lab.nginx("a2a on;")
    reply = ng.post(TASKS, job())
    assert reply.status == 503 and "a2a_conductor" in reply.json["error"]
    assert "Unknown skill" in ng.rpc("message/send", job(skill="conductor")).error["message"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [("", "needs the hub's token"), ("token=t hunter2", "unknown parameter")],
)
def test_directive_mistakes(lab, options, cause):
    output = lab.config_error(f"a2a on; a2a_conductor http://127.0.0.1:{free_port()} {options};")
    assert cause in output and "hunter2" not in output


def test_an_event_past_the_size_limit_is_skipped(fleet):
    ng, hub = fleet
    hub.emit("task.created", "huge", padding="x" * 2_000_000)
    hub.emit_raw("data: " + "x" * 1_100_000 + '\r\ndata: {"id":"0"}\r\n\r\n')
    hub.emit("task.created", "after-huge")
    reach(ng, "after-huge", "submitted")
    assert task(ng, "huge") is None


@pytest.mark.parametrize("login", ["on", "off"])
def test_a_stranger_cannot_reach_a_job_by_the_hubs_id_or_cancel_it(lab, login):
    hub = Hub(lab)
    ng = start(lab, "memory", hub, extra=f"a2a_require_key off; a2a_require_login {login};")
    hub.emit("task.created", "t_1")
    id = reach(ng, "t_1", "submitted")["id"]

    def stranger(method, id):
        return ng.rpc(method, {"id": id}, headers={"Authorization": None})

    assert stranger("GetTask", "t_1").error["code"] == -32001
    assert stranger("CancelTask", "t_1").error["code"] == -32001
    assert stranger("CancelTask", id).status == 401
    assert not hub.requests("/v1/tasks/t_1/cancel")


def test_a_worker_without_the_list_of_runners_asks_before_it_delegates(lab):
    hub = Hub(lab)
    gate = Gate()
    hub.mock.on("/v1/runners", Reply([], hold=gate))
    ng = lab.nginx(conf(hub))
    ng.headers = {"Authorization": "Bearer ops-secret"}
    gate.wait_reached()

    hub.mock.on("/v1/runners", Reply({}, 500))
    assert ng.post(TASKS, job(skill="conductor-cli-codex")).status == 503

    hub.mock.on("/v1/runners", Reply([{"capabilities": {"clis": [{"profile": "codex"}]}}]))
    reply = ng.post(TASKS, job(skill="conductor-cli-nope"))
    assert reply.status == 400 and "Unknown skill" in reply.json["error"]
    assert not hub.requests("/v1/tasks")
    assert delegate(ng, skill="conductor-cli-codex") == "t_1"

    # With a list, the refusal comes before there is a task.
    gate.open()
    wait_for(
        lambda: (
            "error" in (r := ng.rpc("message/send", job(skill="conductor-cli-x")).json)
            and r["error"]["message"] == "Unknown skill: conductor-cli-x"
        )
    )


def test_on_an_open_endpoint_only_a_manage_key_delegates(lab):
    hub = Hub(lab)
    ng = start(lab, "memory", hub, extra="a2a_require_key off; a2a_require_login off;")
    assert ng.post(TASKS, job(), key="app-secret").status == 403
    assert ng.rpc("message/send", job(skill="conductor"), key="app-secret").status == 403
    assert not hub.requests("/v1/tasks")
    assert delegate(ng) == "t_1"


@pytest.mark.parametrize("checkpoint", [True, False], ids=["checkpoint", "as-0.1.0-stored-it"])
def test_a_cancel_takes_the_hubs_id_from_the_checkpoint_or_else_the_metadata(lab, checkpoint):
    hub = Hub(lab)
    ng = start(lab, "redis", hub)
    reply = ng.post(TASKS, job()).json
    id, hub_id = reply["task_id"], reply["conductor_task_id"]

    # The record keeps its size: one of the two copies of the id is hidden.
    (key,) = ng.redis.call("KEYS", f"*task:{id}")
    record = ng.redis.call("GET", key)
    if checkpoint:
        old, new = f'"{hub_id}"', f'"{hub_id.upper()}"'
    else:
        old, new = (chr(tag) + chr(len(hub_id)) + hub_id for tag in (25, 31))
    assert record.count(old) == 1
    ng.redis.call("SET", key, record.replace(old, new))

    assert (hub_id in ng.get(f"{TASKS}/{id}").text) != checkpoint
    assert ng.post(f"{TASKS}/{id}/cancel").json["task"]["state"] == "cancelled"
    assert len(hub.requests(f"/v1/tasks/{hub_id}/cancel")) == 1


def test_an_agent_without_the_hub_does_not_cancel_a_job_of_its_namespace(lab):
    hub = Hub(lab)
    ng = lab.nginx(
        f"""
        {KEYS} a2a_namespace shared;
        location /with {{ a2a on; a2a_conductor {hub.mock.url} token=t; a2a_management /api/a2a; }}
        location /without {{ a2a on; a2a_management /other; }}
        """
    )
    ng.headers = {"Authorization": "Bearer ops-secret"}
    id = ng.post(TASKS, job()).json["task_id"]

    assert "no Conductor hub" in ng.post(f"/other/tasks/{id}/cancel").json["error"]
    assert task(ng, id)["state"] == "submitted"

"""The management API. Api checks each reply against docs/openapi.yaml as well."""

import itertools
from datetime import UTC, datetime, timedelta, timezone
from types import SimpleNamespace

import pytest

from harness import Gate, Reply, chat, wait_for
from operated import ANSWER_COST, KEYS, OPENAPI, Api, notes, prompt, providers, send, status_reply

MISSING = "00000000-0000-4000-8000-000000000000"

OPERATIONS = [
    (method.upper(), path.replace("{id}", MISSING), operation)
    for path, methods in OPENAPI["paths"].items()
    if "servers" not in methods
    for method, operation in methods.items()
]

# Each test that adds tasks has an agent to itself, so that it can count them.
SPARE_AGENTS = 3


@pytest.fixture(scope="module")
def site(module_lab, store):
    mock = module_lab.mock()
    spares = "".join(
        f"location /spare{n} {{ a2a on; a2a_namespace spare{n}; a2a_skill ask {{ pass {mock.url}/ask; }} }}"
        for n in range(SPARE_AGENTS)
    )
    nginx = module_lab.nginx(
        f"""
        a2a on; a2a_namespace main; {KEYS} {notes(mock)} {spares}
        location /open {{ a2a on; a2a_namespace main; a2a_require_login off; }}
        location /moved {{
            a2a on; a2a_namespace main; a2a_management /admin/agent; a2a_models acme/small;
        }}
        """,
        http=providers(mock),
        store=store,
        workers=3,
    )
    return SimpleNamespace(nginx=nginx, mock=mock, spares=itertools.count())


@pytest.fixture(scope="module")
def api(site):
    return Api(site.nginx)


@pytest.fixture(scope="module")
def sent(site, api):
    """The main agent's five tasks, newest first, no two from the same millisecond."""
    ids = []
    for what in (
        {},
        {"model": "sturdy"},
        {"model": "flaky/big", "key": "bob-secret"},
        {"model": "plain/any", "key": "bob-secret"},
        {"skill": "take-notes"},
    ):
        ids.insert(0, send(site.nginx, **what))
        later = moment(api.get(f"/tasks/{ids[0]}")["task"]["createdAt"]) + timedelta(milliseconds=2)
        wait_for(lambda later=later: datetime.now(UTC) > later, "the next millisecond")
    wait_for(lambda: sum(row["requests"] for row in api.get("/usage")["usage"]) == 5, "the ledger")
    wait_for(lambda: api.get("/status")["tasks"]["activeStreams"] == 0, "the streams to close")
    return SimpleNamespace(
        all=ids, notes=ids[0], unpriced=ids[1], failed=ids[2], fell_back=ids[3], first=ids[4]
    )


@pytest.fixture
def spare(site):
    path = f"/spare{next(site.spares)}"
    return path, Api(site.nginx, f"{path}/api")


def moment(text):
    return datetime.fromisoformat(text)


def test_status_is_public_and_has_counts_only(site, api, sent):
    status = api.using(None).get("/status")

    assert (status["status"], status["online"], status["enabled"]) == ("ok", True, True)
    assert status["tasks"] == {
        "counts": {"submitted": 0, "working": 0, "completed": 4, "failed": 1, "cancelled": 0},
        "total": 5,
        "activeStreams": 0,
        "lastTaskAt": api.get(f"/tasks/{sent.notes}")["task"]["updatedAt"],
    }
    card = site.nginx.get("/.well-known/agent-card.json").json
    assert status["agent"]["name"] == card["name"]
    assert [skill["id"] for skill in status["skills"]] == [skill["id"] for skill in card["skills"]]
    assert status["defaultSkill"] == "smart-routing"
    assert status["paths"] == {"endpoint": "/a2a", "management": "/api/a2a"}


def test_list_filters_and_pages(api, sent):
    assert api.ids("/tasks") == sent.all
    assert api.ids("/tasks/") == sent.all
    assert api.ids("/tasks?state=failed") == [sent.failed]
    assert api.ids("/tasks?skill=take%2Dnotes") == [sent.notes]
    assert api.ids("/tasks?skill=smart-routing&state=completed&offset=1") == sent.all[3:]
    assert api.ids("/tasks?skill=take") == []
    assert api.ids("/tasks?skill=" + "x" * 2000) == []
    assert api.ids("/tasks?state=nonsense&skill=") == sent.all

    page = api.get("/tasks?limit=2&offset=1")
    assert [task["id"] for task in page.pop("tasks")] == sent.all[1:3]
    assert page == {"total": 5, "limit": 2, "offset": 1}


def test_list_corrects_its_numbers(api, sent):
    for query, limit, offset in (
        ("", 50, 0),
        ("limit=0&offset=-3", 1, 0),
        ("limit=-7", 1, 0),
        ("limit=201", 200, 0),
        ("limit=ten&offset=-", 50, 0),
        (f"limit={10**30}&offset={10**30}", 200, 2**31 - 1),
    ):
        page = api.get(f"/tasks?{query}")
        assert (page["limit"], page["offset"], page["total"]) == (limit, offset, 5), query
        assert [task["id"] for task in page["tasks"]] == sent.all[offset:][:limit], query


def test_get_has_the_whole_task(api, sent):
    task = api.get(f"/tasks/{sent.fell_back}")["task"]

    assert task == api.get("/tasks")["tasks"][3]
    assert task["input"] == prompt(model="sturdy")
    assert task["artifacts"] == [{"type": "text", "content": "Four."}]
    assert [event["state"] for event in task["events"]] == ["submitted", "working", "completed"]
    assert "alice" in task["owner"]
    assert [step["provider"] for step in task["skillMetadata"]["resilience_trace"]] == [
        "flaky",
        "acme",
    ]


def test_missing_tasks(api):
    assert api.get(f"/tasks/{MISSING}", 404) == {"error": f"Task not found: {MISSING}"}
    assert api.post(f"/tasks/{MISSING}/cancel", 404) == {"error": f"Task {MISSING} not found"}
    assert api.get("/tasks/%22%3Cb%3E%25V", 404) == {"error": 'Task not found: "<b>%V'}
    assert api.get("/tasks/" + "x" * 4000, 404)["error"].startswith("Task not found: xx")


def test_history_has_no_content_and_takes_bounds(api, sent):
    page = api.get("/tasks/history")
    items = page["tasks"]
    assert [item["id"] for item in items] == sent.all
    assert (page["total"], page["limit"], page["offset"]) == (5, 100, 0)
    assert all(item["completedAt"] == item["updatedAt"] for item in items)

    times = [item["createdAt"] for item in items]
    eastern = moment(times[1]).astimezone(timezone(timedelta(hours=2))).isoformat()
    for query, expected in (
        (f"from={times[3]}&to={times[1]}", sent.all[1:4]),
        (f"from={eastern}", sent.all[:2]),
        (f"from={eastern.replace('+', '%2B')}", sent.all[:2]),
        (f"from={times[4][:10]}&to={times[0][:10]}", sent.all),
        (f"from={times[1]}&to={times[3]}", []),
        ("to=1970-01-01T00:00:00Z", []),
        ("state=failed&skill=smart-routing", [sent.failed]),
        ("limit=2&offset=2", sent.all[2:4]),
    ):
        assert api.ids(f"/tasks/history?{query}") == expected, query

    assert api.get("/tasks/history?limit=9999")["limit"] == 500


def test_bad_queries_name_the_parameter(api):
    history = ("state=done", "limit=0", "limit=1.5", "offset=-1", "from=today", "to=2026-13-01")
    for route, queries in (("tasks/history", history), ("usage", ("days=0", "days=367", "days=x"))):
        for query in queries:
            message = api.get(f"/{route}?{query}", 400)["error"]["message"]
            name = query.split("=")[0]
            assert message.startswith(f"Invalid {route.split('/')[-1]} query: {name} must be")


def test_cancel_closes_the_upstream_and_wins_once(site, spare):
    path, api = spare
    gate = Gate()
    site.mock.queue(chat("Thinking", gate, "more"))
    stream = site.nginx.rpc_stream("message/stream", prompt(), key="alice-secret", path=path)
    task = stream.next().json["params"]["task"]["id"]
    gate.wait_reached()

    wait_for(lambda: api.ids("/tasks?state=working") == [task], "the task to be working")
    assert api.get("/status")["tasks"]["activeStreams"] == 1
    assert api.get("/tasks/history")["tasks"][0]["completedAt"] is None
    assert api.get("/providers")["providers"][0]["inFlight"] == 1

    assert api.post(f"/tasks/{task}/cancel", body=b"ignored") == {
        "task": {"id": task, "state": "cancelled"}
    }
    site.mock.requests[-1].wait_closed()

    assert api.post(f"/tasks/{task}/cancel", 400) == {
        "error": "Invalid transition: cancelled → cancelled"
    }
    assert api.ids("/tasks?state=cancelled") == api.ids("/tasks?state=canceled") == [task]


def test_a_finished_task_cannot_be_cancelled(api, sent):
    assert api.post(f"/tasks/{sent.first}/cancel", 400) == {
        "error": "Invalid transition: completed → cancelled"
    }


def test_states_that_omniroute_lacks(site, spare):
    path, api = spare
    site.mock.queue(status_reply("INPUT_REQUIRED"), status_reply("REJECTED"), Reply(status=500))
    waiting, *failed = (send(site.nginx, path=path, skill="ask") for _ in range(3))

    tasks = api.get("/status")["tasks"]
    in_use = {state: n for state, n in tasks["counts"].items() if n}
    assert (in_use, tasks["total"]) == ({"input-required": 1, "failed": 2}, 3)
    assert api.ids("/tasks?state=input-required") == [waiting]
    assert set(api.ids("/tasks?state=failed")) == set(failed)
    assert sum(point["failed"] for point in api.get("/traffic")["traffic"]) == 2


def test_a_page_of_large_tasks_ends_early(site, spare):
    path, api = spare
    ids = {send(site.nginx, path=path, text="x" * 900_000) for _ in range(7)}

    first = api.get("/tasks")
    assert (len(first["tasks"]), first["total"]) == (5, 7)
    assert {task["id"] for task in first["tasks"]} | set(api.ids("/tasks?offset=5")) == ids
    assert set(api.ids("/tasks/history")) == ids


def test_traffic_counts_each_task_in_its_step(api, sent):
    series = api.get("/traffic")
    step = timedelta(seconds=series["stepSeconds"])
    tasks = api.get("/tasks/history")["tasks"]

    assert (series["stepSeconds"], len(series["traffic"])) == (30, 20)
    assert sum(point["tasks"] for point in series["traffic"]) == 5
    for point in series["traffic"]:
        start = moment(point["from"])
        states = [t["state"] for t in tasks if start <= moment(t["createdAt"]) < start + step]
        assert (point["tasks"], point["failed"]) == (len(states), states.count("failed"))


def totals(usage, figure):
    """By provider, since a test may run across midnight."""
    rows = sorted(usage["usage"], key=lambda row: row["provider"])
    groups = itertools.groupby(rows, lambda row: row["provider"])
    return {name: sum(row[figure] or 0 for row in group) for name, group in groups}


def test_usage_is_what_the_providers_reported(api, sent):
    usage = api.get("/usage?days=7")

    assert (usage["scope"], usage["truncated"]) == ("all", False)
    assert moment(usage["to"]) - moment(usage["from"]) == timedelta(days=6)
    assert totals(usage, "requests") == {"acme": 2, "flaky": 2, "plain": 1}
    assert totals(usage, "failures") == {"acme": 0, "flaky": 2, "plain": 0}
    assert totals(usage, "fallbacks")["acme"] == 1
    assert totals(usage, "inputTokens") == {"acme": 2000, "flaky": 0, "plain": 10}
    assert totals(usage, "outputTokens")["acme"] == 1000
    assert totals(usage, "cost")["acme"] == 2 * ANSWER_COST

    order = [(row["day"], row["provider"], row["model"]) for row in usage["usage"]]
    assert order == sorted(order)
    [plain] = [row for row in usage["usage"] if row["provider"] == "plain"]
    assert (plain["cost"], plain["unpriced"]) == (None, 1)


def test_usage_by_owner(site, api, sent):
    def rows(query, api=api):
        usage = api.get(f"/usage?{query}")["usage"]
        return [(row.get("owner"), row["provider"], row["requests"]) for row in usage]

    alice = [("key:alice", "acme", 2), ("key:alice", "flaky", 1)]
    bob = [("key:bob", "flaky", 1), ("key:bob", "plain", 1)]
    day = api.get("/usage")["usage"][0]["day"]

    assert rows("by=owner") == rows(f"by=owner&from={day}&to={day}") == alice + bob
    assert rows("by=owner&owner=key%3Abob") == bob
    assert rows("owner=key:bob") == [(None, *row[1:]) for row in bob]
    assert rows("by=owner&to=2020-01-31&days=31") == rows("by=owner&to=1970-01-01") == []

    own = Api(site.nginx, "/open/api", "bob-secret")
    assert rows("by=owner", own) == bob and rows("by=owner&owner=key:alice", own) == []

    for query in ("by=model", f"days=2&from={day}", "from=2020-01-01", "cursor=1.00000000"):
        message = api.get(f"/usage?{query}", 400)["error"]["message"]
        assert message.startswith(f"Invalid usage query: {query.split('=')[0]} must be")


def test_providers_show_health_and_no_secret(site, api, sent):
    acme, flaky, plain = api.get("/providers")["providers"]

    assert (acme["name"], acme["status"], acme["breaker"]) == ("acme", "healthy", "CLOSED")
    assert acme["models"] == [
        {"name": "acme/small", "inputPrice": 2, "outputPrice": 8, "context": 8000, "lockedForMs": 0}
    ]
    [quota] = acme["quotas"]
    assert quota["remaining"] == quota["limit"] - sum(acme["attempts"].values())

    assert (flaky["status"], flaky["breaker"], flaky["failuresInRow"]) == ("down", "OPEN", 2)
    assert 0 < flaky["retryAfterMs"] <= 3_600_000
    assert (flaky["latencyMs"], flaky["lastSuccessAt"]) == (None, None)
    assert plain["models"][0]["inputPrice"] is None

    text = str(api.get("/providers"))
    assert "secret" not in text and site.mock.address not in text


def test_without_login_callers_see_only_their_own(site, sent):
    bob = Api(site.nginx, "/open/api", "bob-secret")

    for route in ("/tasks", "/tasks/history"):
        assert bob.ids(route) == [sent.unpriced, sent.failed]
        assert bob.get(route)["total"] == 2
    assert sum(point["tasks"] for point in bob.get("/traffic")["traffic"]) == 2
    assert bob.get(f"/tasks/{sent.first}", 404) == {"error": f"Task not found: {sent.first}"}
    assert bob.post(f"/tasks/{sent.first}/cancel", 404) == {"error": f"Task {sent.first} not found"}

    usage = bob.get("/usage")
    assert (usage["scope"], totals(usage, "requests")) == ("own", {"flaky": 1, "plain": 1})
    assert "a2a_provider_cost" not in bob.get("/metrics")
    assert "a2a_provider_cost" in bob.using("viewer-secret").get("/metrics")


def test_every_documented_route_refuses_as_documented(api):
    for method, path, operation in OPERATIONS:
        if operation.get("security") == []:
            api.using(None).request(method, path)
            continue

        for key, status, message in (
            (None, 401, "Authentication required"),
            ("wrong", 401, "Authentication required"),
            ("alice-secret", 403, "Invalid management token"),
        ):
            if (path, status) == ("/whoami", 403):
                continue
            error = api.using(key).request(method, path, status)["error"]
            assert (error["code"], error["message"]) == ("AUTH_001", message)

        viewer = api.using("viewer-secret")
        if method == "POST":
            assert viewer.post(path, 403)["error"]["code"] == "AUTH_SCOPE"
        else:
            viewer.get(path, 404 if MISSING in path else 200)


def test_a_refusal_has_its_headers(site):
    reply = site.nginx.get("/api/a2a/tasks")

    assert reply.headers["X-Request-Id"] == reply.json["error"]["correlation_id"]
    assert reply.headers["WWW-Authenticate"].startswith("Bearer")


def test_other_methods_and_paths(site):
    def request(method, path):
        return site.nginx.request(method, f"/api/a2a{path}", None, key="ops-secret")

    for method, path, status, allow in (
        ("DELETE", "/tasks", 405, "GET, HEAD, POST, OPTIONS"),
        ("POST", "/status", 405, "GET, HEAD, OPTIONS"),
        ("GET", f"/tasks/{MISSING}/cancel", 405, "POST, OPTIONS"),
        ("OPTIONS", "/metrics", 204, "GET, HEAD, OPTIONS"),
    ):
        reply = request(method, path)
        assert (reply.status, reply.headers["Allow"]) == (status, allow)

    for path in ("/", "/statuses", "/tasks/a/b", "/tasks/a/cancel/b", "/dashboard/none"):
        assert request("GET", path).status == 404, path

    head = request("HEAD", "/status")
    assert (head.status, head.body) == (200, b"")


def test_a_moved_api_shows_its_own_agent(site, sent):
    api = Api(site.nginx, "/admin/agent")

    assert api.get("/status")["paths"] == {"endpoint": "/moved", "management": "/admin/agent"}
    assert api.ids("/tasks") == sent.all
    assert [provider["name"] for provider in api.get("/providers")["providers"]] == ["acme"]


def test_delegation(lab):
    hub = lab.mock(Reply({}, 404))
    hub.on("/v1/tasks", Reply({"id": "t_1"}, 201))
    api = Api(lab.nginx(f"a2a on; {KEYS} a2a_conductor {hub.url} token=hub-secret;"))
    job = prompt(skill="conductor") | {"metadata": {"conductor": {"repo": {"url": "git@h:r"}}}}

    assert api.post("/tasks", 201, job)["conductor_task_id"] == "t_1"
    assert api.get("/tasks/t_1")["task"]["id"] == api.ids("/tasks?skill=conductor")[0]
    assert "repo" in api.post("/tasks", 400, prompt(skill="conductor"))["error"]
    assert 'a2a_tasks_started_total{skill="conductor"} 1\n' in api.get("/metrics")


def test_a_disabled_agent(lab):
    api = Api(lab.nginx(f"a2a off; {KEYS}"))

    status = api.using(None).get("/status")
    assert (status["status"], status["online"], status["enabled"]) == ("disabled", False, False)
    assert (status["agent"], status["capabilities"], status["skills"]) == (None, None, [])
    assert (status["tasks"]["total"], status["tasks"]["lastTaskAt"]) == (0, None)

    assert api.get("/tasks") == {"tasks": [], "total": 0, "limit": 50, "offset": 0}
    assert api.ids("/tasks/history") == []
    api.get(f"/tasks/{MISSING}", 404)
    api.post(f"/tasks/{MISSING}/cancel", 404)
    api.using(None).get("/tasks", 401)
    api.post("/tasks", 503, prompt())
    for route in ("/traffic", "/usage", "/providers", "/metrics"):
        assert "disabled" in api.get(route, 503)["error"]


def test_a_store_that_is_down_is_named(lab):
    nginx = lab.nginx(f"a2a on; {KEYS}", store="redis", workers=2)
    api = Api(nginx)
    api.get("/status")
    nginx.redis.stop()

    status = api.get("/status", 503)
    assert (status["status"], status["online"], status["tasks"]) == ("unavailable", False, None)
    assert "store" in status["error"]

    for route in ("/tasks", "/tasks/history", f"/tasks/{MISSING}", "/traffic", "/usage"):
        assert "store" in api.get(route, 503)["error"]
    api.post(f"/tasks/{MISSING}/cancel", 503)
    api.get("/providers")

    metrics = api.get("/metrics")
    assert "\na2a_store_up 0\n" in metrics
    assert "\na2a_store_errors_total 0\n" not in metrics
    assert "\na2a_tasks_stored{" not in metrics

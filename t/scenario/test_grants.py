"""A grant's rate, skills, budget and models, for keys and identities alike."""

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from harness import Gate, Reply, chat, wait_for
from harness.skills import V1, answer, cause, params, rpc, send, start, state, status_item

NAMES = count()
SKILLS = """
    a2a_skill first  { pass /service; }
    a2a_skill second { pass /service; input_modes application/json text/plain; }
    a2a_skill third  { pass /service; }
    a2a_default_skill first;
    location = /service { internal; return 200 "done"; }
"""


def person():
    """An identity that no test has used."""
    return {"X-User": f"user{next(NAMES)}"}


def ask(nginx, skill="first", headers=None, path="/a2a", key=None, **fields):
    return rpc(nginx, "SendMessage", params(skill, **fields), headers, path=path, key=key)


def question(request):
    item = status_item("completed" if b'"enough"' in request.body else "input_required", "More?")
    return Reply(item, type="application/a2a+json")


@pytest.fixture(scope="module")
def hosts(module_lab, store):
    """Two hosts on one Redis, or one with two workers and the memory store."""
    server = f"""
        a2a on; a2a_mcp on; {SKILLS}
        a2a_identity $http_x_user rate=3/h;
        a2a_key fast fast rate=2r/s;
        a2a_key free free scope=manage;
        a2a_skill asks {{ pass {module_lab.mock(question).url}; }}
    """
    one = module_lab.nginx(server, store=store, workers=2)
    return one, module_lab.nginx(server, store=one.redis) if one.redis else one


def test_a_rate_counts_each_owners_sends_on_all_hosts(hosts):
    caller = person()
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda n: ask(hosts[n % 2], headers=caller), range(20)))

    assert Counter(reply.status for reply in replies) == {200: 3, 429: 17}
    refused = next(reply for reply in replies if reply.status == 429)
    assert 3500 < int(refused.headers["Retry-After"]) <= 3600
    assert "rate of 3 sends an hour" in refused.error["message"]

    assert rpc(hosts[0], "ListTasks", {}, caller).result["totalSize"] == 3
    assert answer(send(hosts[0], "first", headers=person())) == "done"


def test_every_way_to_send_counts_and_is_refused(hosts):
    nginx, caller = hosts[0], person()
    legacy = {"messages": [{"role": "user", "content": "hi"}]}
    call = {"name": "first", "arguments": {"message": "hi"}}
    ways = [
        lambda: nginx.rpc("message/send", legacy, headers=caller),
        lambda: nginx.post("/a2a/skills/first/message:stream", params("first"), headers=caller),
        lambda: nginx.rpc("tools/call", call, path="/a2a/mcp", headers=caller),
    ]
    assert [way().status for way in ways] == [200] * 3
    for way in ways:
        reply = way()
        assert reply.status == 429 and int(reply.headers["Retry-After"]) > 3500, reply


def test_a_send_that_is_refused_anyway_costs_nothing(hosts):
    nginx, caller = hosts[0], person()
    for _ in range(4):
        assert "Unknown skill" in ask(nginx, "missing", caller).error["message"]
        assert "not found" in ask(nginx, "first", caller, taskId="none").error["message"]
    assert [ask(nginx, headers=caller).status for _ in range(4)] == [200, 200, 200, 429]


def test_a_follow_up_counts_once_and_a_refused_one_leaves_the_task_waiting(hosts):
    nginx, caller = hosts[0], person()
    task = send(nginx, "asks", headers=caller)
    for _ in range(2):
        assert state(send(hosts[1], "asks", headers=caller, taskId=task["id"])) == "input_required"

    assert ask(nginx, "asks", caller, parts="enough", taskId=task["id"]).status == 429
    assert state(rpc(nginx, "GetTask", {"id": task["id"]}, caller).result) == "input_required"


def test_a_repeat_gets_its_task_past_the_rate(hosts):
    nginx, caller = hosts[0], person()
    once, body = caller | {"Idempotency-Key": "k"}, params("first")
    task = rpc(nginx, "SendMessage", body, once).result["task"]
    assert [ask(nginx, headers=caller).status for _ in range(3)] == [200, 200, 429]
    assert rpc(nginx, "SendMessage", body, once).result["task"]["id"] == task["id"]


def test_a_rate_comes_back(hosts):
    refused = wait_for(lambda: (r := ask(hosts[0], key="fast")).status == 429 and r, "a refusal")
    assert refused.headers["Retry-After"] == "1"
    wait_for(lambda: ask(hosts[0], key="fast").status == 200, "the next second")


def test_without_the_store_a_rate_is_not_guessed(lab):
    nginx = lab.nginx(f"a2a on; {SKILLS} a2a_key a a rate=5/m;", store="redis")
    nginx.redis.stop()
    assert ask(nginx, key="a").status == 503


def test_a_client_or_its_worker_may_leave_while_a_send_is_counted(lab):
    nginx = lab.nginx(f"a2a on; a2a_mcp on; {SKILLS} a2a_key a a rate=9/h;", store="redis")
    assert ask(nginx, key="a").status == 200

    def begin(route):
        method, path, body = ROUTES[route]
        text, sock = json.dumps(body), nginx.connect()
        sock.sendall(
            f"{method} /a2a{path} HTTP/1.0\r\nAuthorization: Bearer a\r\nA2A-Version: 1.0\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()
        )
        # Connections are served in order, so the send is at the store after this.
        probe = nginx.connect()
        probe.sendall(b"GET /a2a/.well-known/agent-card.json HTTP/1.0\r\n\r\n")
        assert probe.recv(12) == b"HTTP/1.1 200"
        return sock

    nginx.redis.freeze()
    for route in "send", "stream", "MCP: call":
        begin(route).close()
    staying = begin("send")
    nginx.reload()
    nginx.redis.thaw()

    assert b"TASK_STATE_COMPLETED" in staying.makefile("rb").read()
    assert rpc(nginx, "ListTasks", {}, key="a").result["totalSize"] == 2


@pytest.fixture(scope="module")
def narrow(module_lab):
    """The key "few" has two skills, and at /lacking those are all that there are."""
    hub = module_lab.mock(Reply([]))
    hub.on("/v1/events", Reply(type="text/event-stream", chunks=[": hi\n\n", Gate()]))
    others = """
        a2a_skill second { pass /service; input_modes application/json text/plain; }
        a2a_skill third  { pass /service; }
    """
    return module_lab.nginx(f"""
        a2a_mcp on; a2a_builtin_skills list-capabilities;
        a2a_card {{ url https://agent.example/a2a; }}
        location = /service {{ internal; return 200 "done"; }}
        location /whole {{
            a2a on; a2a_namespace whole; a2a_default_skill first;
            a2a_key few few scope=manage skills=second,third,list-capabilities;
            a2a_key all all scope=manage;
            a2a_identity $http_x_user skills=third;
            a2a_conductor {hub.url} token=t;
            a2a_skill first {{ pass /service; }}
            {others}
        }}
        location /lacking {{
            a2a on; a2a_namespace lacking; a2a_default_skill second;
            a2a_key few few scope=manage;
            {others}
        }}
    """)


def call(method, body, path=""):
    return "POST", path, {"jsonrpc": "2.0", "id": 1, "method": method, "params": body}


LEGACY = {"messages": [{"role": "user", "content": "hi"}]}
REPO = {"metadata": {"conductor": {"repo": {"url": "https://git.example/r.git"}}}}
ROUTES = {
    "send": call("SendMessage", params("first")),
    "stream": call("SendStreamingMessage", params("first")),
    "HTTP+JSON": ("POST", "/message:send", params("first")),
    "legacy": call("message/send", LEGACY | {"skill": "first"}),
    "own URL": call("SendMessage", params("first"), "/skills/first"),
    "own list": ("GET", "/skills/first/tasks", None),
    "own card": ("GET", "/skills/first/.well-known/agent-card.json", None),
    "page": ("GET", "/skills/first/SKILL.md", None),
    "Conductor": call("SendMessage", params("conductor")),
    "Conductor's page": ("GET", "/skills/a2a-delegation/SKILL.md", None),
    "delegate": ("POST", "/api/tasks", LEGACY | REPO),
    "MCP: call": call("tools/call", {"name": "first", "arguments": {"message": "hi"}}, "/mcp"),
    "MCP: list": call("tools/list", {}, "/mcp"),
    "extended card": call("GetExtendedAgentCard", {}),
    "extended card, 0.3": ("GET", "/v1/card", None),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_skill_outside_the_grant_answers_like_a_missing_one(narrow, route):
    method, path, body = ROUTES[route]
    whole, lacking = (
        narrow.request(method, agent + path, body, key="few") for agent in ("/whole", "/lacking")
    )
    assert (whole.status, whole.text) == (lacking.status, lacking.text)
    assert narrow.request(method, "/whole" + path, body, key="all").text != lacking.text


def ids(card):
    return [skill["id"] for skill in card["skills"]]


def test_each_caller_is_shown_its_own_skills(narrow):
    def shown(**who):
        card = narrow.get("/whole/extendedAgentCard", **who).json
        tools = narrow.rpc("tools/list", {}, path="/whole/mcp", **who).result["tools"]
        assert ids(card) == [tool["name"] for tool in tools]
        assert ids(card) == ids(narrow.get("/whole/api/status", **who).json)
        return set(ids(card))

    public = set(ids(narrow.get("/whole/.well-known/agent-card.json", key="few").json))
    assert {"first", "second", "third"} < public

    for _ in range(2):
        assert shown(key="few") == {"second", "third", "list-capabilities"}
        assert shown(headers=person()) == {"third"}
        assert shown(key="all") == public

    table = ask(narrow, "list-capabilities", path="/whole", key="few").text
    assert "| second |" in table and "| first |" not in table and "onductor" not in table


def test_a_send_that_names_no_skill_gets_the_first_of_the_grant(narrow):
    for key, skill in ("few", "second"), ("all", "first"):
        body = {"message": params("")["message"]}
        task = narrow.rpc("SendMessage", body, path="/whole", key=key, headers=V1).result["task"]
        assert (
            narrow.get(f"/whole/api/tasks/{task['id']}", key="few").json["task"]["skill"] == skill
        )
        assert narrow.get("/whole/api/status", key=key).json["defaultSkill"] == skill


def test_a_skill_that_a_reload_takes_away_is_neither_answered_nor_taken_over(lab):
    gate = Gate()
    slow = lab.mock(Reply(chunks=[gate, "done"]))
    server = f"""
        a2a on; {SKILLS}
        a2a_skill asks {{ pass {lab.mock(question).url}; }}
        a2a_skill slow {{ pass {slow.url}; idempotent; }}
        a2a_identity $http_x_user skills=first,asks,slow;
    """
    nginx = lab.nginx(server, main="worker_shutdown_timeout 100ms;")
    nginx.headers = person()
    waiting, running = send(nginx, "asks")["id"], start(nginx, "slow")
    wait_for(lambda: slow.requests, "the call")

    nginx.reload(server=server.replace(",asks,slow", ""))
    assert "Unknown skill: asks" in ask(nginx, "asks", taskId=waiting).error["message"]

    def ended():
        task = rpc(nginx, "GetTask", {"id": running}).result
        return state(task) != "working" and task

    assert "revoked" in cause(wait_for(ended, "the task's end"))
    assert len(slow.requests) == 1


def test_each_identity_has_its_own_budget_and_the_grants_models(lab, store):
    mock = lab.mock(chat("hi", usage={"prompt_tokens": 1, "completion_tokens": 100}))
    nginx = lab.nginx(
        "a2a on; a2a_default_model p/m; a2a_identity $http_x_user budget=0.2/day models=p/m;",
        f"a2a_provider p {{ url {mock.url}/v1; model m input=0 output=1000; model n; }}",
        store=store,
    )

    def chat_as(caller, **metadata):
        return ask(nginx, "smart-routing", caller, metadata={"max_tokens": 100} | metadata)

    for caller in person(), person():
        assert [state(chat_as(caller).result["task"]) for _ in range(2)] == ["completed"] * 2
        assert re.search(r"the caller's budget of \$0.20? a day is spent", chat_as(caller).text)

    assert "p/n" in chat_as(person(), model="p/n").text
    assert len(mock.requests) == 4


@pytest.mark.parametrize(
    "line, cause",
    [
        ("a2a_key a s rate=5;", "as in rate=60/m"),
        ("a2a_key a s rate=0/s;", "above zero"),
        ("a2a_key a s rate=5/day;", "s, m or h"),
        ("a2a_key a s rate=5/s rate=100/h;", 'takes one "rate="'),
        ("a2a_key a s budget=1/day budget=9/month;", 'takes one "budget="'),
        ("a2a_identity $remote_user scope=$arg_s scope=read;", 'takes one "scope="'),
        ("a2a_key a rate=5/s;", "a secret before its parameters"),
        ("a2a_key a s skills=;", "names no skill"),
        ("a2a_identity $remote_user skills=frist;", 'cannot name "frist"'),
        ("a2a_identity $remote_user budget=$arg_b/day;", "invalid budget"),
        ("a2a_key a s skills=t; a2a_skill t { pass /service; internal; }", "needs no grant"),
        ("a2a_key a s skills=echo; a2a_pass http://127.0.0.1:1;", '"remote" stands for all'),
        ("a2a_key a s skills=conductor-cli-x;", '"conductor" stands for all'),
    ],
)
def test_a_mistake_in_a_grant_is_named(lab, line, cause):
    assert cause in lab.config_error(f"a2a on; {SKILLS} {line}")
